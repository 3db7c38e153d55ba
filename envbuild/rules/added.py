"""The native code of the packages that the user added: torch's ABI, CUDA major version, glibc and kernels.

No data says which of such a package's libraries are required. So each question is put to all that it
concerns, and the best answer is the package's. The others' failures are said, but refuse nothing.

Libraries or packages whose names differ only in digits, such as nixl-cu12 and nixl-cu13, are builds of one
thing, and the best counts. A frozen environment lists much that the engine never loads, so where both the
engine and a package that it brings anyway are pinned exactly, that package's errors are warnings.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding, errors, min_driver
from envbuild.hardware.arch import Arch
from envbuild.hardware.cuda import numbers
from envbuild.rules.driver import call_finding, major_finding
from envbuild.rules.kernels import library_kernel_findings
from envbuild.rules.linkage import Linkage, Placed
from envbuild.rules.loading import abi_finding, glibc_finding, outside_libraries
from envbuild.rules.subject import Subject
from envbuild.rules.vendors import vendor_findings

Verdicts = dict[Placed, list[Finding]]


class AddedCode:
    def __init__(self, subject: Subject, catalog: Catalog) -> None:
        self._subject, self._catalog = subject, catalog
        self._links = Linkage(subject, None, catalog)
        cuda = subject.cuda(catalog)
        self._major = numbers(cuda)[0] if cuda else None
        judged = {placed.wheel.name for placed in self._links.judged}
        packages: dict[str, list[Placed]] = defaultdict(list)
        for name in sorted((subject.added & subject.wheels.keys()) - judged):
            wheel = subject.wheels[name]
            packages[_without_versions(name)] += [Placed(wheel, library) for library in wheel.libraries]

        self.findings: list[Finding] = []
        """Those for which the GPU makes no difference."""
        for name in sorted(subject.added & subject.wheels.keys()):
            self.findings += vendor_findings(subject.wheels[name], catalog)
        self._loadable = [self._narrowed(libraries) for libraries in packages.values()]
        self.system_libraries: set[str] = set()
        """The sonames that no wheel supplies, and without which some package can load nothing."""
        if subject.complete and not errors(self.findings):
            for package in self._loadable:
                self._note_outside_needs([placed for placed in package if placed.is_own])

    @property
    def libraries(self) -> list[Placed]:
        """The packages' own libraries that load in this set."""
        return [placed for package in self._loadable for placed in package if placed.is_own]

    def findings_on(self, arch: Arch) -> Iterator[Finding]:
        for package in self._loadable:
            with_code = [placed for placed in package if placed.library.code or placed.library.unreadable]
            yield from _settled({placed: list(self._on_gpu(placed, arch)) for placed in with_code})
            for placed in package:
                if placed.is_own and placed.library.other_code and placed not in with_code:
                    yield from library_kernel_findings(placed, arch, self._subject, self._catalog)
            yield from _settled(_ask(self._newer_runtime, filter(self._links.cuda_majors, package)))

    def _note_outside_needs(self, own: list[Placed]) -> None:
        each = [outside_libraries(self._links, self._catalog, self._links.closure([p])) for p in own]
        for soname in sorted(set.intersection(*map(set, each)) if each else ()):
            self.system_libraries.add(soname)
            if soname not in self._catalog.system.debian:
                message = f"{each[0][soname]} needs {soname}, which no wheel of the set supplies."
                remedy = "Add the package that has it with --with or --apt, unless your base image does."
                self.findings.append(
                    Finding("missing-library", "warning", message, remedy, own[0].wheel.name)
                )

    def _narrowed(self, libraries: list[Placed]) -> list[Placed]:
        """Notes what keeps a package's libraries from loading, and returns those that a loader would use."""
        on_cuda = _ask(self._other_cuda, filter(self._links.cuda_majors, libraries))
        libraries = self._passing(libraries, on_cuda)
        on_torch = _ask(self._other_torch, (p for p in libraries if "torch" in self._subject.wheels))
        on_torch = {placed: found for placed, found in on_torch.items() if placed.uses_torch}
        # A wheel is compiled against one torch, so a library that happens to load excuses no other.
        libraries = self._passing(libraries, on_torch, each_required=self._could_load)
        on_glibc = _ask(lambda placed: glibc_finding(placed, self._subject.glibc), libraries)
        return self._passing(libraries, on_glibc, each_required=self._could_load)

    def _passing(
        self,
        libraries: list[Placed],
        verdicts: Verdicts,
        each_required: Callable[[Placed], bool] = lambda _: False,
    ) -> list[Placed]:
        """A package that fails as a whole keeps all its libraries, so that its other faults are said."""
        found = list(_settled(verdicts, each_required))
        self.findings += found
        return libraries if errors(found) else [placed for placed in libraries if not verdicts.get(placed)]

    def _foreign_runtimes(self, placed: Placed) -> dict[int, str]:
        majors = self._links.cuda_majors(placed)
        return {major: soname for major, soname in majors.items() if self._major not in (None, major)}

    def _other_cuda(self, placed: Placed) -> Finding | None:
        """A runtime that comes in the library's own wheel is private to it, and mixes with nothing."""
        bundled = {name for library in placed.wheel.libraries for name in (library.filename, library.soname)}
        for major, soname in self._foreign_runtimes(placed).items():
            if soname not in bundled:
                name = placed.wheel.name
                message = (
                    f"{placed} is built for CUDA {major} ({soname}), but the stack for CUDA {self._major}."
                )
                return Finding(
                    "cuda-mix", "error", message, f"Use a build of {name} for CUDA {self._major}.", name
                )
        return None

    def _newer_runtime(self, placed: Placed) -> Finding | None:
        major, soname = max(self._links.cuda_majors(placed).items())
        return major_finding(placed, major, soname, self._catalog) if major > (self._major or 0) else None

    def _other_torch(self, placed: Placed) -> Finding | None:
        if not placed.uses_torch:
            return None
        if not self._subject.complete and not self._could_load(placed):
            return None  # A wheel that is not at hand may have the symbols.
        exporters = [*placed.wheel.libraries, *(p.library for p in self._links.closure([placed]))]
        finding = abi_finding(placed, self._subject.wheels["torch"], exporters)
        if finding is None:
            return None
        name, torch = placed.wheel.name, self._subject.wheels["torch"].version
        return replace(finding, package=name, remedy=f"Use a build of {name} for torch {torch}.")

    def _on_gpu(self, placed: Placed, arch: Arch) -> Iterator[Finding]:
        yield from library_kernel_findings(placed, arch, self._subject, self._catalog)
        if finding := call_finding(placed, self._catalog):
            yield finding

    def _could_load(self, placed: Placed) -> bool:
        """False for a library that is meant for other surroundings, such as another vendor's torch."""
        return all(self._links.provides(name) or name in self._at_hand for name in placed.library.needs)

    @cached_property
    def _at_hand(self) -> set[str]:
        system = self._catalog.system
        loaded = (name for placed in self._links.loaded for name in placed.library.needs)
        return {*system.always_present, *system.from_driver, *system.debian, *loaded}


