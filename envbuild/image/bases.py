"""Pins base images by digest in lockfiles/bases.toml."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from envbuild.errors import InputError, SurroundingsError
from envbuild.formats import Model, load, to_toml
from envbuild.hardware.gpus import Platform
from envbuild.image import daemon
from envbuild.oci.reference import short_name, tag_of
from envbuild.progress import Progress
from envbuild.stack.context import BASE_LABEL
from envbuild.stack.quoting import checked
from envbuild.stack.record import Record
from envbuild.stack.store import BASES_FILE
from envbuild.stack.transaction import transaction

BASES_FORMAT = 1
_PATH = f"lockfiles/{BASES_FILE}"
_HEADER = (
    "# The digest of each base image. Commit this file; only `envbuild build --update-base` moves one.\n"
)


class _Bases(Model, frozen=True):
    format: int
    digests: dict[str, Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]]


class Base(Struct, frozen=True):
    """`reference` ends in a digest unless the image exists only in the local engine."""

    reference: str
    image: daemon.LocalImage


def read_digests(out: Path) -> dict[str, str]:
    return load(out / _PATH, _Bases, BASES_FORMAT).digests if (out / _PATH).exists() else {}


def pin_digest(name: str, digest: str, out: Path, progress: Progress) -> str:
    """Write the base's digest to bases.toml, and return its reference with that."""
    progress.say(f"Pinning {name} at {digest} in {out / _PATH}")
    with transaction(out) as commit:
        digests = dict(sorted({**read_digests(out), name: digest}.items()))
        commit({_PATH: _HEADER + to_toml(_Bases(BASES_FORMAT, digests))}, ())
    return f"{name}@{digest}"


def base_of(record: Record, labels: Mapping[str, str]) -> tuple[str | None, bool]:
    """The base that an image's labels name, and whether it only stands in for the record's."""
    base = labels.get(BASE_LABEL)
    wanted = record.base_image
    if base is None or "@" in wanted:
        return base, base != wanted
    return base, (short_name(base), tag_of(base)) != (short_name(wanted), tag_of(wanted))


def pinned_reference(name: str, out: Path) -> str:
    """`name` with the digest that bases.toml has for it, if any. Contacts nothing."""
    digest = None if "@" in name else read_digests(out).get(name)
    return f"{name}@{digest}" if digest else name


def build_arguments(record: Record, out: Path) -> dict[str, str]:
    """The build arguments with which any builder makes the stack's image from the pinned bases."""
    names = {"BASE": record.base_image, "TOOLKIT": record.runtime.toolkit_image}
    return {argument: pinned_reference(name, out) for argument, name in names.items() if name}


def registry_digest(name: str, image: daemon.LocalImage) -> str | None:
    """The containerd store gives a digest to local images too, so `localhost/` never counts."""
    digests = (d.partition("@")[2] for d in image.digests if short_name(d) == short_name(name))
    return None if name.startswith("localhost/") else next(digests, None)


def resolve_base(
    name: str, platform: Platform, out: Path, update: bool, may_pull: bool, progress: Progress
) -> Base:
    """The base in the local engine. Its first use, and `update`, write its digest to bases.toml."""
    reference = checked(name, "image reference") if update else pinned_reference(name, out)
    image = daemon.local_image(checked(reference, "image reference"))
    only_local = name.startswith("localhost/") or (
        image is not None and "@" not in reference and not registry_digest(name, image)
    )
    if not only_local and (image is None or image.platform != platform or update):
        if not may_pull:
            raise SurroundingsError(
                "no-base-image",
                f"Docker does not have {reference}, and --wheels uses no network. "
                "Pull it first, or name a loaded copy with --base-image.",
            )
        image = daemon.pull(reference, platform, progress)
    if image is None:
        raise SurroundingsError("no-base-image", f"Docker does not have the local base image {name}.")
    if image.platform != platform:
        raise InputError("bad-base-image", f"{name} is for {image.platform}, and the stack for {platform}.")
    if "@" not in reference and (digest := registry_digest(name, image)):
        reference = pin_digest(name, digest, out, progress)
    return Base(reference, image)
