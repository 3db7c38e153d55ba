"""What a build gives, and what an image in the local Docker Engine says of itself."""

from __future__ import annotations

from msgspec import Struct

from envbuild.errors import InputError
from envbuild.formats import Model
from envbuild.image import daemon
from envbuild.image.bases import base_of
from envbuild.image.options import BUILDER_LABEL
from envbuild.progress import SILENT, Progress
from envbuild.stack.context import STACK_ID_LABEL
from envbuild.stack.record import Record

_APT_LIST = "/opt/envbuild/unpinned.txt"


class LayerOutcome(Model, frozen=True):
    """`reused` means that every destination had the layer, or could mount it."""

    digest: str
    size: int
    reused: bool


class Built(Struct, frozen=True):
    """`image_id` is the config's digest. Run and push an image of the local engine by its `docker_id`."""

    image: str
    image_id: str
    docker_id: str
    stack_id: str | None
    base_image: str | None
    stand_in_base: bool
    unpinned: tuple[str, ...]
    """What no hash or digest fixes: a base that goes by tag, and each package that apt installed."""
    builder: str | None
    size: int
    entry_point: tuple[str, ...]
    digest: str | None = None
    """The manifest's, where envbuild wrote one."""
    layers: tuple[LayerOutcome, ...] = ()


def describe_image(reference: str, record: Record, progress: Progress = SILENT) -> Built:
    """What an image says of itself, whoever built it. It is pulled if the engine lacks it."""
    image = daemon.local_image(reference)
    if image is None and reference.startswith(("localhost/", "sha256:")):
        raise InputError("no-image", f"Docker has no image {reference}.")
    image = image or daemon.pull(reference, record.platform, progress)
    base, stand_in = base_of(record, image.labels)
    from_apt = (daemon.read_file(image.docker_id, _APT_LIST) or b"").decode(errors="replace").split()
    return Built(
        image=reference,
        image_id=daemon.image_id(image),
        docker_id=image.docker_id,
        stack_id=image.labels.get(STACK_ID_LABEL),
        base_image=base,
        stand_in_base=stand_in,
        unpinned=(*unpinned_base(base), *from_apt),
        builder=image.labels.get(BUILDER_LABEL),
        size=image.size,
        entry_point=image.entry_point,
    )


def unpinned_base(base: str | None) -> tuple[str, ...]:
    return (f"base image {base}",) if base and "@" not in base else ()
