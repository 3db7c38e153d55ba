"""The few wheels that decide most things: the engine, its kernel packages and torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding, errors
from envbuild.index.client import WheelFile
from envbuild.resolve.glibc import glibc_limit
from envbuild.resolve.releases import Release, Releases
from envbuild.resolve.request import Request
from envbuild.resolve.tools import SearchTools
from envbuild.rules.judge import judge, waive
from envbuild.rules.requirements import cuda_pinned_by, exact_version, in_force, parse_all, requirements_of
from envbuild.rules.subject import Subject
from envbuild.wheels.facts import Facts


class Core(Struct, frozen=True):
    """A candidate stack before it is resolved."""

    release: Release
    wheels: Mapping[str, Facts]
    ranges: Mapping[str, str]
    """The version range that the engine and the user leave for each direct dependency."""
    given: Mapping[str, WheelFile] = {}
    """The wheels that come from a variant's own sources."""
    cuda: str | None = None
    older_torch: bool = False
    """A newer torch for the same CUDA was passed over, so this one is not that name's usual choice."""
    torch_file: WheelFile | None = None

    @property
    def torch(self) -> str | None:
        return self.wheels["torch"].version if "torch" in self.wheels else None


def root_requirements(request: Request, release: Release) -> tuple[str, ...]:
    """The very build of the engine that was read, and what its data says to install with it."""
    assert release.file
    needs = request.engine.needs(release.version)
    extras = ",".join(extra for need in needs for extra in need.extras)
    engine = f"{request.engine.package}{f'[{extras}]' if extras else ''}=={release.file.version}"
    return (engine, *(line for need in needs for line in need.requirements))


def engine_core(request: Request, release: Release, releases: Releases, tools: SearchTools) -> Core:
    """The engine's own wheels, with no torch yet."""
    assert release.file
    engine = tools.summary(release.file)
    root, *others = parse_all(root_requirements(request, release))
    platform = request.target.platform
    asked = requirements_of(engine, release.python, platform, root.extras)
    ranges: dict[str, str] = {}
    users = in_force((*request.inputs.extras, *request.inputs.constraints), release.python, platform)
    for r in [*asked, *others, *users]:
        ranges[r.name] = ",".join(filter(None, (ranges.get(r.name), str(r.specifier))))
    ranges |= {r.name: str(r.specifier) for r in in_force(request.inputs.overrides, release.python, platform)}
    extras = in_force(request.inputs.extras, release.python, platform)
    from_vendor = [r for r in extras if releases.source_of(r.name, release.version, release.python)]
    needed = {r.name for r in (*asked, *others, *from_vendor)}
    ranges = {name: specifier for name, specifier in ranges.items() if name in needed}

    wheels = {engine.name: engine}
    given = (
        {engine.name: release.file}
        if releases.source_of(engine.name, release.version, release.python)
        else {}
    )
    pinned = {r.name for r in asked if exact_version(r)}
    for name in sorted(needed - {"torch", engine.name}):
        from_variant = releases.source_of(name, release.version, release.python)
        if from_variant or (name in request.engine.kernel_packages and name in pinned):
            for file in releases.of_dependency(name, ranges[name], release)[:1]:
                wheels[name] = tools.summary(file)
                if from_variant:
                    given[name] = file
    return Core(release, wheels, ranges, given)


def with_each_torch(core: Core, releases: Releases, tools: SearchTools) -> Iterator[Core]:
    """The core with each torch that it allows: the incumbent's, then newest first. Unchanged with none."""
    release = core.release
    files = releases.of_dependency("torch", core.ranges["torch"], release) if "torch" in core.ranges else []
    if not files:
        yield core
        return
    incumbent = tools.earlier.incumbent_at(release.version)
    kept: list[WheelFile] = []
    if (
        incumbent
        and "torch" in incumbent.versions
        and not (files[0].supplied and tools.is_own_build(files[0]))
    ):
        pin = f"=={Version(incumbent.versions['torch']).public}"
        kept = releases.of_dependency("torch", ",".join(filter(None, (core.ranges["torch"], pin))), release)
    cudas = set()
    for file in dict.fromkeys([*kept, *files]):
        torch = tools.summary(file)
        cuda = cuda_pinned_by(torch, tools.catalog)
        given = {"torch": file} if releases.source_of("torch", release.version, release.python) else {}
        wheels = {**core.wheels, "torch": torch}
        yield replace(
            core,
            wheels=wheels,
            given={**core.given, **given},
            cuda=cuda,
            older_torch=cuda in cudas,
            torch_file=file,
        )
        cudas.add(cuda)


def early_errors(core: Core, request: Request, catalog: Catalog) -> list[Finding]:
    """The errors, for any driver, that these wheels show before the rest are fetched."""
    subject = Subject(core.wheels, engine=request.engine, glibc=glibc_limit(request, catalog))
    gpus = [catalog.gpus.of_arch(arch) for arch in request.target.archs]
    found = errors(waive(judge(subject, gpus, catalog), request.inputs.allow))
    # An advisory may yet be fixed by a pin, and the card's own demands are no fault of a release.
    return [finding for finding in found if finding.package and not finding.advisory]
