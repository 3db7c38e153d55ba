"""From a fleet's demands to the fewest stacks, and the record of that choice, lockfiles/fleet.json.

Pools share a stack only if their options are the same, and ties go to newer releases. After the first
plan, each machine keeps its pins through any edit that they can survive. `--upgrade` shares again, but
never takes a machine to an older engine for the sake of sharing.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.errors import EnvbuildError, InputError, Refusal, SurroundingsError
from envbuild.files import write_atomic
from envbuild.fleet.cover import fewest
from envbuild.fleet.digest import demand_digest, fleet_digest
from envbuild.fleet.file import FLEET_FILE, Demand, find_fleet_file, load_fleet
from envbuild.fleet.models import FleetModels
from envbuild.formats import Model, load, to_json
from envbuild.hardware.arch import Arch
from envbuild.make.compat import as_searched
from envbuild.make.incumbent import incumbents
from envbuild.make.outcome import Outcome
from envbuild.make.run import MakeOptions, for_machines, make
from envbuild.matrix.select import Matrix
from envbuild.progress import SILENT, Progress
from envbuild.resolve.request import Request
from envbuild.stack.own_code import parse_copies
from envbuild.stack.record import Copy, Record, Stack
from envbuild.stack.store import open_stack, stacks_in

PLAN_FORMAT = 3
"""Format 1 has no `pools`, and format 2 no `with_models`."""

_PLAN_FILE = "lockfiles/fleet.json"
_OFFLINE = MakeOptions(offline=True)
_ERRORS: dict[int, type[EnvbuildError]] = {
    error.exit_code: error for error in (Refusal, InputError, SurroundingsError)
}


class Failure(Model, frozen=True):
    exit_code: Annotated[int, msgspec.Meta(ge=1, le=3)]
    code: str
    message: str


class Planned(Model, frozen=True, kw_only=True):
    """A stack and the machines that it is for, or a machine and the reason that it has none."""

    engine: str
    archs: tuple[str, ...]
    machines: str
    stack: str | None = None
    failure: Failure | None = None
    pools: tuple[str, ...] = ()
    """The names of the pools that those machines are in."""
    with_models: tuple[str, ...] | None = None
    """A digest for each of those machines that names models. None in an earlier format."""
    service: str | None = None
    """Only in the part that a command runs for one service, and so never stored."""

    def __post_init__(self) -> None:
        for name in self.archs:
            Arch.named(name)

    @property
    def architectures(self) -> tuple[Arch, ...]:
        return tuple(map(Arch.named, self.archs))

    @property
    def whom(self) -> str:
        names = self.service or ", ".join(self.pools)
        return f"{names}: {self.machines}" if names else self.machines

    @property
    def heading(self) -> str:
        return f"{self.stack or self.engine} for {self.whom}"

    def has(self, demand: Demand) -> bool:
        """Whether `machines` names this card with this driver."""
        drivers = rf" \([\d, ]*\b{demand.driver}\b" if demand.driver else "(,|$)"
        return re.search(rf"(^|, ){re.escape(demand.gpu.label)}{drivers}", self.machines) is not None

    def is_for(self, demand: Demand, record: Record) -> bool:
        """Whether the plan gave the demand this stack, whose record is `record`."""
        if demand.models and self.with_models is not None:
            return self.has_model_of(demand)
        return (
            (demand.engine, demand.wanted.inputs.extras) == (self.engine, record.inputs.extras)
            and demand.gpu.arch in self.architectures
            and (not demand.pool or not self.pools or demand.pool in self.pools)
            and (not demand.driver or self.has(demand))
            and demand.met_by(record)
        )

    def has_model_of(self, demand: Demand) -> bool:
        return demand_digest(demand) in (self.with_models or ())

    def only_for(self, demands: Sequence[Demand], service: str | None = None) -> Planned:
        """The part of it that is about these of its machines."""
        return replace(_planned(demands, self.stack, self.failure), service=service)

    def require(self) -> str:
        """The stack's name."""
        if self.stack is not None:
            return self.stack
        if self.failure is None:
            raise InputError("bad-file", "The fleet's plan is damaged. Run `envbuild make`.")
        raise _ERRORS[self.failure.exit_code](self.failure.code, self.failure.message)


class _PlanFile(Model, frozen=True):
    """`fleet` is a digest of all in the fleet file that bears on the choice."""

    format: int
    fleet: str
    stacks: tuple[Planned, ...]


