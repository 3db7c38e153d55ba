"""Builds with buildah.

Builds that overlap, or that use no cache, each leave their own chain of the common steps, and buildah
follows only one. The next build may then repeat steps once, with the same result.
"""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from msgspec import Struct

from envbuild.hardware.gpus import Platform
from envbuild.image.builder import Job, ask
from envbuild.image.transfer import copy_from_docker, load_into_docker, run_buildah
from envbuild.progress import Progress


class Buildah(Struct, frozen=True):
    version: str
    fixes_timestamps: bool = True
    copies: int = 3

    @classmethod
    def find(cls) -> Buildah | None:
        version = re.search(r"\d+(\.\d+)+", ask("buildah", "--version") or "")
        return cls(f"buildah {version[0]}") if version else None

    def emulates(self, platform: Platform) -> bool:
        return Path(f"/proc/sys/fs/binfmt_misc/qemu-{platform}").exists()

    def build(self, job: Job, progress: Progress) -> None:
        copies = {argument: copy_from_docker(base, job, progress) for argument, base in job.bases.items()}
        # OCI's image format has no health check.
        command = ["build", "--layers", "--format=docker", "--timestamp=0", "--pull-never"]
        command += ["--force-rm", *job.flags(), f"--from={copies['BASE']}", f"--tag={job.tag}"]
        command += _limit_flags()
        if "TOOLKIT" in copies:
            command.append(f"--build-arg=TOOLKIT={copies['TOOLKIT']}")
        id_file = job.context.with_name("image-id")
        run_buildah([*command, f"--iidfile={id_file}", str(job.context)], job, progress)
        load_into_docker(id_file.read_text().strip().removeprefix("sha256:"), job, progress)


def _limit_flags() -> list[str]:
    """Stay within this process's limits. Newer releases ask for more than a CI runner may have, and fail."""
    import resource

    files, processes = (
        resource.getrlimit(kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC)
    )
    # buildah lowers its own process limit to pid_max, and may lack the right to raise it again.
    with contextlib.suppress(OSError):
        processes = min(processes, int(Path("/proc/sys/kernel/pid_max").read_text()))
    most = {"nofile": files, "nproc": processes}
    return [f"--ulimit={name}={limit}:{limit}" for name, limit in most.items() if limit > 0]
