"""A fleet's models. They are read once, and only if a plan has to be made."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from envbuild.catalog.catalog import Catalog
from envbuild.fleet.file import Demand
from envbuild.make.compat import as_searched
from envbuild.make.models.plan import ModelJudge
from envbuild.make.outcome import Outcome
from envbuild.make.run import MakeOptions
from envbuild.models.description import ModelDescription
from envbuild.models.load import load_model
from envbuild.models.ref import ModelRef
from envbuild.progress import Progress
from envbuild.resolve.listing import at
from envbuild.resolve.request import Request
from envbuild.stack.record import Record


class FleetModels:
    def __init__(
        self, fleet_file: Path, catalog: Catalog, options: MakeOptions, out: Path, progress: Progress
    ) -> None:
        self._fleet_file, self._catalog, self._options = fleet_file, catalog, options
        self._out, self._progress = out, progress
        self._read: dict[str, ModelDescription] = {}

    @cached_property
    def _judge(self) -> ModelJudge:
        return ModelJudge(self._catalog, self._options, self._out, self._progress)

    def of(self, demand: Demand) -> tuple[ModelDescription, ...]:
        for name in (name for name in demand.models if name not in self._read):
            with at(f"{self._fleet_file}: `models`"):
                model = ModelRef.parse(name, self._fleet_file.parent)
                self._read[name] = load_model(model, self._options.offline)
        return tuple(dict.fromkeys(self._read[name] for name in demand.models))

    def are_served(self, request: Request, record: Record) -> bool:
        """Whether a stack that was made for another machine serves this one's models too."""
        return self._judge.suits(request.models, record, as_searched(request, self._catalog).target)

    def added_to(self, outcome: Outcome, requests: Sequence[Request]) -> Outcome:
        if not any(request.models for request in requests):
            return outcome
        return self._judge.with_models(outcome, [as_searched(request, self._catalog) for request in requests])
