"""Which shipped trial stands for a Launch."""

from __future__ import annotations

import shlex

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.options import PARSER_SWITCHES, Role
from envbuild.findings import Finding
from envbuild.matrix.tried import Tried, setup_of, tried_on
from envbuild.models.kind import kind_of
from envbuild.rules.judge import waive
from envbuild.rules.models.layout import LAYOUT_ROLES
from envbuild.service.launch import Launch
from envbuild.service.plan import by_flag
from envbuild.trial.result import Trial, for_driver
from envbuild.trial.settle import Ask, stop_finding

SIZE_ROLES: tuple[Role, ...] = ("context", "memory_share", "batch")
_NOT_TRIED: tuple[Role, ...] = (
    *SIZE_ROLES,
    *LAYOUT_ROLES,
    *PARSER_SWITCHES,
    *PARSER_SWITCHES.values(),
    "trust",
)


def line_of(launch: Launch) -> str:
    """The variables and flags that decide the engine's path through its code."""
    flags = sorted(by_flag(launch.options.without(_NOT_TRIED, launch.chosen)).values())
    variables = (f"{name}={value}" for name, value in sorted(launch.env.items()))
    return shlex.join([*variables, *(word for words in flags for word in words)])


def as_trial(tried: Tried, stack: str) -> Trial:
    return Trial(
        result=tried.result,
        source="shipped",
        model=tried.started,
        stack=stack,
        card=tried.card,
        gpus=1,
        driver=tried.driver,
        detail=tried.detail,
        backends=tried.backends,
        limits=tried.limits,
        seconds=float(tried.seconds),
    )


class Shipped:
    """The trials in the catalog's folders. A stack's file is read once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._read: dict[str, list[Tried]] = {}

    def asking(self, driver: int | None) -> Ask:
        """With no `driver`, a stop that a newer driver avoids is passed over."""

        def ask(launch: Launch) -> Trial | None:
            trials = self._standing_for(launch)
            if driver is None:
                trials.sort(key=lambda trial: trial.depends_on_driver)
            return for_driver(trials, driver)

        return ask

    def driver_findings(self, launch: Launch) -> list[Finding]:
        """The stop that only a newer driver was seen to avoid."""
        trials = self._standing_for(launch)
        stop = next((each for each in trials if each.result == "failed"), None)
        start = next((each for each in trials if each.result == "started"), None)
        if not (stop and start and stop.driver < start.driver):
            return []
        found = stop_finding(stop, launch.record, "error", f"It starts with driver {start.driver}.")
        return waive([replace(found, needs_driver=start.driver)], launch.record.inputs.allow)

    def _standing_for(self, launch: Launch) -> list[Trial]:
        """The oldest driver's first. None stands for a line to which the user has added anything."""
        record, model, own = launch.record, launch.service.described, launch.service.own
        if model is None or model.adapters or model.draft or own.serve_args or own.env:
            return []
        if record.name not in self._read:
            self._read[record.name] = tried_on(record.name, self._catalog.folders)
        gpu, trials = str(launch.arch), self._read[record.name]
        if not trials or gpu not in record.archs or record.inputs.entrypoint:
            return []
        wanted = (kind_of(model), gpu, setup_of(record, gpu, self._catalog), line_of(launch))
        found = (each for each in trials if (each.kind, each.gpu, each.setup, each.line) == wanted)
        return sorted((as_trial(each, record.name) for each in found), key=lambda trial: trial.driver)
