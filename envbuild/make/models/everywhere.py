"""One model on each card and driver: what `make` answers there with no network."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.hardware.gpus import Gpu
from envbuild.hardware.target import Target, choose_platform
from envbuild.make.models.plan import ModelJudge
from envbuild.make.outcome import Outcome
from envbuild.make.run import MakeOptions, make
from envbuild.matrix.cells import Cell, Column, View
from envbuild.matrix.query import Query
from envbuild.models.description import ModelDescription
from envbuild.resolve.request import RawRequest, Request
from envbuild.trial.result import Trial

_OPTIONS = MakeOptions(offline=True, write=False)
_NEEDS_THE_INDEX = "The best stack for this model is not a shipped one. `envbuild make` resolves it live."


class ModelCell(Cell, frozen=True, kw_only=True):
    """With no `trial`, the rules alone accept the model there."""

    card: str
    memory_mib: int | None
    gpus_needed: int | None = None
    gpus_used: int | None = None
    max_context: int | None = None
    trial: Trial | None = None


def model_cells(model: ModelDescription, query: Query, view: View, out: Path) -> Iterator[ModelCell]:
    """By default for `make`'s own engine, and for each card that the simulator knows."""
    catalog = view.catalog
    columns = view.columns(catalog.cuda.parse_driver(query.driver, query.cuda))
    judge = ModelJudge(catalog, _OPTIONS, out)
    for card in _cards(query, view):
        request = RawRequest((card.spelled,), engine=query.engine, platform=query.platform).parse(catalog)
        target = replace(request.target, gpus=(card,))
        for column in [Column(None, None)] if card.arch.is_cpu else columns:
            asked = replace(request, target=replace(target, driver=column.driver), models=(model,))
            yield _cell(asked, column, judge, view, out)


def _cards(query: Query, view: View) -> Sequence[Gpu]:
    catalog = view.catalog
    if query.gpus:
        return catalog.gpus.parse_all(query.gpus)
    if query.engine and catalog.engine(query.engine).device == "cpu":
        return catalog.gpus.parse_all(["cpu"])
    derived = {(row.gpu.arch, row.platform) for row in view.rows((), query.engine, query.platform)}
    cards = catalog.gpus.parse_all(f"{card.name} {card.memory_mib}MiB" for card in catalog.cards.known)
    if found := [card for card in cards if (card.arch, choose_platform([card], None)) in derived]:
        return found
    raise InputError("no-cells", "The matrix has no such row. `envbuild make` resolves any request live.")


def _cell(request: Request, column: Column, judge: ModelJudge, view: View, out: Path) -> ModelCell:
    target, card = request.target, request.target.gpus[0]
    empty = ModelCell(
        gpu=str(card.arch),
        card=card.label,
        memory_mib=card.memory_mib,
        engine=request.engine.name,
        cuda=column.cuda,
        driver=str(column.driver) if column.driver else None,
        platform=target.platform,
        reason="",
    )
    if column.driver and card.last_driver and column.driver > card.last_driver:
        why = f"Driver {card.last_driver} is the last branch that supports {card.arch}."
        return replace(empty, code="driver-too-new", reason=why)
    live = replace(empty, code="not-derived", reason=_NEEDS_THE_INDEX, command=_command(request, view))
    try:
        outcome = make(request, _OPTIONS, out, view.catalog, judge=judge, matrix=view.matrix)
    except Refusal as refusal:
        return replace(empty, code=refusal.code, reason=refusal.message)
    except SurroundingsError as error:
        if error.code != "offline":
            raise
        return live
    return live if outcome.passed_over_offline else _served(empty, outcome, live.command)


def _served(cell: ModelCell, outcome: Outcome, command: str | None) -> ModelCell:
    record, plan = outcome.stack.record, outcome.models[0]
    trial = plan.trial
    return replace(
        cell,
        python=record.python,
        stack=record.name,
        stack_id=record.stack_id,
        version=record.version,
        min_driver=str(outcome.min_driver) if outcome.min_driver else None,
        level=outcome.level,
        evidence=next(iter(outcome.evidence), None),
        gpus_needed=plan.gpus_needed,
        gpus_used=plan.gpus_used,
        max_context=plan.max_context,
        trial=trial,
        reason=f"Trial: {trial.describe()}." if trial else "It was not tried. `make --try` tries it.",
        command=command,
    )


def _command(request: Request, view: View) -> str:
    target: Target = request.target
    card = target.gpus[0]
    is_plain = card.memory_mib == view.catalog.gpus.parse(card.label).memory_mib and not card.count
    words = ["envbuild", "make", "--gpu", card.label if is_plain else card.spelled]
    words += ["--engine", request.engine.name, *(["--driver", str(target.driver)] if target.driver else [])]
    if target.platform != choose_platform([card], None):
        words += ["--platform", target.platform]
    return shlex.join([*words, "--model", str(request.models[0].ref)])
