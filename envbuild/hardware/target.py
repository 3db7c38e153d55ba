"""What a stack has to run on."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from envbuild.errors import InputError
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpus import Gpu, Platform

PLATFORMS: dict[str, Platform] = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}


class Target(Struct, frozen=True):
    """GPUs, driver branch (None: any that will do), CPU platform and Python (None: choose)."""

    gpus: tuple[Gpu, ...]
    driver: int | None = None
    platform: Platform = "x86_64"
    python: str | None = None

    @property
    def archs(self) -> tuple[Arch, ...]:
        return tuple(sorted({gpu.arch for gpu in self.gpus}))

    def __str__(self) -> str:
        return " and ".join(map(str, self.gpus)) + (f" with driver {self.driver}" if self.driver else "")


def choose_platform(gpus: Sequence[Gpu], asked: str | None) -> Platform:
    """The platform asked for, else the one that the GPUs imply, else x86_64."""
    if asked is not None:
        platform = PLATFORMS.get(asked.lower().removeprefix("linux/"))
        if platform is None:
            raise InputError("bad-platform", f"Unknown platform {asked!r}. Choose x86_64 or aarch64.")
        for gpu in gpus:
            if gpu.platform == "aarch64" and platform != "aarch64":
                raise InputError("bad-platform", f"{gpu} exists only on aarch64 hosts.")
        return platform
    implied = {gpu.platform: gpu for gpu in gpus if gpu.platform}
    if len(implied) > 1:
        hosts = " and ".join(f"{gpu} on {platform}" for platform, gpu in implied.items())
        raise InputError("bad-platform", f"One stack has one CPU platform, and these differ: {hosts}.")
    return next(iter(implied), "x86_64")
