"""Which kinds of model are to be tried on which stacks and architectures, the most useful first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.findings import errors, min_driver
from envbuild.hardware.gpus import Gpu
from envbuild.matrix.cells import View
from envbuild.matrix.model_list import ModelList
from envbuild.matrix.query import Query
from envbuild.matrix.tried import Tried, current_trials, outcomes
from envbuild.models.knowledge import TRANSFORMERS
from envbuild.models.standin.tensors import from_dimensions
from envbuild.rehearse.configs import Example
from envbuild.rehearse.plan import check_stacks
from envbuild.rules.models.needs import missing_requirements
from envbuild.rules.models.transformers import better_transformers
from envbuild.service.cases import ModelCases
from envbuild.service.judge import judge_launch
from envbuild.service.launch import Launch
from envbuild.service.own import OwnSetup
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.simulator.choice import machine_for
from envbuild.stack.record import Record
from envbuild.trial.data import load_trial_data

_ENDLESS_MIB = 1 << 24
_TRUSTING = OwnSetup(trust_remote_code=True)
"""The only code in an example's folder is envbuild's stand-in."""


class SetUp(Struct, frozen=True):
    """`record` is the matrix's stack, and `card` a real one on which `make` accepts the model."""

    example: Example
    record: Record
    card: Gpu
    drivers: tuple[int, ...]
    """The oldest that `make` accepts, and then those to try if the driver may have caused a stop."""
    additions: tuple[str, ...]
    """What `make` asks of the packages for this model."""

    @property
    def gpu(self) -> str:
        return str(self.card.arch)

    def launch(self, record: Record, cases: ModelCases) -> Launch:
        """On one card that holds any model."""
        gpu = replace(cases.catalog.gpus.of_arch(self.card.arch), count=1, memory_mib=_ENDLESS_MIB)
        return plan_launch(Service.of(self.example.model, gpu, _TRUSTING), record, cases)

    def __str__(self) -> str:
        return f"{self.example.listed.id} with {self.record.name} on {self.gpu}"


class Planner:
    """`matrices` is the folder to which trials are written."""

    def __init__(self, catalog: Catalog, listing: ModelList, matrices: Path) -> None:
        self.cases, self.listing = ModelCases(catalog), listing
        self._catalog, self._view, self._matrices = catalog, View(catalog), matrices

    def stacks(self, query: Query, names: Sequence[str]) -> list[Record]:
        """Those that answer most of the matrix's cells come first.

        Unless it is named, a stack is left out if it answers none, or needs a CUDA toolkit on this machine.
        """
        view = self._view
        check_stacks(view, names)
        if query.platform not in (None, "x86_64"):
            raise InputError("no-cells", "The simulator runs only x86_64 stacks.")
        rows = [row for row in view.rows((), query.engine, "x86_64") if row.engine in self.listing.engines]
        cells = Counter(cell.stack for row in rows for cell in view.cells(row, view.columns()))
        every = dict.fromkeys(step.stack for row in rows for step in row.steps or () if step.stack)
        records = [view.stack(name).record for name in every if not names or name in names]
        if not names:
            records = [each for each in records if cells[each.name] and not each.runtime.toolkit_image]
        if not records:
            raise InputError("no-cells", "No stack of an engine that kinds.toml lists fits all of that.")
        engines = list(self.listing.engines)
        return sorted(records, key=lambda record: (engines.index(record.engine), -cells[record.name]))

    def cards(self, record: Record, query: Query) -> list[Gpu]:
        table = self._catalog.gpus
        asked = {gpu.arch for gpu in table.parse_all(query.gpus)}
        cards = map(table.parse, self.listing.engines[record.engine].cards)
        return [
            card for card in cards if str(card.arch) in record.archs and (not asked or card.arch in asked)
        ]

    def current(self, record: Record) -> list[Tried]:
        """They are read anew, since another process may have added some."""
        return current_trials(record, self._catalog, [self._matrices])

    def set_ups(
        self, record: Record, query: Query, examples: Sequence[Example], kinds: int | None
    ) -> list[SetUp]:
        """Card by card. Those that need other packages come last, since each such stack is installed anew."""
        most = kinds or self.listing.engines[record.engine].kinds
        found: list[SetUp] = []
        for card in self.cards(record, query):
            wanted = self._wanted(record, card, examples)
            found += list(filter(None, (self._set_up(each, record, card) for each in wanted)))[:most]
        return sorted(found, key=lambda each: each.additions)

    def outdated(self, record: Record, query: Query, examples: Sequence[Example]) -> list[Tried]:
        """The stored starts of models that have since changed their kind, or that the rules now refuse."""
        stored, found = self.current(record), list[Tried]()
        for card, example in product(self.cards(record, query), examples):
            own = [each for each in stored if (each.model, each.gpu) == (example.listed.id, str(card.arch))]
            is_accepted = bool(own and self._set_up(example, record, card))
            found += (each for each in own if not is_accepted or each.kind != example.kind)
        return found

    def _wanted(self, record: Record, card: Gpu, examples: Sequence[Example]) -> Sequence[Example]:
        """Off the architecture's own ladder, a stack is only where `make` steps back to after a stop."""
        ladders = self._view.matrix.ladders(record.engine, record.platform)
        steps = [step for step in (ladders.archs.get(str(card.arch), ()) if ladders else ()) if step.stack]
        if any(step.stack == record.name for step in steps):
            return examples
        newer = (
            step.stack for step in steps if step.stack and Version(step.version) > Version(record.version)
        )
        ends = (each for name in newer for each in outcomes(self.current(self._view.stack(name).record)))
        stopped = {each.kind for each in ends if (each.result, each.gpu) == ("failed", str(card.arch))}
        return [each for each in examples if each.kind in stopped]

    def _set_up(self, example: Example, record: Record, card: Gpu) -> SetUp | None:
        """None if `make` refuses it on one machine of such cards, or if there are no weights to give."""
        cases, model = self.cases, example.model
        launch = plan_launch(Service.of(model, card, _TRUSTING), record, cases)
        case, findings = cases.of_record(model, record), judge_launch(launch, cases).findings
        additions = (
            *sorted(missing_requirements(case, [card.arch])),
            *filter(None, [better_transformers(case)]),
        )
        grave = (each for each in errors(findings) if not each.needs_driver)
        if any(
            not additions or (each.code != "missing-extra" and each.package != TRANSFORMERS) for each in grave
        ):
            return None
        if not (makes_weights(launch, self._catalog) or from_dimensions(model)):
            return None
        any_card = replace(self._catalog.gpus.of_arch(card.arch), first_driver=None)
        machine = machine_for(record, any_card, None, self._catalog)
        if machine is None:
            return None
        oldest = max(machine.driver, min_driver(findings) or 0)
        return SetUp(example, record, card, (oldest, *self._drivers_after(oldest, card)), additions)

    def _drivers_after(self, oldest: int, card: Gpu) -> Iterator[int]:
        drivers = (column.driver for column in self._view.columns() if column.driver)
        return (driver for driver in drivers if oldest < driver <= (card.last_driver or driver))


def makes_weights(launch: Launch, catalog: Catalog) -> bool:
    switches = load_trial_data(launch.record.engine, catalog).engine.shortcuts(launch)
    return any(switch.makes_weights for switch in switches)
