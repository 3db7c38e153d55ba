"""The list of published images, catalogue.json, and which of them serves each cell."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.errors import SurroundingsError
from envbuild.files import write_atomic
from envbuild.formats import Model, load, to_json
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpus import Platform
from envbuild.stack.report import LEVELS, Level

IMAGE_LIST_FORMAT = 1
IMAGE_LIST_FILE = "catalogue.json"


class Proof(Model, frozen=True):
    """How far an image was verified on one architecture, and the drivers that it runs under there."""

    level: Level
    min_driver: int | None = None
    max_driver: int | None = None

    def runs_under(self, driver: int) -> bool:
        return (self.min_driver or 0) <= driver <= (self.max_driver or driver)


class Image(Model, frozen=True, kw_only=True):
    stack: str
    stack_id: str
    engine: str
    version: str
    platform: Platform
    reference: str
    image_id: str
    tags: tuple[str, ...]
    stand_in_base: bool = False
    gpus: dict[str, Proof]

    def __post_init__(self) -> None:
        Version(self.version)
        for gpu in self.gpus:
            Arch.named(gpu)


class PublishedCell(Model, frozen=True):
    gpu: str
    engine: str
    cuda: str | None
    platform: Platform
    stack: str
    level: Level
    reference: str


class ImageList(Model, frozen=True):
    """`images` has the latest image of each stack, oldest first. `cells` is derived from it."""

    format: int
    cells: tuple[PublishedCell, ...]
    images: tuple[Image, ...]


def read_image_list(path: Path) -> ImageList:
    return load(path, ImageList, IMAGE_LIST_FORMAT) if path.exists() else ImageList(IMAGE_LIST_FORMAT, (), ())


def _cells(images: Iterable[Image], catalog: Catalog) -> tuple[PublishedCell, ...]:
    """Where images compete for a cell: the higher level, then the newer engine, then the later one."""
    offers = [(image, gpu, proof) for image in images for gpu, proof in image.gpus.items()]
    offers.sort(key=lambda offer: (LEVELS.index(offer[2].level), Version(offer[0].version)))
    cells = {}
    for image, gpu, proof in offers:
        arch = Arch.named(gpu)
        columns = {r.driver: r.version for r in catalog.cuda.releases if proof.runs_under(r.driver)}
        for driver, cuda in [(0, None)] if arch.is_cpu else columns.items():
            cells[image.engine, image.platform, arch, driver] = PublishedCell(
                gpu, image.engine, cuda, image.platform, image.stack, proof.level, image.reference
            )
    return tuple(cells[key] for key in sorted(cells))


def _merged(earlier: Image, image: Image) -> Image:
    """The same image again, perhaps verified on other GPUs: what was proven before still holds."""
    return replace(
        image, tags=tuple(dict.fromkeys(earlier.tags + image.tags)), gpus=earlier.gpus | image.gpus
    )


def add_image(path: Path, image: Image, catalog: Catalog) -> None:
    """Record a published image. Concurrent runs take turns, and readers see a whole file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            images = {entry.stack: entry for entry in read_image_list(path).images}
            earlier = images.get(image.stack)
            if earlier and earlier.reference == image.reference:
                image = _merged(earlier, image)
            else:
                images.pop(image.stack, None)
            images[image.stack] = image
            cells = _cells(images.values(), catalog)
            write_atomic(path, to_json(ImageList(IMAGE_LIST_FORMAT, cells, tuple(images.values()))))
    except OSError as error:
        raise SurroundingsError("cannot-write", f"Cannot write {path}: {error.strerror}.") from error
