"""How packages and engines appear in reports: the schema of matrices/doctor.toml."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import reduce

from msgspec.structs import astuple
from packaging.utils import canonicalize_name

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import check_ranges
from envbuild.catalog.engine import Name
from envbuild.catalog.migration import ReportedFlags
from envbuild.formats import Model
from envbuild.hardware.gpu import check_patterns


class EngineWords(ReportedFlags, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`signs` are plain strings that only this engine's images, logs and scripts have.

    `unresolvable` are the releases whose dependencies have left the index, which no summary shows.
    """

    signs: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    """The repositories whose tags are the engine's releases."""
    successors: dict[str, dict[str, str]] = {}
    """For a flag that is gone: by its value, or `*` for any, the words that took its place."""
    unresolvable: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_ranges("unresolvable", *self.unresolvable)


class Compiles(Model, frozen=True):
    """A package that compiles with nvcc: its `gpus`, and where it needs a later toolkit than they do."""

    gpus: tuple[str, ...] = ()
    nvcc: dict[str, str] = {}

    def __post_init__(self) -> None:
        check_ranges("gpus", *self.gpus, *self.nvcc)
        check_ranges("nvcc", *(f"=={version}" for version in self.nvcc.values()))


class Prose(Model, frozen=True):
    """What a sentence that tells of no failure is made of. matrices/doctor.toml says what each key is for."""

    subjects: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    well: tuple[str, ...] = ()
    all_well: tuple[str, ...] = ()
    asks: tuple[str, ...] = ()
    denials: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    qualms: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_patterns((*self.well, *self.all_well, *self.asks, *self.denials, *self.doubts, *self.qualms))

    def joined(self, other: Prose) -> Prose:
        return Prose(*(own + more for own, more in zip(astuple(self), astuple(other), strict=True)))


class Vocabulary(Model, frozen=True):
    format: int
    gpu_code: tuple[str, ...] = ()
    same_version: tuple[tuple[Name, ...], ...] = ()
    optional: tuple[Name, ...] = ()
    modules: dict[str, Name] = {}
    debian: dict[str, str] = {}
    glibc: dict[str, str] = {}
    waits: tuple[str, ...] = ()
    prose: Prose = Prose()
    engines: dict[Name, EngineWords] = {}
    compiles: dict[Name, Compiles] = {}

    def has_gpu_code(self, package: str) -> bool:
        return any(fnmatchcase(package, pattern) for pattern in self.gpu_code)

    def package_of(self, module: str, installed: Iterable[str] = ()) -> str:
        """The package that has a top-level module. One that is installed under the module's name wins."""
        name = canonicalize_name(module)
        return name if name in installed else self.modules.get(module, name)


def load_vocabulary(catalog: Catalog) -> Vocabulary:
    """The shipped words, with each overlay's added."""
    files = catalog.read_all("doctor.toml", Vocabulary)
    return Vocabulary(
        format=1,
        gpu_code=tuple(pattern for file in files for pattern in file.gpu_code),
        same_version=tuple(group for file in files for group in file.same_version),
        optional=tuple(name for file in files for name in file.optional),
        modules={module: name for file in files for module, name in file.modules.items()},
        debian={soname: name for file in files for soname, name in file.debian.items()},
        glibc={system: glibc for file in files for system, glibc in file.glibc.items()},
        waits=tuple(line for file in files for line in file.waits),
        prose=reduce(Prose.joined, (file.prose for file in files), Prose()),
        engines={name: words for file in files for name, words in file.engines.items()},
        compiles={name: entry for file in files for name, entry in file.compiles.items()},
    )
