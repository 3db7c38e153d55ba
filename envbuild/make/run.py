"""`make`: from the matrix where it has the answer, from the index where it has not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.findings import Finding, errors, on_driver
from envbuild.hardware.target import Target
from envbuild.make.advice import check_driver_range, refusal, variant_hint
from envbuild.make.compat import as_searched, compat_hint
from envbuild.make.failures import known_failures
from envbuild.make.kernel_warning import with_affected_models
from envbuild.make.limits import not_judged
from envbuild.make.outcome import Outcome
from envbuild.make.shipped import Answer, from_matrix
from envbuild.matrix.evidence import Ledger
from envbuild.matrix.select import Matrix
from envbuild.progress import SILENT, Progress
from envbuild.resolve.request import Request
from envbuild.resolve.supply import Sources
from envbuild.rules.driver import hardware_findings
from envbuild.service.own import OwnSetup
from envbuild.stack.context import Sealed, seal
from envbuild.stack.record import Record, Stack
from envbuild.stack.serves import findings_on, lowest_driver, serves
from envbuild.stack.store import read_stack, write_stack

if TYPE_CHECKING:
    from envbuild.resolve.tools import SearchTools


@dataclass(frozen=True)
class MakeOptions:
    """How to answer a request, whatever it asks for. Without `write`, no file is touched."""

    index_url: str | None = None
    find_links: tuple[str, ...] = ()
    offline: bool = False
    upgrade: bool = False
    resolver: str = "uv"
    force: bool = False
    write: bool = True
    own: OwnSetup = field(default_factory=OwnSetup)
    """What the user adds to the servers of the request's models."""

    def sources_for(self, request: Request) -> Sources:
        """As with pip, a flag outranks a file."""
        return Sources(self.index_url, find_links=self.find_links) + request.supply.sources


def make(
    request: Request, options: MakeOptions, out: Path, catalog: Catalog, progress: Progress = SILENT
) -> Outcome:
    """Choose the newest sound stack and write its files under `out`. Raises NoSoundStack if none fits."""
    check_driver_range(request, catalog)
    matrix = Matrix(catalog)
    searched = as_searched(request, catalog)
    shipped = partial(_shipped_answer, options=options, out=out, matrix=matrix, catalog=catalog)
    tools = partial(_search_tools, request, options, [out, *matrix.roots], catalog, progress)
    judge = None
    # The rules for models, the index client and the resolver are imported only for the answers that use them.
    if request.models:
        from envbuild.make.models.plan import ModelJudge
        from envbuild.make.models.search import ModelSearch

        judge = ModelJudge(catalog, options.own)
        answer = ModelSearch(searched, judge, matrix, shipped, tools).answer()
    elif found := shipped(searched):
        answer = found
    else:
        from envbuild.make.live import from_index
        from envbuild.resolve.search import Search

        answer = from_index(Search(searched, tools()), searched)
    if answer.sealed is None:
        raise refusal(request, answer.passed_over, answer.nearest_release, matrix, catalog)
    request.supply.check_hashes(answer.sealed.record.wheels)
    if options.write:
        stack = write_stack(answer.sealed, out, options.force)
    else:
        stack = Stack(answer.sealed.record, out)
    outcome = _outcome(stack, request, answer, options.sources_for(request), catalog)
    return judge.with_models(outcome, [searched]) if judge else outcome


def _search_tools(
    request: Request, options: MakeOptions, keep_from: Sequence[Path], catalog: Catalog, progress: Progress
) -> SearchTools:
    from envbuild.index.settings import load_settings
    from envbuild.resolve.tools import SearchTools

    sources = options.sources_for(request)
    settings = load_settings(
        sources.index_url, sources.find_links, options.offline, extra_index_urls=sources.extra_index_urls
    )
    settings = replace(settings, no_index=settings.no_index or request.supply.no_index)
    return SearchTools(catalog, settings, progress, keep_from, options.resolver, options.upgrade)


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


def _shipped_answer(
    request: Request, options: MakeOptions, out: Path, matrix: Matrix, catalog: Catalog
) -> Answer | None:
    """The matrix's answer, with the pins that `out` already has. None if the index must be asked."""
    other_wheels = options.sources_for(request) != Sources() or request.supply.no_index
    if options.upgrade or options.resolver != "uv" or other_wheels:
        return None
    answer = from_matrix(request, matrix, catalog)
    if answer is None or answer.sealed is None:
        return answer
    sealed = _keeping_pins(answer.sealed, request, out, catalog, options.force)
    return replace(answer, sealed=sealed) if sealed else None


def _keeping_pins(
    shipped: Sealed, request: Request, out: Path, catalog: Catalog, force: bool
) -> Sealed | None:
    """The shipped stack, unless `out` has other pins under its name. None if those need resolving."""
    path = Stack(shipped.record, out).record_file
    try:
        own = read_stack(path).record if path.is_file() else None
    except InputError:
        if not force:
            raise
        own = None
    if own is None or [pin.sha256 for pin in own.wheels] == [pin.sha256 for pin in shipped.record.wheels]:
        return shipped

    from envbuild.resolve.runtime import restate
    from envbuild.rules.advisories import advisory_findings
    from envbuild.rules.subject import Subject

    gpus = [catalog.gpus.of_arch(arch) for arch in request.target.archs]
    new_advisories = errors(advisory_findings(Subject({}, own.versions), gpus, catalog))
    if new_advisories or not serves(own, request.target):
        return None
    # The name stays while the copied files change.
    return seal(restate(msgspec.structs.replace(own, inputs=request.inputs), catalog))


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
