"""Which image of a stack a document is about."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.image import daemon
from envbuild.image.image_list import Image, read_image_list
from envbuild.image.options import image_tag
from envbuild.image.source import remote_source
from envbuild.oci.reference import names_a_registry, parse_image
from envbuild.progress import Progress
from envbuild.stack.context import STACK_ID_LABEL
from envbuild.stack.record import Record
from envbuild.stack.report import Level


class ChosenImage(Struct, frozen=True):
    """`reference` is REPOSITORY@DIGEST, or the id of a `local` image. `levels` are the catalogue's.

    With no `image_id`, the digest was taken on the user's word.
    """

    reference: str
    image_id: str | None = None
    levels: dict[str, Level] = {}
    local: daemon.LocalImage | None = None


def choose_image(
    record: Record, name: str | None, image_list: Path, plain_http: bool, progress: Progress
) -> ChosenImage | None:
    """The image that is named; else the published one; else Docker's. None if there is none."""
    listed = read_image_list(image_list).images
    if name is None:
        if published := next((image for image in listed if image.stack_id == record.stack_id), None):
            return _published(published)
        with suppress(SurroundingsError):
            return _local(record, image_tag(record))
        return None
    if not names_a_registry(name):
        if local := _local(record, name):
            return local
        raise InputError("no-image", f"Docker has no image {name}. A registry's host must be spelled out.")

    repository, version = parse_image(name)
    if ":" in version:
        pushed = ChosenImage(f"{repository}@{version}")
    else:
        source = remote_source(record, name, plain_http, progress)
        pushed = ChosenImage(source.reference, source.image_id)
    digest = pushed.reference.partition("@")[2]
    for image in listed:
        if image.reference.endswith(digest):
            _check_stack(record, name, image.stack_id)
            return ChosenImage(pushed.reference, image.image_id, _published(image).levels)
    return pushed


def _published(image: Image) -> ChosenImage:
    return ChosenImage(
        image.reference, image.image_id, {gpu: proof.level for gpu, proof in image.gpus.items()}
    )


def _local(record: Record, name: str) -> ChosenImage | None:
    image = daemon.local_image(name)
    if image is None:
        return None
    _check_stack(record, name, image.labels.get(STACK_ID_LABEL))
    return ChosenImage(image.docker_id, daemon.image_id(image), local=image)


def _check_stack(record: Record, name: str, stack_id: str | None) -> None:
    if stack_id != record.stack_id:
        raise Refusal("wrong-image", f"{name} is not an image of {record.name} ({record.stack_id[:12]}).")
