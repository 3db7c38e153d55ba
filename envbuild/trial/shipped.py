"""Which shipped trial stands for a Launch."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from functools import partial

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.options import PARSER_SWITCHES, Role
from envbuild.matrix.tried import Tried, setup_of, tried_on
from envbuild.models.kind import kind_of
from envbuild.rules.models.layout import LAYOUT_ROLES
from envbuild.service.launch import Launch
from envbuild.service.plan import by_flag
from envbuild.trial.result import Trial, for_driver
from envbuild.trial.settle import Ask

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


def _among(trials: Iterable[Tried], launch: Launch, driver: int | None) -> Trial | None:
    """`trials` are of the Launch's stack, architecture and kind of model.

    With no `driver`, a stop that a newer driver avoids is not held against the model.
    """
    line = line_of(launch)
    found = [as_trial(each, launch.record.name) for each in trials if each.line == line]
    found.sort(key=lambda trial: (driver is None and trial.depends_on_driver, trial.driver))
    return for_driver(found, driver)


class Shipped:
    """The trials in the catalog's folders. A stack's file is read once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._read: dict[str, list[Tried]] = {}

    def asking(self, driver: int | None) -> Ask:
        return partial(self.trial, driver=driver)

    def trial(self, launch: Launch, driver: int | None) -> Trial | None:
        """None stands for a line to which the user has added anything that the engine would see."""
        record, model, own = launch.record, launch.service.described, launch.service.own
        if model is None or model.adapters or model.draft or own.serve_args or own.env:
            return None
        if record.name not in self._read:
            self._read[record.name] = tried_on(record.name, self._catalog.folders)
        gpu, trials = str(launch.arch), self._read[record.name]
        if not trials or gpu not in record.archs or record.inputs.entrypoint:
            return None
        wanted = (kind_of(model), gpu, setup_of(record, gpu, self._catalog))
        return _among(
            (each for each in trials if (each.kind, each.gpu, each.setup) == wanted), launch, driver
        )