class Planner:
    """Asks `make` about each demand, so a fleet gets no answer that a single machine would not."""

    def __init__(
        self, out: Path, catalog: Catalog, options: MakeOptions = _OFFLINE, progress: Progress = SILENT
    ) -> None:
        path = find_fleet_file(out)
        if path is None:
            raise InputError("usage", f"Name a stack, or list your GPUs in {out / FLEET_FILE}.")
        self.fleet = load_fleet(path, catalog)
        self._out = out
        self._catalog = catalog
        self._options = options
        self._progress = progress
        self._path = out / _PLAN_FILE
        self._matrix = Matrix(catalog)
        self._digest = fleet_digest(self.fleet)
        self._origins: dict[str, tuple[Demand, frozenset[str]]] = {}
        """For each stack, the demand that `make` answered with it, and the stacks that it had to keep."""
        self._served: dict[str, list[Demand]] = defaultdict(list)
        """For each stack, all the demands that the plan gives it."""
        self._ids: dict[str, str] = {}
        self._earlier: Sequence[Planned] = ()
        self._models = FleetModels(path, catalog, options, out, progress)
        self._copies: dict[tuple[str, ...], tuple[Copy, ...]] = {}

    def plan(self) -> list[Planned]:
        self._earlier = self._last_plan()
        groups = defaultdict(list)
        for demand in self.fleet.demands:
            # Machines can share a stack if they differ at most in the engine's range.
            wanted = replace(demand.wanted, specifier="")
            groups[wanted, demand.copy, demand.platform].append(demand)
        return [planned for demands in groups.values() for planned in self._cover(demands)]

    def write(self, planned: Planned) -> Outcome:
        """Write the files of a stack that `plan` chose."""
        name = planned.require()
        outcome = self._make(*self._origins[name], write=True)
        served = self._served[name]
        outcome = for_machines(outcome, [demand.target for demand in served], self._catalog)
        return self._models.added_to(outcome, {demand: self._request(demand) for demand in served})

    def load(self, planned: Planned) -> Stack:
        """A planned stack's files: those that `make` wrote, else shipped ones that are the same."""
        name = planned.require()
        paths = (root / "lockfiles" / f"{name}.toml" for root in (self._out, *self._matrix.roots))
        stack = next((open_stack(path) for path in paths if path.is_file()), None)
        if stack is None or self._ids.get(name) not in (None, stack.record.stack_id):
            raise InputError("unknown-stack", f"{self.fleet.path} needs {name} written: run `envbuild make`.")
        return stack

    def save(self, plan: Sequence[Planned]) -> None:
        """An index that is down must not cost the fleet the plan that it has."""
        transient = any(p.failure and p.failure.exit_code == SurroundingsError.exit_code for p in plan)
        if not (transient and self._saved()):
            write_atomic(self._path, to_json(_PlanFile(PLAN_FORMAT, self._digest, tuple(plan))))

    def current(self) -> list[Planned]:
        """The recorded plan, or else a fresh one."""
        return self._saved() or self.plan()

    def _saved(self) -> list[Planned] | None:
        """The plan that `make` recorded, unless the fleet has changed since."""
        stored = load(self._path, _PlanFile, PLAN_FORMAT) if self._path.exists() else None
        return list(stored.stacks) if stored and stored.fleet == self._digest else None

    def _last_plan(self) -> Sequence[Planned]:
        """Even if the fleet has changed. A damaged plan may be replaced, but not a later envbuild's."""
        try:
            return load(self._path, _PlanFile, PLAN_FORMAT).stacks if self._path.exists() else ()
        except InputError as error:
            if error.code == "newer-format":
                raise
            return ()

    def _had(self, demand: Demand) -> frozenset[str]:
        """The stacks that the last plan gave this kind of machine, in its pool if that is known."""
        kind = [p for p in self._earlier if p.engine == demand.engine and demand.gpu.arch in p.architectures]
        of_pool = [p for p in kind if demand.pool in p.pools] or kind
        entries = [p for p in of_pool if p.has(demand)] or of_pool
        if entries and not any(p.stack for p in entries):
            # After a failure, such as a slip in the file, only the folder shows what it had.
            return frozenset(path.stem for path in stacks_in(self._out))
        return frozenset(p.stack for p in entries if p.stack)

    def _best_of(self, names: frozenset[str] | None, demand: Demand) -> Record | None:
        request = as_searched(self._request(demand), self._catalog)
        links = self._options.sources_for(request).find_links
        return next(iter(incumbents(request, self._out, names, links, self._catalog)), None)

    def _to_keep(self, demand: Demand) -> frozenset[str]:
        """The stacks whose pins the machine keeps. A new machine may join one of the others'."""
        if had := self._had(demand):
            return had
        planned = frozenset(p.stack for p in self._earlier if p.stack)
        if not planned:
            found = self._best_of(None, demand)
            return frozenset([found.name] if found else [])
        if self.fleet.file.prefer == "fewest" or self._options.upgrade:
            return planned
        return planned & {self._make(demand, frozenset()).stack.record.name}

    def _request(self, demand: Demand) -> Request:
        if demand.copy not in self._copies:
            self._copies[demand.copy] = parse_copies(demand.copy, self.fleet.path.parent, self._out)
        request = demand.wanted.request(self._catalog, demand.target, self._copies[demand.copy])
        return replace(request, models=self._models.of(demand))

    def _meets(self, demand: Demand, record: Record) -> bool:
        return demand.met_by(record) and self._models.are_served(demand, self._request(demand), record)

    def _keeps(self, before: Record | None, own: Record, shared: Record) -> bool:
        """Sharing moves no pin of a machine that had a stack, and in an upgrade moves no engine back."""
        if before is None:
            return True
        if self._options.upgrade or own.version != before.version:
            return Version(shared.version) >= min(Version(before.version), Version(own.version))
        return shared.name == before.name or shared.hashes == own.hashes

    def _make(self, demand: Demand, kept: frozenset[str], write: bool = False) -> Outcome:
        options = replace(self._options, write=write, planned=kept)
        judge = self._models.judge_of(demand, options)
        return make(self._request(demand), options, self._out, self._catalog, self._progress, judge)

    def _cover(self, demands: Sequence[Demand]) -> Iterator[Planned]:
        records: dict[str, Record] = {}
        newest: dict[Demand, str] = {}
        failed = []

        def ask(demand: Demand, kept: frozenset[str]) -> str:
            record = self._make(demand, kept).stack.record
            if self._ids.get(record.name, record.stack_id) != record.stack_id:
                raise InputError(
                    "bad-file",
                    f"Two pools of {self.fleet.path} ask for the same packages and get different stacks "
                    f"named {record.name}. Give them the same `find_links` and `copy`.",
                )
            self._origins.setdefault(record.name, (demand, kept))
            self._ids.setdefault(record.name, record.stack_id)
            return records.setdefault(record.name, record).name

        for demand in demands:
            try:
                newest[demand] = ask(demand, self._to_keep(demand))
            except EnvbuildError as error:
                failed.append(_planned([demand], failure=Failure(error.exit_code, error.code, error.message)))
        chosen = newest
        if self.fleet.file.prefer == "fewest" and len(records) > 1:
            for demand, name in newest.items():
                for older in self._older_drivers(demand, name):
                    with suppress(Refusal):
                        ask(older, frozenset())
            before = {demand: self._best_of(self._had(demand), demand) for demand in newest}

            def may_take(demand: Demand, record: Record) -> bool:
                own = records[newest[demand]]
                return self._keeps(before[demand], own, record) and self._meets(demand, record)

            chosen = _share(newest, records, may_take)
        held_back = defaultdict(list)
        for demand, name in chosen.items():
            if Version(records[name].version) < Version(records[newest[demand]].version):
                held_back[newest[demand]].append(demand)
        for name, machines in held_back.items():
            self._progress.say(
                f'Sharing holds back {_machines(machines)}. With `prefer = "newest"` they get {name}.'
            )
        for name in dict.fromkeys(chosen.values()):
            served = [demand for demand in chosen if chosen[demand] == name]
            self._served[name] += served
            yield _planned(served, stack=name)
        yield from failed

    def _older_drivers(self, demand: Demand, name: str) -> list[Demand]:
        """Below a shipped answer lie older shipped stacks, which may suit more machines and cost nothing."""
        ladders = self._matrix.ladders(demand.engine, demand.platform)
        if ladders is None or demand.wanted.specifier or demand.wanted.python is not None:
            return []
        steps = [step for step in ladders.archs.get(str(demand.gpu.arch), ()) if step.stack]
        names = [step.stack for step in steps]
        if name not in names:
            return []
        older = {s.stack: replace(demand, driver=s.min_driver) for s in steps[names.index(name) + 1 :]}
        # For a model that it does not serve as it is, `make` would search the index.
        return [
            machine
            for stack, machine in older.items()
            if stack
            and self._models.are_served(machine, self._request(machine), self._matrix.stack(stack).record)
        ]


