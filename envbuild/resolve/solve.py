"""From one candidate core to a record: resolve, apply advisories, judge, and steer around errors.

If a package other than the engine, its kernel packages and torch is at fault, up to three other versions
of it are tried before the search steps back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.advisory import Advisory
from envbuild.findings import Finding, on_driver
from envbuild.index.client import WheelFile
from envbuild.index.urls import without_credentials
from envbuild.resolve.assessment import Assessment
from envbuild.resolve.core import Core, root_requirements
from envbuild.resolve.cutoff import resolve_widening
from envbuild.resolve.draft import UNDATED, cuda_home, named_by_url, unknown_extras
from envbuild.resolve.glibc import glibc_limit, needing_newer_glibc, too_new
from envbuild.resolve.graph import Graph
from envbuild.resolve.held_back import held_back
from envbuild.resolve.pins import make_pins
from envbuild.resolve.releases import Releases
from envbuild.resolve.request import Request
from envbuild.resolve.requested import Requested, UnfitRequest
from envbuild.resolve.resolver import Problem, Unresolvable
from envbuild.resolve.runtime import applied, restate, wants_nvcc, wheels_supply_nvcc
from envbuild.resolve.source_builds import Solution, SourceBuilds
from envbuild.resolve.source_offers import allow_flags
from envbuild.resolve.tools import SearchTools
from envbuild.rules.advisories import command_matches, gpus_match, packages_match
from envbuild.rules.requirements import parse_all
from envbuild.stack.naming import full_name, same_options, usual_name
from envbuild.stack.record import RECORD_FORMAT, Inputs, Record, Runtime
from envbuild.wheels.wheel_file import by_version

_MOST_STEERS = 3


class Attempt(Struct, frozen=True):
    """A candidate's fate. `errors` are for all drivers; `record` is there if it is sound on the target's."""

    version: str
    errors: tuple[Finding, ...]
    torch: str | None = None
    record: Record | None = None
    notes: tuple[Finding, ...] = ()
    """What is said of this run and not stored, since it changes with the index and the folder."""


class _Plan(Struct, frozen=True):
    """What has been added to the request so far."""

    advisories: tuple[Advisory, ...] = ()
    steers: tuple[str, ...] = ()
    faults: Mapping[str, Finding] = {}
    """For each package that was steered to an older release, what was wrong with the newest."""


class _Resolved(Struct, frozen=True):
    plan: _Plan
    files: dict[str, WheelFile]
    cutoff: str
    problem: Problem


def unresolvable(package: str, version: str, reason: str) -> Finding:
    message = f"{package} {version} cannot be installed from wheels: {reason}."
    return Finding(
        "unresolvable", "error", message, "Choose another release, or relax a constraint.", package
    )


def _with_no_newer(attempt: Attempt, package: str, failure: Unresolvable) -> Attempt:
    """Adds to an old release's faults why the resolver took that one."""
    why = f"No newer {package} fits: {failure.reason}."
    errors = (
        replace(finding, message=f"{finding.message} {why}") if finding.package == package else finding
        for finding in attempt.errors
    )
    return replace(attempt, errors=tuple(errors))


