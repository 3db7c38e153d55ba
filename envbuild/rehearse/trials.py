"""`rehearse --trials`. Each set-up is written as it ends, so a run may be stopped, or shared by several."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import filelock
from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.errors import EnvbuildError, InputError
from envbuild.findings import Unsound
from envbuild.hardware.target import Target
from envbuild.image.venv.run import InstallOptions
from envbuild.make.models.plan import ModelJudge
from envbuild.make.run import MakeOptions, make
from envbuild.matrix.evidence import plain_name
from envbuild.matrix.model_list import load_model_list
from envbuild.matrix.query import Query
from envbuild.matrix.tried import Tried, change_tried, outcomes, setup_of, tried_path
from envbuild.paths import cache_root
from envbuild.progress import SILENT, Progress
from envbuild.rehearse.configs import Unread, read_examples
from envbuild.rehearse.economy import Economy
from envbuild.rehearse.setups import Planner, SetUp
from envbuild.resolve.request import Request
from envbuild.resolve.supply import Sources
from envbuild.service.launch import Launch
from envbuild.service.own import OwnSetup
from envbuild.stack.record import Record
from envbuild.trial.result import Trial, digest
from envbuild.trial.run import TIME_LIMIT, Trials
from envbuild.trial.settle import settle
from envbuild.trial.shipped import as_trial, line_of
from envbuild.trial.standby import Standby

AGAIN = ("started", "failed", "inconclusive")
_SCRATCH_PATH = re.compile(r"(?:/[^\s/'\"`]+)*/(?:site-packages|envbuild-(?:trial|cut|configs)-\w+)/")


class TrialOptions(Struct, frozen=True):
    """What is left out does not narrow the work. `again` names the results that are not to count."""

    query: Query = Query()
    stacks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    configs: Path | None = None
    kinds: int | None = None
    limit: int | None = None
    again: tuple[str, ...] = ()
    only_list: bool = False
    timeout: float | None = None
    sources: Sources = Sources()

    def __post_init__(self) -> None:
        if unknown := [word for word in self.again if word not in AGAIN]:
            raise InputError(
                "usage", f"For trials, --again takes {', '.join(AGAIN)}, and not {unknown[0]!r}."
            )
        for flag, value in (("--kinds", self.kinds), ("--limit", self.limit), ("--timeout", self.timeout)):
            if value is not None and not value > 0:
                raise InputError("usage", f"{flag} takes a number above 0.")


class Pending(Struct, frozen=True):
    stack: str
    gpu: str
    model: str


class Standing(Struct, frozen=True):
    """Every start that is stored for a stack, from this run or an earlier one."""

    stack: str
    trials: tuple[Tried, ...]

    @property
    def ends(self) -> list[Tried]:
        return outcomes(self.trials)


class RehearsedTrials(Struct, frozen=True):
    stacks: tuple[Standing, ...]
    pending: tuple[Pending, ...]
    unread: tuple[Unread, ...]
    """The listed models whose config is neither in the folder nor to be had from the hub."""


class _NotStored(Exception):
    """A set-up needs a start that no file has."""


def rehearse_trials(
    options: TrialOptions, out: Path, catalog: Catalog, progress: Progress = SILENT
) -> RehearsedTrials:
    """A fault of this machine ends the work on one stack. At the end it raises the first."""
    listing = load_model_list(catalog)
    planner = Planner(catalog, listing, out / "matrices")
    records = planner.stacks(options.query, options.stacks)
    pending: list[Pending] = []
    with (
        tempfile.TemporaryDirectory(prefix="envbuild-configs-") as scratch,
        tempfile.TemporaryDirectory(prefix="envbuild-standby-") as shared,
        closing(Standby(Path(shared))) as standby,
    ):
        examples, unread = read_examples(listing, options.models, options.configs, Path(scratch))
        runner = _Runner(planner, options, out / "matrices", standby, progress)
        for record in records:
            if not options.only_list and (void := planner.outdated(record, options.query, examples)):
                change_tried(tried_path(out / "matrices", record.name), dropped=void)
            left = runner.work(record, planner.set_ups(record, options.query, examples, options.kinds))
            pending += (Pending(record.name, each.gpu, each.example.listed.id) for each in left)
    standing = []
    for record in records:
        gpus = {str(card.arch) for card in planner.cards(record, options.query)}
        standing.append(Standing(record.name, tuple(t for t in planner.current(record) if t.gpu in gpus)))
    if runner.faults:
        runner.faults[0].partial = {"trials": standing, "pending": pending, "unread": unread}
        raise runner.faults[0]
    return RehearsedTrials(tuple(standing), tuple(pending), tuple(unread))


class _Runner:
    def __init__(
        self, planner: Planner, options: TrialOptions, matrices: Path, standby: Standby, progress: Progress
    ) -> None:
        self._planner, self._options, self._matrices, self._progress = planner, options, matrices, progress
        self._cases, self._catalog = planner.cases, planner.cases.catalog
        installing, limit = InstallOptions(sources=options.sources), options.timeout or TIME_LIMIT
        trials = Trials(self._catalog, installing, SILENT, time_limit=limit, standby=standby)
        self._economy = Economy(trials, planner.listing)
        self._amended: dict[tuple[str, tuple[str, ...]], Record] = {}
        self._done = 0
        self.faults: list[EnvbuildError] = []

    def work(self, record: Record, set_ups: Sequence[SetUp]) -> list[SetUp]:
        """Returns those that are still pending."""
        stored, options = self._planner.current(record), self._options
        void = [each for each in outcomes(stored) if each.result in options.again]
        pending = [each for each in set_ups if self._is_pending(each, _without(void, stored))]
        if options.only_list:
            return pending
        finished = []
        for number, set_up in enumerate(pending, 1):
            if self._done == options.limit:
                break
            # A set-up that another process has taken is left to it.
            try:
                with suppress(filelock.Timeout), self._claim(set_up):
                    stored = _without(void, self._planner.current(record))
                    if self._is_pending(set_up, stored):
                        self._try(set_up, stored, f"[{number}/{len(pending)}] {set_up}")
                    finished.append(set_up)
            except EnvbuildError as error:
                self._progress.say(f"{set_up}: not judged. {error.message}")
                self.faults.append(error)
                if not (set_up.additions or error.code == "bad-model"):
                    break
        return [each for each in pending if each not in finished]

    def _claim(self, set_up: SetUp) -> filelock.BaseFileLock:
        name = digest(self._matrices.resolve(), set_up.record.name, set_up.gpu, set_up.example.kind)
        (folder := cache_root() / "trials").mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(folder / f"{name}.lock", timeout=0)

    def _is_pending(self, set_up: SetUp, stored: Sequence[Tried]) -> bool:
        try:
            self._starts(set_up, set_up.record, stored, may_run=False)
        except _NotStored:
            return True
        return False

    def _try(self, set_up: SetUp, stored: Sequence[Tried], title: str) -> None:
        self._progress.say(title)
        try:
            record = self._with_additions(set_up)
        except Unsound as refusal:
            self._progress.say(f"  skipped, since make refuses it: {refusal.message}")
            return
        starts = self._starts(set_up, record, stored, may_run=True)
        change_tried(tried_path(self._matrices, set_up.record.name), starts)
        self._done += 1

    def _starts(self, set_up: SetUp, record: Record, stored: Sequence[Tried], may_run: bool) -> list[Tried]:
        """Those through which `make --try` would go, and again on a newer driver if that may help."""
        own = [each for each in stored if (each.kind, each.gpu) == (set_up.example.kind, set_up.gpu)]
        launch, starts = set_up.launch(record, self._cases), list[Tried]()

        def ask(launch: Launch, driver: int) -> Trial:
            step = sum(each.driver == driver for each in starts)
            found = (each for each in own if (each.line, each.driver) == (line_of(launch), driver))
            tried = next(found, None)
            if tried is None and not may_run:
                raise _NotStored
            starts.append(tried or self._run(set_up, launch, driver, step, stored))
            return as_trial(starts[-1], record.name)

        for driver in set_up.drivers:
            settle(launch, partial(ask, driver=driver), self._cases)
            if not any(as_trial(t, record.name).depends_on_driver for t in starts if _failed_on(t, driver)):
                break
        return starts

    def _run(self, set_up: SetUp, launch: Launch, driver: int, step: int, stored: Sequence[Tried]) -> Tried:
        example = set_up.example
        confirmed = {each.detail for each in stored if (each.kind, each.result) == (example.kind, "failed")}
        trial = self._economy.run(launch, example, driver, lambda stop: _portable(stop) in confirmed)
        log = f" Log: {cache_root() / 'trials' / trial.basis}.log" if trial.basis else ""
        said = f": {trial.detail}{log}" if trial.detail else ""
        self._progress.say(f"  {trial.result} in {trial.seconds:.0f} s{said}")
        base = setup_of(set_up.record, set_up.gpu, self._catalog)
        setup = setup_of(launch.record, set_up.gpu, self._catalog)
        return Tried(
            kind=example.kind,
            gpu=set_up.gpu,
            driver=driver,
            step=step,
            line=line_of(launch),
            result=trial.result,
            model=example.listed.id,
            made_from=example.listed.made_from,
            card=trial.card,
            detail=trial.detail and _portable(trial.detail),
            backends=trial.backends,
            limits=tuple(map(_portable, trial.limits)),
            seconds=round(trial.seconds),
            date=datetime.now(timezone.utc).date(),
            setup=setup,
            base=None if base == setup else base,
        )

    def _with_additions(self, set_up: SetUp) -> Record:
        """The stack that `make` resolves for the model, before it has looked at any trial."""
        base, key = set_up.record, (set_up.record.name, set_up.additions)
        if set_up.additions and key not in self._amended:
            target = Target(gpus=(set_up.card,), driver=set_up.drivers[0], platform=base.platform)
            request = Request(
                self._catalog.engine(base.engine), target, f"=={base.version}", models=(set_up.example.model,)
            )
            options = MakeOptions(self._options.sources, write=False, own=OwnSetup(trust_remote_code=True))
            with tempfile.TemporaryDirectory() as empty:
                judge = ModelJudge(self._catalog, options, Path(empty), takes_shipped=False)
                record = make(request, options, Path(empty), self._catalog, SILENT, judge).stack.record
            if plain_name(record.name) != plain_name(base.name):
                raise Unsound(f"For this model it takes {record.name}.", ())
            self._amended[key] = record
        return self._amended.get(key, base)


def _failed_on(tried: Tried, driver: int) -> bool:
    return (tried.result, tried.driver) == ("failed", driver)


def _without(void: Sequence[Tried], trials: Sequence[Tried]) -> list[Tried]:
    return [each for each in trials if each not in void]


def _portable(text: str) -> str:
    """Without the paths of this machine."""
    return _SCRATCH_PATH.sub("", text).replace(str(cache_root()), "CACHE")
