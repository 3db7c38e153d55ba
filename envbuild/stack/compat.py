"""NVIDIA's forward-compatibility libraries: where they may run, and what they add to a record.

The image's Python reads the kernel module's version as it starts, and starts again with the libraries on
its path if they suit. So a program that Python did not start does not get them. compat.toml's URLs, hashes
and layout come from conda-forge/cuda-compat-feedstock, and its drivers from the library's ELF note
.note.cuda.fwd_compatibility.
"""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.formats import Model
from envbuild.hardware.cuda import numbers
from envbuild.hardware.gpus import Gpu, Platform
from envbuild.stack.record import Compat, Record


class _Archive(Model, frozen=True):
    url: str
    sha256: str


class _CompatFile(Model, frozen=True):
    """The schema of compat.toml."""

    format: int
    version: str
    cuda: str
    drivers: tuple[int, ...]
    gpus: tuple[str, ...]
    archives: dict[Platform, _Archive]

    def __post_init__(self) -> None:
        if not numbers(self.cuda):
            raise ValueError("`cuda` must look like 13.1")


class CompatTable(msgspec.Struct, frozen=True):
    file: _CompatFile
    catalog: Catalog

    @property
    def stands_for(self) -> int:
        """The first driver of the libraries' CUDA major version. From that one on, they stay off."""
        return self.catalog.cuda.driver_for_major(numbers(self.file.cuda)[0])

    def allows(self, gpu: Gpu) -> bool:
        """An architecture with no card named is allowed only if all its cards are."""
        cards = [gpu] if gpu.name else [card for card in self.catalog.gpus.cards if card.arch == gpu.arch]
        return bool(cards) and all(card.name in self.file.gpus for card in cards)

    def drivers(self, gpu: Gpu) -> tuple[int, ...]:
        """The older branches on which the libraries run it. The host's driver must still know the card."""
        if not self.allows(gpu):
            return ()
        first_cuda = self.catalog.gpus.first_cuda.get(gpu.arch)
        oldest = self.catalog.cuda.driver_for_cuda(first_cuda) if first_cuda else 0
        return tuple(sorted(branch for branch in self.file.drivers if oldest <= branch < self.stands_for))


def compat_table(catalog: Catalog) -> CompatTable:
    return CompatTable(catalog.read_all("compat.toml", _CompatFile)[-1], catalog)


def with_compat(record: Record, catalog: Catalog) -> Record:
    """The record with the libraries, if they were asked for and let it run on any older driver."""
    if not record.inputs.compat:
        return replace(record, compat=None)
    table = compat_table(catalog)
    archive = table.file.archives.get(record.platform)
    if archive is None:
        raise InputError("bad-file", f"compat.toml has no archive for {record.platform}.")
    drivers = {}
    for gpu in (*map(catalog.gpus.of_arch, catalog.gpus.archs), *catalog.gpus.cards):
        support = record.archs.get(str(gpu.arch))
        needed = support and support.min_driver
        if needed and needed <= table.stands_for:
            drivers[gpu.name or str(gpu.arch)] = tuple(b for b in table.drivers(gpu) if b < needed)
    drivers = {gpu: branches for gpu, branches in drivers.items() if branches}
    compat = Compat(table.file.version, archive.url, archive.sha256, table.stands_for, drivers)
    return replace(record, compat=compat if drivers else None)
