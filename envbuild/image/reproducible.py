"""Builds a stack twice with no cache and compares the results."""

from __future__ import annotations

import hashlib
import tarfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.image import daemon
from envbuild.image.build import BuildOptions, Built, build
from envbuild.image.dockerfile import choose_builder
from envbuild.image.options import DIRECT
from envbuild.progress import SILENT, Progress
from envbuild.stack.record import Stack

_PATHS_LISTED = 20


class Comparison(Struct, frozen=True):
    """`by_digest` is false for a builder that cannot fix timestamps; then the files alone decide."""

    built: Built
    first_image_id: str
    by_digest: bool
    differences: tuple[str, ...]

    @property
    def reproducible(self) -> bool:
        if self.by_digest:
            return self.first_image_id == self.built.image_id
        return not self.differences

    @property
    def verdict(self) -> str:
        if not self.reproducible:
            return self._mismatch()
        if self.by_digest:
            return "Reproducible: two clean builds gave the same digest."
        return (
            f"Two clean builds have the same files. The digests differ: {self.built.builder} cannot "
            "fix timestamps. buildah can, and so can BuildKit 0.13 with the containerd image store."
        )

    def _mismatch(self) -> str:
        opening = f"Two clean builds gave {self.first_image_id} and {self.built.image_id}."
        if not self.differences:
            return f"{opening} The files are equal, so times or metadata differ."
        lines = [f"{opening} {len(self.differences)} files differ:", *self.differences[:_PATHS_LISTED]]
        if len(self.differences) > _PATHS_LISTED:
            lines.append("... (--json lists all)")
        return "\n  ".join(lines)


def _fingerprint(archive: tarfile.TarFile, member: tarfile.TarInfo) -> tuple[object, ...]:
    digest = hashlib.sha256()
    if member.isreg() and (stream := archive.extractfile(member)):
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return member.type, member.mode, member.uid, member.gid, member.linkname, digest.digest()


def files_of(image: str) -> dict[str, tuple[object, ...]]:
    """Everything about each of an image's files but its times."""
    files: dict[str, tuple[object, ...]] = {}
    with (
        daemon.container(image, start=False, entrypoint=["true"]) as stopped,
        daemon.tar_stream(daemon.api().export(stopped.id)) as archive,
    ):
        for member in archive:
            files[member.name] = files[member.linkname] if member.islnk() else _fingerprint(archive, member)
    return files


def differing_files(one: str, other: str) -> tuple[str, ...]:
    """The paths whose content, mode, owner or presence differs between two local images."""
    first, second = files_of(one), files_of(other)
    return tuple(f"/{path}" for path in sorted({*first, *second}) if first.get(path) != second.get(path))


def check_reproducible(
    stack: Stack, options: BuildOptions, out: Path, progress: Progress = SILENT
) -> Comparison:
    """The second image keeps the stack's tag, and the first is removed unless it is the same."""
    clean = replace(options, no_cache=True)
    first = build(stack, clean, out, progress)
    kept = f"localhost/envbuild-first:{first.image_id[-12:]}"
    daemon.tag(first.docker_id, kept)
    try:
        second = build(stack, replace(clean, update_base=False), out, progress)
        same = first.image_id == second.image_id
        if not same:
            progress.say("The digests differ; comparing files")
        differences = () if same else differing_files(first.docker_id, second.docker_id)
    finally:
        daemon.untag(kept)
    by_digest = same or second.builder == DIRECT or choose_builder(options.builder).fixes_timestamps
    return Comparison(second, first.image_id, by_digest, differences)
