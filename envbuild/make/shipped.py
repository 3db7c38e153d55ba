"""Answers a request from the derived matrix, with no index and no wheel."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.hardware.target import Target
from envbuild.matrix.ladder import Ladders, Step
from envbuild.matrix.select import Matrix, choose
from envbuild.resolve.request import Request
from envbuild.stack.context import Sealed, seal
from envbuild.stack.naming import full_name, of_wheels, usual_name
from envbuild.stack.record import Inputs
from envbuild.stack.serves import serves
from envbuild.stack.store import load_for_copying


class Answer(Struct, frozen=True):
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
    target, ladders = request.target, _ladders(request, matrix)
    if ladders is None:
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

    sealed = _for_request(chosen.stack, request, matrix, catalog)
    if sealed is None:
        return None
    position = steps.index(chosen)
    later = steps[position + 1 :] if len(each) == 1 else ()
    return Answer(steps[:position], sealed, later, ladders.derived)


def shipped_release(version: str, request: Request, matrix: Matrix, catalog: Catalog) -> Answer | None:
    """A shipped stack may serve the target although it is on another GPU's ladder."""
    target, ladders = request.target, _ladders(request, matrix)
    if ladders is None:
        return None
    steps = {arch: [s for s in ladder if s.version == version] for arch, ladder in ladders.archs.items()}
    for arch in map(str, target.archs):
        if steps.get(arch) and all(_rules_out(step, target.driver) for step in steps[arch]):
            return Answer(tuple(steps[arch]))
    own_first = (step for arch in (*map(str, target.archs), *steps) for step in steps.get(arch, ()))
    for name in dict.fromkeys(step.stack for step in own_first if step.stack):
        sealed = _for_request(name, request, matrix, catalog)
        if sealed and serves(sealed.record, target):
            return Answer((), sealed, matrix_date=ladders.derived)
    return None


def _rules_out(step: Step, driver: int | None) -> bool:
    if step.min_driver is None:
        return step.stack is None
    return driver is not None and driver < step.min_driver


def _ladders(request: Request, matrix: Matrix) -> Ladders | None:
    """None unless they are about the request's wheels, and derived from today's data."""
    ladders = matrix.ladders(request.engine.name, request.target.platform)
    return (
        ladders if ladders and of_wheels(request.inputs) == Inputs() and matrix.is_current(ladders) else None
    )


def _for_request(name: str, request: Request, matrix: Matrix, catalog: Catalog) -> Sealed | None:
    """A shipped stack with the request's options. None if it has another Python, or a name of its own."""
    sealed, inputs = load_for_copying(matrix.stack(name)), request.inputs
    record = sealed.record
    if request.target.python not in (None, record.python):
        return None
    if inputs == Inputs() and len(catalog.folders) == 1:
        return sealed
    from envbuild.resolve.runtime import restate

    usual = usual_name(request.engine, record.version, record.cuda, record.python, record.platform)
    if inputs != Inputs() and record.name != usual:
        return None
    return seal(restate(replace(record, name=full_name(record.name, inputs), inputs=inputs), catalog))


def _leader(choices: Sequence[Step | None], target: Target, matrix: Matrix) -> int | None:
    """Which GPU's own choice serves the others too. No newer stack can then serve them all."""
    names = [step.stack for step in choices if step and step.stack]
    if len(set(names)) == 1:
        return 0
    return next((n for n, name in enumerate(names) if serves(matrix.stack(name).record, target)), None)