def is_planned(stack: str, out: Path) -> bool:
    """Whether the recorded plan has this stack, even if the fleet has changed since."""
    path = out / _PLAN_FILE
    return path.exists() and any(each.stack == stack for each in load(path, _PlanFile, PLAN_FORMAT).stacks)


def _share(
    newest: dict[Demand, str], records: dict[str, Record], meets: Callable[[Demand, Record], bool]
) -> dict[Demand, str]:
    """Each demand's stack, out of the fewest that cover them all. Ties go to the newer stacks."""
    ranked = sorted(records.values(), key=lambda record: Version(record.version), reverse=True)
    covers = {
        record.name: frozenset(
            demand for demand, name in newest.items() if name == record.name or meets(demand, record)
        )
        for record in ranked
    }
    names = fewest(covers)
    return {demand: next(name for name in names if demand in covers[name]) for demand in newest}


def _machines(demands: Sequence[Demand]) -> str:
    """For a person: `H100 (580, 595), sm_120`."""
    drivers: dict[str, set[int | None]] = defaultdict(set)
    for demand in demands:
        drivers[demand.gpu.label].add(demand.driver)
    listed = {gpu: ", ".join(map(str, sorted(filter(None, branches)))) for gpu, branches in drivers.items()}
    return ", ".join(f"{gpu} ({branches})" if branches else gpu for gpu, branches in listed.items())


def _planned(demands: Sequence[Demand], stack: str | None = None, failure: Failure | None = None) -> Planned:
    return Planned(
        engine=demands[0].engine,
        archs=tuple(map(str, sorted({demand.gpu.arch for demand in demands}))),
        machines=_machines(demands),
        stack=stack,
        failure=failure,
        pools=tuple(dict.fromkeys(demand.pool for demand in demands if demand.pool)),
        with_models=tuple(sorted({demand_digest(demand) for demand in demands if demand.models})),
    )