def _ask(question: Callable[[Placed], Finding | None], libraries: Iterable[Placed]) -> Verdicts:
    return {placed: [finding] if (finding := question(placed)) else [] for placed in libraries}


def _without_versions(name: str) -> str:
    """Equal for the builds of one thing, such as nixl-cu12 and nixl-cu13, of which a loader takes one."""
    return re.sub(r"\d+", "", name)


def _demand(findings: Sequence[Finding]) -> float:
    """The driver that the findings ask for; infinite if none would do."""
    if any(not finding.needs_driver for finding in errors(findings)):
        return math.inf
    return min_driver(findings) or 0


def _settled(
    verdicts: Verdicts, each_required: Callable[[Placed], bool] = lambda _: False
) -> Iterator[Finding]:
    """One package's findings on one question."""
    builds: dict[str, list[Placed]] = defaultdict(list)
    for placed in verdicts:
        builds[_without_versions(placed.library.path)].append(placed)

    def demand(placed: Placed) -> float:
        return _demand(verdicts[placed])

    chosen = [min(alternatives, key=demand) for alternatives in builds.values()]
    own = [placed for placed in chosen if placed.is_own]
    deciding = max(filter(each_required, own), key=demand, default=None) or min(own, key=demand, default=None)
    if deciding:
        yield from verdicts[deciding]
    lowest = demand(deciding) if deciding else 0
    if worse := sorted((p for p in chosen if demand(p) > lowest), key=lambda p: not p.is_own):
        finding = max(errors(verdicts[worse[0]]), key=lambda finding: _demand([finding]))
        more = f" Libraries of that package with such a fault: {len(worse)}." if len(worse) > 1 else ""
        message = f"{finding.message}{more} The rest of the package may do without."
        yield replace(finding, severity="warning" if worse[0].is_own else "note", message=message)
