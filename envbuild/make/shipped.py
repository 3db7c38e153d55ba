"""Answers a request from the derived matrix, with no index and no wheel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.hardware.target import Target
from envbuild.matrix.ladder import Step
from envbuild.matrix.select import Matrix, choose
from envbuild.resolve.request import Request
from envbuild.stack.context import Sealed, seal
from envbuild.stack.naming import full_name, of_wheels, usual_name
from envbuild.stack.record import Inputs
from envbuild.stack.serves import serves
from envbuild.stack.store import load_for_copying


@dataclass(frozen=True)
class Answer:
    """The candidates before the choice, the choice (None: there is none) and those after it."""

    passed_over: tuple[Step, ...]
    sealed: Sealed | None = None
    later: tuple[Step, ...] = ()
    matrix_date: str | None = None
    nearest_release: str | None = None
    """With no choice, a sound release outside the range that was asked for."""
    notes: tuple[Finding, ...] = ()
    """What the search says of this run, beside the record's findings."""


def from_matrix(request: Request, matrix: Matrix, catalog: Catalog) -> Answer | None:
    """None if only a live search can tell."""
    target, inputs = request.target, request.inputs
    ladders = matrix.ladders(request.engine.name, target.platform)
    if not (ladders and of_wheels(inputs) == Inputs() and matrix.is_current(ladders)):
        return None
    each = [
        tuple(step for step in ladders.archs.get(str(arch), ()) if request.allows(step.version))
        for arch in target.archs
    ]
    choices = [choose(steps, target.driver) for steps in each]
    if not all(each):
        return None
    if None in choices:
        plain = not request.specifier and target.python is None
        return Answer(each[choices.index(None)], matrix_date=ladders.derived) if plain else None
    leader = _leader(choices, target, matrix)
    if leader is None:
        return None
    steps, chosen = each[leader], choices[leader]
    assert chosen and chosen.stack
    # A ladder skips releases, so within a range it shows the newest sound one only at its top.
    on_top = chosen == choose(ladders.archs[str(target.archs[leader])], target.driver)
    if not (on_top or request.pinned):
        return None

    sealed = load_for_copying(matrix.stack(chosen.stack))
    record = sealed.record
    if target.python not in (None, record.python):
        return None
    if inputs != Inputs() or len(catalog.folders) > 1:
        from envbuild.resolve.runtime import restate

        usual = usual_name(request.engine, record.version, record.cuda, record.python, record.platform)
        if inputs != Inputs() and record.name != usual:
            return None
        sealed = seal(restate(replace(record, name=full_name(record.name, inputs), inputs=inputs), catalog))
    position = steps.index(chosen)
    later = steps[position + 1 :] if len(each) == 1 else ()
    return Answer(steps[:position], sealed, later, ladders.derived)


def _leader(choices: Sequence[Step | None], target: Target, matrix: Matrix) -> int | None:
    """Which GPU's own choice serves the others too. No newer stack can then serve them all."""
    names = [step.stack for step in choices if step and step.stack]
    if len(set(names)) == 1:
        return 0
    return next((n for n, name in enumerate(names) if serves(matrix.stack(name).record, target)), None)
