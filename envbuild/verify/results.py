"""From the program's events to checks, levels and a report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime, timezone

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.models.standin.folder import Dummy
from envbuild.probe.events import (
    Checked,
    Ended,
    Event,
    Finished,
    FoundGpu,
    Listed,
    ServerRan,
    SimulatorRan,
    Started,
)
from envbuild.probe.listening import parse_event
from envbuild.redact import redact
from envbuild.simulator.machine import Machine
from envbuild.stack.record import Record
from envbuild.stack.report import REPORT_FORMAT, Check, Level, Rehearsal, Report, Serving, redact_report
from envbuild.verify.checks import check_of, host_check, server_checks, tail
from envbuild.verify.rehearsal import judge


class Results:
    """What one verification has found so far."""

    def __init__(self, archs: Sequence[str], catalog: Catalog) -> None:
        self._catalog = catalog
        self._real_gpus: dict[str | None, FoundGpu] = {}
        self.levels: dict[str, Level] = dict.fromkeys(archs, "inspected")
        self.checks: list[Check] = []
        self.servings: list[Serving] = []
        self.rehearsals: list[Rehearsal] = []
        self.inventory: dict[str, str] = {}

    def rehearsing(
        self, machine: Machine, record: Record, dummy: Dummy | None = None
    ) -> Callable[[Event], None]:
        """`add` for a run on the simulator, whose checks are judged once its trace has come."""
        asked: list[Check] = []

        def add(event: Event) -> None:
            if isinstance(event, Checked) and event.source == "simulator":
                asked.append(check_of(event, self._catalog))
            elif isinstance(event, SimulatorRan):
                judged = judge(event, asked, machine, record, self._catalog, dummy)
                self.checks += judged.checks
                self.rehearsals.append(judged.rehearsal)
            else:
                self.add(event)

        return add

    def add(self, event: Event) -> None:
        if isinstance(event, Checked):
            self.checks.append(check_of(event, self._catalog))
        elif isinstance(event, Listed):
            self.inventory = event.packages
        elif isinstance(event, FoundGpu):
            self._real_gpus[event.gpu] = event
        elif isinstance(event, ServerRan):
            self.checks += server_checks(event, self._catalog)
            card = self._real_gpus.get(event.gpu)
            name, driver = (card.gpu_name, card.driver) if card else (None, None)
            self.servings.append(
                Serving(event.gpu, name, driver, event.startup_seconds, event.tokens_per_second)
            )
        elif isinstance(event, Finished):
            for arch in event.gpus:
                if self._has_reached(event.level, arch):
                    self.levels[arch] = event.level

    def _has_reached(self, level: Level, arch: str) -> bool:
        """No check may have failed or been skipped, and a level above `loaded` needs its own evidence too."""
        if any(check.status != "passed" and check.gpu in (None, arch) for check in self.checks):
            return False
        if level == "loaded":
            return True
        if self.levels.get(arch) != "loaded":
            return False
        if level == "rehearsed":
            return any(rehearsal.gpu == arch for rehearsal in self.rehearsals)
        return arch == "cpu" or arch in self._real_gpus

    def report(self, record: Record, image_id: str) -> Report:
        """The part of a report that the events decide."""
        cards = list(self._real_gpus.values())
        return Report(
            format=REPORT_FORMAT,
            stack=record.name,
            stack_id=record.stack_id,
            image_id=image_id,
            created=now(),
            levels=dict(self.levels),
            checks=tuple(self.checks),
            gpu_name=", ".join(card.gpu_name for card in cards) or None,
            driver=cards[0].driver if cards else None,
            servings=tuple(self.servings),
            rehearsals=tuple(self.rehearsals),
            inventory=self.inventory,
        )


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def report_from(
    output: str,
    record: Record,
    catalog: Catalog,
    *,
    image_id: str | None = None,
    base_image: str | None = None,
    stand_in_base: bool = False,
    unpinned: Sequence[str] = (),
    simulated: Machine | None = None,
) -> Report:
    """The report for a run of `plan_for` elsewhere, from its whole log."""
    lines = [(line, parse_event(line)) for line in output.splitlines()]
    events = [event for _, event in lines if event]
    starts = [(index, event) for index, event in enumerate(events) if isinstance(event, Started)]
    if not starts:
        ending = tail(redact(output[-10_000:])[-400:])
        raise InputError("bad-file", f"This log has no output of envbuild's checks. It ends: {ending}")
    first, start = starts[-1]  # A restarted pod's log holds earlier attempts too.
    subject = start.subject
    if subject["stack_id"] != record.stack_id:
        raise InputError(
            "bad-file",
            f"This log is of {subject['stack']} ({subject['stack_id'][:12]}), "
            f"not of {record.name} ({record.stack_id[:12]}).",
        )
    ran_on = image_id or subject["image_id"]
    if ran_on is None or subject["image_id"] not in (None, ran_on):
        raise InputError("bad-file", f"This log is of the image {subject['image_id']}, not of {image_id}.")
    results = Results(start.gpus, catalog)
    add = results.rehearsing(simulated, record) if simulated else results.add
    for event in events[first:]:
        add(event)
    if not isinstance(events[-1], Ended):
        stray = "\n".join(line for line, event in lines if not event)
        results.checks.append(
            host_check("finished", "failed", "the log ends before the checks did", log=stray)
        )
    report = replace(
        results.report(record, ran_on),
        base_image=base_image,
        stand_in_base=stand_in_base,
        unpinned=tuple(unpinned),
        model=subject["model"],
        own_setup=tuple(subject["own_setup"]),
    )
    return redact_report(report)
