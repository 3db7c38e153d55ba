"""Builds with `docker buildx`, on the builder that is part of the engine and so sees its images."""

from __future__ import annotations

import os
import re

from msgspec import Struct

from envbuild.hardware.gpus import Platform
from envbuild.image import daemon
from envbuild.image.builder import Job, ask, run_logged
from envbuild.progress import Progress

_REWRITES_TIMESTAMPS = (0, 13)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


class Buildx(Struct, frozen=True):
    context: str
    buildkit: tuple[int, ...]
    platforms: str
    copies: int = 2

    @classmethod
    def find(cls) -> Buildx | None:
        context = (ask("docker", "context", "show") or "default").strip()
        description = ask("docker", "buildx", "inspect", context)
        if description is None:
            return None
        version = re.search(r"(?im)^buildkit(?: version)?:\s*v?(\d+(?:\.\d+)+)", description)
        platforms = re.search(r"(?m)^Platforms:(.*)", description)
        buildkit = tuple(map(int, version[1].split("."))) if version else ()
        return cls(context, buildkit, platforms[1] if platforms else "")

    @property
    def version(self) -> str:
        buildkit = ".".join(map(str, self.buildkit)) or "of unknown version"
        return f"docker {daemon.engine_info()['ServerVersion']} with BuildKit {buildkit}"

    @property
    def fixes_timestamps(self) -> bool:
        """The classic image store's exporter cannot rewrite the times in layers."""
        return self.buildkit >= _REWRITES_TIMESTAMPS and daemon.uses_containerd_store()

    def emulates(self, platform: Platform) -> bool:
        return daemon.DOCKER_PLATFORMS[platform] in self.platforms

    def build(self, job: Job, progress: Progress) -> None:
        command = ["docker", "buildx", "build", f"--builder={self.context}", "--progress=plain", *job.flags()]
        if toolkit := job.bases.get("TOOLKIT"):
            command.append(f"--build-arg=TOOLKIT={toolkit.reference}")
        # With no value, an argument is read from the environment. Docker keeps these out of the history.
        command += [f"--build-arg={name}" for name in _PROXY_VARIABLES if os.environ.get(name)]
        # An attestation would wrap the image in an index that differs on every build.
        command += ["--provenance=false", f"--tag={job.tag}"]
        if not self.fixes_timestamps:
            run_logged([*command, str(job.context)], job, progress)
            return
        # BuildKit refuses to rewrite times and unpack in one go, so the image passes through an archive.
        archive = job.context.with_name("image.tar")
        output = f'--output=type=docker,rewrite-timestamp=true,"dest={archive}"'
        run_logged([*command, "--build-arg=SOURCE_DATE_EPOCH=0", output, str(job.context)], job, progress)
        with archive.open("rb") as stream:
            daemon.load(stream, job.tag)
