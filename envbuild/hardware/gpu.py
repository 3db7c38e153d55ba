"""A GPU as a value, and the schema of matrices/gpus.toml."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from envbuild.formats import Model
from envbuild.hardware.arch import Arch

Platform = Literal["x86_64", "aarch64"]
Positive = Annotated[int, Meta(gt=0)]


class GpuGroup(Model, frozen=True):
    """Cards of one architecture that share a CPU platform and a driver range.

    A driver from before `first_cuda` is an error, and one before `first_driver` a warning. `last_driver`
    is the last branch that supports them. `names` are matched as whole words.
    """

    arch: str
    names: tuple[str, ...]
    generation: str = ""
    first_cuda: str | None = None
    own_cubins_before: str | None = None
    platform: Platform = "x86_64"
    first_driver: int | None = None
    last_driver: int | None = None
    per_machine: Positive = 8
    """The most that a usual machine has."""
    host_share: Annotated[float, Meta(ge=0, lt=1)] = 0
    """Where the card's memory is the host's too, the part that a server must leave alone."""

    def __post_init__(self) -> None:
        Arch.named(self.arch)


class Size(Model, frozen=True):
    """A card's memory as it is sold, and as the driver reports it."""

    gb: Positive
    mib: Positive


class Vendor(Model, frozen=True):
    """Another maker. `cards` matches its accelerators in any text; `words` mean it where a GPU is named."""

    name: str
    cards: tuple[str, ...]
    words: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """Its runtime, which code for its accelerators links. Each is a soname up to `.so`."""

    def __post_init__(self) -> None:
        check_patterns(self.cards)


class GpuFile(Model, frozen=True):
    """The schema of gpus.toml."""

    format: int
    editions: tuple[str, ...] = ()
    """Words after a name that change a card's memory, such as Ti."""
    descriptions: tuple[str, ...] = ()
    """Patterns for words that change nothing, such as SXM4."""
    gpu: tuple[GpuGroup, ...] = ()
    memory: dict[str, tuple[Positive | Size, ...]] = {}
    """The sizes in which each card is sold, in GB."""
    vendor: tuple[Vendor, ...] = ()

    def __post_init__(self) -> None:
        check_patterns(self.descriptions)


def check_patterns(patterns: Iterable[str], one_group: bool = False) -> None:
    """Raise ValueError, which the loader reports with file and position."""
    for pattern in patterns:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
        if one_group and groups != 1:
            raise ValueError(f"{pattern!r} needs one group, for what it finds")


class Gpu(Struct, frozen=True):
    """A card by name, or (with no `name`) every card of an architecture."""

    arch: Arch
    name: str | None = None
    platform: Platform | None = None
    first_driver: int | None = None
    last_driver: int | None = None
    edition: str = ""
    """What follows the name and bears on memory alone: `Ti`, `Laptop`."""
    count: int | None = None
    """How many there are for one model; None if that was not said."""
    memory_mib: int | None = None
    """Of one card. The smallest if it is sold in several sizes and none was named; None if unknown."""
    larger_gb: tuple[int, ...] = ()
    """The other sizes that it is sold in, when `memory_mib` is only the smallest."""
    has_own_memory: bool = True
    """False where its memory is the host's."""
    per_machine: int | None = None
    """How many cards this machine was seen to have, if that is more than is usual."""

    @property
    def label(self) -> str:
        """`RTX 2080 Ti`, or `sm_75`."""
        return f"{self.name} {self.edition}".strip() if self.name else str(self.arch)

    @property
    def spelled(self) -> str:
        """What `--gpu` reads back as these very cards."""
        count, size = (
            f"{self.count}x " if self.count else "",
            f" {self.memory_mib}MiB" if self.memory_mib else "",
        )
        return f"{count}{self.label}{size}"

    def __str__(self) -> str:
        count = f"{self.count}x " if self.count else ""
        return f"{count}{self.label} ({self.arch})" if self.name else f"{count}{self.arch}"
