"""Builds with buildah, and carries images between its store and the Docker Engine's."""

from __future__ import annotations

import json
import re
import subprocess
import tarfile
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from envbuild.errors import SurroundingsError
from envbuild.hardware.gpus import Platform
from envbuild.image import runtime
from envbuild.image.bases import Base
from envbuild.image.builder import Job, ask, build_failure, run_logged
from envbuild.image.disk import shared_prefix
from envbuild.progress import Progress
from envbuild.stack.context import STACK_ID_LABEL

_BLOCK = tarfile.BLOCKSIZE
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Buildah:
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
        copies = {argument: _copy_from_docker(base, job, progress) for argument, base in job.bases.items()}
        # OCI's image format has no health check.
        command = ["buildah", "build", "--layers", "--format=docker", "--timestamp=0", "--pull-never"]
        command += ["--force-rm", *job.flags(), f"--from={copies['BASE']}", f"--tag={job.tag}"]
        if "TOOLKIT" in copies:
            command.append(f"--build-arg=TOOLKIT={copies['TOOLKIT']}")
        id_file = job.context.with_name("image-id")
        run_logged([*command, f"--iidfile={id_file}", str(job.context)], job, progress)
        _load_into_docker(id_file.read_text().strip().removeprefix("sha256:"), job, progress)


def _copy_from_docker(base: Base, job: Job, progress: Progress) -> str:
    """The name in buildah's store of the very image that Docker has."""
    identity = runtime.image_id(base.image).removeprefix("sha256:")
    name = f"localhost/envbuild-from:{identity}"
    if ask("buildah", "inspect", "--type=image", identity) is None:
        progress.say(f"Copying {base.reference} to buildah")
        archive = job.context.with_name("base.tar")
        with runtime.engine_errors(f"save {base.reference}"), archive.open("wb") as sink:
            sink.writelines(runtime.api().get_image(base.image.docker_id))
        run_logged(["buildah", "pull", "--quiet", f"docker-archive:{archive}"], job, Progress())
        archive.unlink()
    run_logged(["buildah", "tag", identity, name], job, progress)
    return name


def _layers_in_docker(layers: Sequence[str], job: Job) -> int:
    """How many of the bottom layers the engine has already. Only the classic store loads without them."""
    if runtime.uses_containerd_store():
        return 0
    images = [job.bases["BASE"].image, *runtime.labelled_images(STACK_ID_LABEL)]
    return shared_prefix(layers, (image.layers for image in images))


def _load_into_docker(identity: str, job: Job, progress: Progress) -> None:
    """`buildah push docker-daemon:` would make Docker write all 10 GB again after a small change."""
    described = ask("buildah", "inspect", "--type=image", identity)
    if described is None:
        raise SurroundingsError("build-failed", f"buildah lost the image {identity} that it built.")
    layers: list[str] = json.loads(described)["Docker"]["rootfs"]["diff_ids"]
    present = _layers_in_docker(layers, job)
    progress.say(f"Loading {len(layers) - present} of {len(layers)} layers into Docker")
    files = [f"{layer.removeprefix('sha256:')}.tar" for layer in layers]
    command = ["buildah", "push", "--quiet", identity, f"docker-archive:/dev/stdout:{job.tag}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=_CHUNK) as process:
        assert process.stdout and process.stderr
        try:
            archive = _emptied(process.stdout, set(files[:present]) - set(files[present:]))
            runtime.load(archive, job.tag)
        except tarfile.TarError as error:
            raise build_failure(
                "buildah", process.stderr.read().decode(errors="replace").splitlines()
            ) from error
        finally:
            process.terminate()


def _emptied(archive: IO[bytes], names: Set[str]) -> Iterator[bytes]:
    """The archive with these files left empty: Docker never opens the file of a layer that it has."""
    with tarfile.open(fileobj=archive, mode="r|", bufsize=_CHUNK) as source:
        for member in source:
            stream = source.extractfile(member) if member.isreg() and member.name not in names else None
            if stream is None:
                member.size = 0
            yield member.tobuf(tarfile.GNU_FORMAT)
            while stream and (chunk := stream.read(_CHUNK)):
                yield chunk
            if padding := -member.size % _BLOCK:
                yield bytes(padding)
    yield bytes(2 * _BLOCK)
