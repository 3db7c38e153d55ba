"""Which libraries a set must be able to load: the required ones and what they link to.

Plug-ins that want FFmpeg, MPI or the other CUDA major are outside that set, so they raise nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import arch_matches
from envbuild.catalog.engine import RequiredLibrary
from envbuild.hardware.arch import Arch
from envbuild.rules.subject import Subject
from envbuild.wheels.facts import Facts, Library

_SONAME = re.compile(r"(lib\w+?)(?:-[0-9a-f]{8})?\.so\.(\d+)")
# Where wheel repair tools put other projects' libraries, and where a package keeps what it can do without.
_AUXILIARY = re.compile(r"(\.libs|(^|/)plugins)/")


class Placed(Struct, frozen=True, eq=False):
    """A library in its wheel."""

    wheel: Facts
    library: Library

    def __str__(self) -> str:
        return f"{self.library.filename} in {self.wheel.name} {self.wheel.version}"

    @property
    def is_own(self) -> bool:
        return not _AUXILIARY.search(self.library.path)

    @property
    def uses_torch(self) -> bool:
        return bool(self.library.torch_imports) or "libc10.so" in self.library.needs


class Linkage:
    """A set's libraries, sorted by role on one architecture (None: on any)."""

    def __init__(self, subject: Subject, arch: Arch | None, catalog: Catalog) -> None:
        self._catalog = catalog
        everything = [
            Placed(wheel, library) for wheel in subject.wheels.values() for library in wheel.libraries
        ]
        self._providers: dict[str, list[Placed]] = {}
        for placed in everything:
            for name in {placed.library.filename, placed.library.soname or placed.library.filename}:
                self._providers.setdefault(name, []).append(placed)

        engine, version = subject.engine, subject.engine_version
        own = [p for p in everything if engine and p.wheel.name in engine.own_packages]
        entries = [e for e in engine.library if _applies(e, version, arch)] if engine else []
        matches = [(entry, [p for p in own if _matches(p.library.path, entry.paths)]) for entry in entries]

        self.unmatched: list[RequiredLibrary] = [entry for entry, found in matches if not found]
        self.engine: list[Placed] = list(dict.fromkeys(p for _, found in matches for p in found))
        self.optional: list[Placed] = [p for p in own if p not in self.engine]
        toolkit = [p for p in everything if _matches(p.library.filename, catalog.toolkit.judged_libraries)]
        self.judged: list[Placed] = list(dict.fromkeys(self.engine + toolkit))
        """The libraries whose device code must cover the GPU."""
        roots = self.engine + [p for p in toolkit if p.wheel.name == "torch"]
        self.loaded: list[Placed] = self.closure(roots or toolkit)
        """The engine's required libraries and torch's, with their DT_NEEDED closure."""

    def provides(self, soname: str) -> bool:
        return soname in self._providers

    def cuda_majors(self, placed: Placed) -> dict[int, str]:
        """Each CUDA major version that the library is tied to, with a soname that shows it."""
        names = (*placed.library.needs, placed.library.soname or "")
        found = ((_SONAME.match(name), name) for name in reversed(names))
        return {int(m[2]): name for m, name in found if m and m[1] in self._catalog.toolkit.versioned_sonames}

    def closure(self, roots: list[Placed]) -> list[Placed]:
        reached = list(roots)
        for placed in reached:
            for soname in placed.library.needs:
                providers = self._providers.get(soname, [])
                # A copy in the same wheel wins by its RPATH. Otherwise the first one loaded does.
                near = [p for p in providers if p.wheel is placed.wheel] or providers
                if near and not any(p in reached for p in near):
                    reached.append(min(near, key=lambda p: not p.wheel.name.startswith("nvidia-")))
        return reached


def _applies(entry: RequiredLibrary, version: str | None, arch: Arch | None) -> bool:
    if version is not None:
        return entry.holds(version, arch)
    return arch is None or arch_matches(entry.gpus, arch)


def _matches(text: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(text, glob) for glob in globs)
