"""`make`: from the matrix where it has the answer, from the index where it has not."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding, on_driver
from envbuild.hardware.target import Target
from envbuild.make.advice import check_driver_range, refusal, variant_hint
from envbuild.make.choice import choose
from envbuild.make.compat import as_searched, compat_hint
from envbuild.make.failures import known_failures
from envbuild.make.kernel_warning import with_affected_models
from envbuild.make.limits import not_judged
from envbuild.make.options import MakeOptions
from envbuild.make.outcome import Outcome
from envbuild.make.shipped import Answer
from envbuild.make.stock import Stock
from envbuild.matrix.evidence import Ledger
from envbuild.matrix.select import Matrix
from envbuild.progress import SILENT, Progress
from envbuild.resolve.request import Request
from envbuild.resolve.supply import Sources
from envbuild.rules.driver import hardware_findings
from envbuild.stack.record import Record, Stack
from envbuild.stack.serves import findings_on, lowest_driver
from envbuild.stack.store import write_stack

if TYPE_CHECKING:
    from envbuild.make.models.plan import ModelJudge

__all__ = ["MakeOptions", "for_machines", "make"]


def make(
    request: Request,
    options: MakeOptions,
    out: Path,
    catalog: Catalog,
    progress: Progress = SILENT,
    judge: ModelJudge | None = None,
    matrix: Matrix | None = None,
) -> Outcome:
    """Choose the newest sound stack and write its files under `out`. Raises NoSoundStack if none fits.

    A fleet brings its own `judge` of the request's models. Many requests may share a `matrix`.
    """
    check_driver_range(request, catalog)
    matrix = matrix or Matrix(catalog)
    searched = as_searched(request, catalog)
    # The rules for models are imported only for the answers that use them.
    if request.models and judge is None:
        from envbuild.make.models.plan import ModelJudge

        judge = ModelJudge(catalog, replace(options, sources=options.sources_for(request)), out, progress)
    answer = choose(searched, Stock(options, out, matrix, catalog, progress), judge)
    if answer.sealed is None:
        raise refusal(request, answer.passed_over, answer.nearest_release, matrix, catalog)
    request.supply.check_hashes(answer.sealed.record.wheels)
    if options.write:
        stack = write_stack(answer.sealed, out, options.force)
    else:
        stack = Stack(answer.sealed.record, out)
    outcome = _outcome(stack, request, answer, options.sources_for(request), catalog)
    return judge.added_to(outcome, searched) if judge else outcome


def for_machines(outcome: Outcome, targets: Sequence[Target], catalog: Catalog) -> Outcome:
    """One machine's outcome, restated for all the machines that share its stack."""
    record = outcome.stack.record
    drivers = {target.driver for target in targets}
    gpus = tuple(dict.fromkeys(gpu for target in targets for gpu in target.gpus))
    together = replace(outcome.target, gpus=gpus, driver=drivers.pop() if len(drivers) == 1 else None)
    # What only a search can tell, such as why a package is held back, is not in the record.
    of_the_first = _findings(record, outcome.target, catalog)
    of_the_search = [finding for finding in outcome.findings if finding not in of_the_first]
    of_each = [finding for target in targets for finding in _findings(record, target, catalog)]
    same_archs = together.archs == outcome.target.archs
    return replace(
        outcome,
        target=together,
        min_driver=lowest_driver(record, together),
        findings=tuple(on_driver([*of_each, *of_the_search], None)),
        for_older_drivers=outcome.for_older_drivers if same_archs else (),
        evidence=tuple(Ledger(catalog).on(record, together.archs)),
    )


def _findings(record: Record, target: Target, catalog: Catalog) -> list[Finding]:
    # The record speaks of whole architectures; a card by name may need a later driver.
    cards = [finding for gpu in target.gpus if gpu.name for finding in hardware_findings(gpu, catalog)]
    stated = [*known_failures(record, target, catalog), *findings_on(record, target), *cards]
    found = on_driver(stated, target.driver or lowest_driver(record, target))
    return with_affected_models(found, record, target, catalog)


def _outcome(stack: Stack, request: Request, answer: Answer, sources: Sources, catalog: Catalog) -> Outcome:
    target = request.target
    return Outcome(
        stack=stack,
        target=target,
        min_driver=lowest_driver(stack.record, target),
        findings=tuple(on_driver([*_findings(stack.record, target, catalog), *answer.notes], None)),
        passed_over=answer.passed_over,
        for_older_drivers=tuple(step for step in answer.later if step.stack and not target.driver),
        matrix_date=answer.matrix_date,
        variant_hint=variant_hint(request, answer.passed_over, catalog),
        compat_hint=compat_hint(request, answer.passed_over, stack.record.version, catalog),
        not_judged=tuple(not_judged(request, stack.record, catalog)),
        sources=sources,
        evidence=tuple(Ledger(catalog).on(stack.record, target.archs)),
    )