class Solver:
    def __init__(
        self, core: Core, request: Request, releases: Releases, requested: Requested, tools: SearchTools
    ) -> None:
        self._core, self._request, self._releases, self._tools = core, request, releases, tools
        self._requested = requested
        self._catalog = tools.catalog
        self._sources = SourceBuilds(request, tools)

    def resolves(self) -> bool:
        """Whether the candidate has a solution in which the requested packages fit; reads only those."""
        return not self._failing(self._steer(self._judge_requested)[0])

    def solve(self) -> Attempt:
        """Nothing is built until the rest of the stack is sound. Then the whole is judged again."""
        while True:
            attempt, resolved = self._steer(self._judge)
            if resolved is None or attempt.record is None:
                return attempt
            solution = Solution(
                attempt.record, resolved.files, resolved.problem, self._to_keep(resolved.plan)
            )
            if not (self._tools.builder and self._sources.build(solution, self._tools.builder)):
                break
        of_sources = (*self._sources.notes, *self._sources.unused(resolved.files))
        return replace(attempt, notes=(*attempt.notes, *self._held_back(resolved), *of_sources))

    def _failing(self, attempt: Attempt) -> list[Finding]:
        return on_driver(attempt.errors, self._request.target.driver)

    def _steer(self, judge: Callable[[_Resolved], Attempt]) -> tuple[Attempt, _Resolved | None]:
        """A sound attempt and its wheels, moving culprits to other versions; else the first failure."""
        core = self._core
        plan = _Plan()
        first: Attempt | None = None
        held: str | None = None
        while True:
            try:
                resolved = self._resolve(plan)
            except Unresolvable as failure:
                if first and held:
                    return _with_no_newer(first, held, failure), None
                return first or Attempt(core.release.version, (self._explain(failure),), core.torch), None
            attempt = judge(resolved)
            if not self._failing(attempt):
                return attempt, resolved
            first = first or attempt
            fault = self._failing(attempt)[0]
            if fault.package in self._sources.among(resolved.files):
                raise UnfitRequest(fault)  # Each further candidate would cost another build.
            culprit = resolved.files.get(fault.package or "")
            if not culprit or culprit.name in core.wheels or len(plan.steers) == _MOST_STEERS:
                return first, None
            version = Version(culprit.version).public
            faults = dict(plan.faults)
            # A package that the resolver held back is likelier to be too old than too new.
            if culprit.name not in faults and self._requested.is_held_back(culprit, resolved.cutoff):
                steer, held = f"{culprit.name}>{version}", culprit.name
            else:
                steer, held = f"{culprit.name}<{version}", None
                faults.setdefault(culprit.name, fault)
            plan = replace(resolved.plan, steers=(*plan.steers, steer), faults=faults)

    def _judge_requested(self, resolved: _Resolved) -> Attempt:
        found = self._requested.errors_with(self._core, list(resolved.files.values()))
        return Attempt(self._core.release.version, tuple(found), self._core.torch)

    def _judge(self, resolved: _Resolved) -> Attempt:
        core, request, earlier = self._core, self._request, self._tools.earlier
        attempt = self._judge_requested(resolved)
        if self._failing(attempt):
            return attempt

        wheels = self._tools.read(list(resolved.files.values()))
        name = self._name(resolved.plan, resolved.files)
        kept = earlier.written.get(name) or self._to_keep(resolved.plan)
        notes = earlier.check_bytes(wheels.values(), kept)
        notes += earlier.check_moves(name, core.release.version, wheels)
        graph = Graph(wheels, self._roots(), request, core.release.python)
        assessment = Assessment(wheels, request, self._catalog, graph)
        self._tools.keep_summaries(assessment.subject)
        attempt = replace(attempt, errors=tuple(assessment.errors_on(request.target.archs)))
        if self._failing(attempt):
            return attempt
        record = self._as_incumbent(self._record(resolved, assessment, graph))
        return replace(attempt, record=record, notes=tuple(notes))

    def _as_incumbent(self, record: Record) -> Record:
        """Kept pins need none of the steering that found them, but keep the name that it gave them."""
        kept = self._tools.earlier.incumbent
        if not kept or kept.name == record.name or not same_options(kept.inputs, record.inputs):
            return record
        if kept.python != record.python or kept.hashes != record.hashes:
            return record
        inputs = replace(record.inputs, own_builds=kept.inputs.own_builds)
        return restate(replace(kept, inputs=inputs), self._catalog)

    def _to_keep(self, plan: _Plan) -> Record | None:
        """The stack whose pins are preferred."""
        earlier, name = self._tools.earlier, self._name(plan, {})
        incumbent = earlier.incumbent_at(self._core.release.version)
        if incumbent is None or self._core.cuda not in (None, incumbent.cuda):
            return earlier.to_keep(name, self._usual_name)
        # What a model adds to the options was not known when the incumbent was chosen.
        if self._request.models and not incumbent.inputs.own_builds:
            return earlier.written.get(name, incumbent)
        return incumbent

    def _held_back(self, resolved: _Resolved) -> Iterator[Finding]:
        for name, wanted in self._requested.packages.items():
            chosen = resolved.files.get(name)
            # The search chose the core's wheels, and says itself what it passed over.
            if chosen and name not in self._core.wheels:
                fault = resolved.plan.faults.get(name)
                finding = held_back(wanted, chosen, resolved.problem, self._sources.resolver, fault)
                yield from filter(None, [finding])

    def _explain(self, failure: Unresolvable) -> Finding:
        """Whose fault it is: the index's, the glibc's, the requested packages' or this release's."""
        engine, version = self._request.engine, self._core.release.version
        self._tools.earlier.check_gaps(engine.name, version, failure.suspects)
        problem = self._problem(_Plan(), cutoff=None)
        if blocking := needing_newer_glibc(problem, self._tools):
            return too_new(blocking, problem.glibc)
        self._requested.check_resolvable(problem, self._request.inputs.constraints)
        packages = self._requested.packages
        if named := [packages[name] for name in failure.suspects if name in packages]:
            message = f"{engine.package} {version} cannot be installed with {named[0]}: {failure.reason}."
            remedy = f"Relax {named[0]}, or add an --override."
            if needed := failure.without_wheels and self._requested.unnamed_sources(problem):
                remedy = f"Add {allow_flags(needed)}, or relax {named[0]}."
            return Finding("unresolvable", "error", message, remedy, named[0].name)
        return unresolvable(engine.package, version, failure.reason)

    def _resolve(self, plan: _Plan) -> _Resolved:
        """A warning's pin gives way to a request that cannot be met with it. The warning then stands."""
        advisories = self._catalog.advisories
        try:
            return self._resolve_with(plan, advisories)
        except Unresolvable:
            binding = [advisory for advisory in advisories if advisory.severity == "error"]
            if all(advisory in binding for advisory in self._due(self._core_versions, plan, advisories)):
                raise
            return self._resolve_with(plan, binding)

    @property
    def _core_versions(self) -> dict[str, str]:
        return {name: facts.version for name, facts in self._core.wheels.items()}

    def _resolve_with(self, plan: _Plan, advisories: Sequence[Advisory]) -> _Resolved:
        """Resolve until none of these advisories with a pin for a fix is left to apply."""
        versions = self._core_versions
        resolved = None
        while (due := self._due(versions, plan, advisories)) or resolved is None:
            plan = replace(plan, advisories=(*plan.advisories, *due))
            earlier = self._to_keep(plan)
            cutoff = earlier.cutoff if earlier else self._core.release.cutoff
            problem = self._problem(plan, cutoff if self._core.release.dated else None)
            if earlier:
                self._sources.recognise(earlier)
                locked = frozenset(pin.filename for pin in earlier.wheels)
                preferred = self._with_own_builds(earlier)
                problem = replace(
                    problem, preferred=preferred, locked=locked, after_cutoff=earlier.after_cutoff
                )
            files, after_cutoff = resolve_widening(self._sources.resolver, problem)
            resolved = _Resolved(plan, files, cutoff, replace(problem, after_cutoff=after_cutoff))
            versions = {name: file.version for name, file in files.items()}
        self._require_variant(resolved.files)
        return resolved

    def _with_own_builds(self, earlier: Record) -> dict[str, str]:
        """Its versions, except where find-links hold a patched build that it does not have."""
        versions, linked = earlier.versions, self._tools.index.linked()
        settled = {file.name for file in linked if file.filename in earlier.inputs.own_builds}
        for version, files in reversed(by_version(linked).items()):
            if version.local:
                versions |= {file.name: file.version for file in files if file.name not in settled}
        return versions

    def _require_variant(self, files: dict[str, WheelFile]) -> None:
        """The default index's build is for another CUDA, so it cannot stand in for a variant's."""
        release = self._core.release
        for name in sorted(files.keys() - self._core.given.keys()):
            if source := self._releases.source_of(name, release.version, release.python):
                wanted = f"{name}{self._core.ranges.get(name, '')}"
                raise Unresolvable(f"{without_credentials(source)} has no fitting wheel of {wanted}")

    def _due(self, versions: dict[str, str], plan: _Plan, advisories: Sequence[Advisory]) -> list[Advisory]:
        gpus = [self._catalog.gpus.of_arch(arch) for arch in self._request.target.archs]
        users = {r.name for r in parse_all(self._request.inputs.overrides)}
        due = []
        for advisory in advisories:
            fix, when = advisory.fix, advisory.when
            pinned = {r.name for r in parse_all((*fix.constraints, *fix.overrides))}
            # A bound is kept even where the cut-off already honours it; an override waits for the fault.
            bounded = pinned if not fix.overrides and set(when.packages) - pinned else set()
            if (
                pinned
                and not pinned & users
                and advisory not in plan.advisories
                and packages_match(when, versions, ignoring=bounded)
                and command_matches(when, (), None)
                and (fix.every_gpu or gpus_match(when, gpus))
            ):
                due.append(advisory)
        return due

    def _roots(self) -> tuple[str, ...]:
        version, toolkit = self._core.release.version, self._catalog.toolkit
        roots = root_requirements(self._request, self._core.release)
        if wants_nvcc(self._request.engine, version) and wheels_supply_nvcc(self._core.cuda, self._catalog):
            return (*roots, f"{toolkit.nvcc_requirement}=={self._core.cuda}.*")
        return roots

    def _problem(self, plan: _Plan, cutoff: str | None) -> Problem:
        core, inputs = self._core, self._request.inputs
        fixes = [advisory.fix for advisory in plan.advisories]
        constraints = [
            *inputs.constraints,
            *plan.steers,
            *(line for fix in fixes for line in fix.constraints),
        ]
        if core.torch:
            constraints.append(f"torch=={core.torch}")
        if wheels_supply_nvcc(core.cuda, self._catalog):
            constraints += [f"{name}=={core.cuda}.*" for name in self._catalog.toolkit.same_minor]
        return Problem(
            requirements=(*self._roots(), *inputs.extras),
            python=core.release.python,
            platform=self._request.target.platform,
            glibc=glibc_limit(self._request, self._catalog),
            constraints=tuple(constraints),
            overrides=(*inputs.overrides, *(line for fix in fixes for line in fix.overrides)),
            cutoff=cutoff,
            given=core.given,
        )

    @property
    def _usual_name(self) -> str:
        core, request = self._core, self._request
        return usual_name(
            request.engine, core.release.version, core.cuda, core.release.python, request.target.platform
        )

    def _inputs(self, files: Mapping[str, WheelFile]) -> Inputs:
        """The request's, and the wheels that the user put in place of an index's."""
        chosen = (file for name, file in sorted(files.items()) if name not in self._core.given)
        supplied = (file for file in chosen if not self._sources.is_from_source(file))
        own = tuple(file.filename for file in supplied if self._tools.is_own_build(file))
        return replace(self._request.inputs, own_builds=own)

    def _name(self, plan: _Plan, files: Mapping[str, WheelFile]) -> str:
        for_some_gpus = [
            a.id for a in plan.advisories if (a.when.gpus or a.when.cards) and not a.fix.every_gpu
        ]
        torch = [f"torch=={self._core.torch}"] if self._core.older_torch else []
        archs = sorted({arch for build in self._sources.among(files).values() for arch in build.archs})
        return full_name(
            self._usual_name, self._inputs(files), [*for_some_gpus, *plan.steers, *torch, *archs]
        )

    def _is_public(self, file: WheelFile, sha256: str) -> bool:
        if self._sources.is_from_source(file):
            return self._sources.is_public(file)
        return self._tools.index.is_public(file, sha256)

    def _record(self, resolved: _Resolved, assessment: Assessment, graph: Graph) -> Record:
        request, release, subject = self._request, self._core.release, assessment.subject
        wheels = subject.wheels
        sources = named_by_url(resolved.files, self._tools.index.settings)
        for name in self._core.given:
            sources[name] = self._releases.source_of(name, release.version, release.python) or ""
        archs = assessment.supports()
        builds = self._sources.among(resolved.files)
        added = {*graph.only_for_extras, *builds}
        private = [name for name in added if not self._is_public(resolved.files[name], wheels[name].sha256)]
        draft = Record(
            format=RECORD_FORMAT,
            name=self._name(resolved.plan, resolved.files),
            stack_id="",
            engine=request.engine.name,
            package=request.engine.package,
            version=release.version,
            cuda=subject.cuda(self._catalog),
            python=release.python,
            platform=request.target.platform,
            glibc=assessment.glibc(archs),
            base_image="",
            cutoff=resolved.cutoff,
            after_cutoff=resolved.problem.after_cutoff,
            inputs=self._inputs(resolved.files),
            advisories=tuple(map(applied, resolved.plan.advisories)),
            runtime=Runtime(
                (),
                (),
                0,
                "",
                cuda_home=cuda_home(subject, self._catalog),
                system_packages=assessment.system_packages(),
            ),
            findings=(
                *assessment.general,
                *unknown_extras(request.inputs.extras, wheels),
                *([] if release.dated else [UNDATED]),
            ),
            archs=archs,
            wheels=make_pins(wheels, graph, request, sources, private, builds),
        )
        return restate(draft, self._catalog)
