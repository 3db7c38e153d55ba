"""Where a request's stack comes from: the output folder, the matrix or the index."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.findings import on_driver
from envbuild.make.incumbent import incumbents
from envbuild.make.outcome import NoSoundStack
from envbuild.make.shipped import Answer, from_matrix
from envbuild.matrix.select import Matrix
from envbuild.progress import Progress
from envbuild.resolve.kept import kept_note
from envbuild.resolve.request import Request
from envbuild.resolve.supply import Sources
from envbuild.service.own import OwnSetup
from envbuild.stack.context import Sealed, seal
from envbuild.stack.naming import full_name, of_wheels, same_options, usual_name
from envbuild.stack.record import Inputs, Record, Stack
from envbuild.stack.serves import serves
from envbuild.stack.store import read_stack

if TYPE_CHECKING:
    from envbuild.make.models.plan import ModelJudge
    from envbuild.resolve.tools import SearchTools


@dataclass(frozen=True)
class MakeOptions:
    """How to answer a request, whatever it asks for. Without `write`, no file is touched."""

    sources: Sources = field(default_factory=Sources)
    offline: bool = False
    upgrade: bool = False
    resolver: str = "uv"
    force: bool = False
    write: bool = True
    own: OwnSetup = field(default_factory=OwnSetup)
    """What the user adds to the servers of the request's models."""
    planned: frozenset[str] | None = None
    """In a fleet, the stacks that its last plan gave this machine. Only their pins are kept."""

    def sources_for(self, request: Request) -> Sources:
        """As with pip, a flag outranks a file."""
        return self.sources + request.supply.sources


class Chooser:
    """The index client and the resolver are imported only for the answers that use them."""

    def __init__(
        self, options: MakeOptions, out: Path, matrix: Matrix, catalog: Catalog, progress: Progress
    ) -> None:
        self._options, self._out, self._matrix = options, out, matrix
        self._catalog, self._progress = catalog, progress

    def answer(self, request: Request, judge: ModelJudge | None) -> Answer:
        options = self._options
        links = options.sources_for(request).find_links
        existing = (
            [] if options.upgrade else incumbents(request, self._out, options.planned, links, self._catalog)
        )
        if judge:
            return self._for_models(request, existing, judge)
        incumbent = next(iter(existing), None)
        if found := self._shipped(request, incumbent):
            return found
        from envbuild.make.live import from_index
        from envbuild.resolve.search import Search

        return from_index(Search(request, self._tools(request, incumbent)), request)

    def _for_models(self, request: Request, existing: list[Record], judge: ModelJudge) -> Answer:
        from envbuild.make.models.advice import release_errors
        from envbuild.make.models.search import ModelSearch

        def search(incumbent: Record | None, in_matrix: bool = True) -> Answer:
            shipped = partial(self._shipped, incumbent=incumbent) if in_matrix else lambda _: None
            tools = partial(self._tools, request, incumbent)
            return ModelSearch(request, judge, self._matrix, shipped, tools).answer()

        # The walk for a model only goes down, so it starts anew where an existing release will not do.
        for record in existing:
            if not on_driver(release_errors(judge, request, record.version), request.target.driver):
                with suppress(NoSoundStack):
                    answer = search(record)
                    if answer.sealed and Version(answer.sealed.record.version) >= Version(record.version):
                        return answer
        # A folder that is ahead of the matrix does not fall back to it.
        return search(None, in_matrix=not existing or self._shipped(request, existing[0]) is not None)

    def _tools(self, request: Request, incumbent: Record | None) -> SearchTools:
        from envbuild.resolve.tools import SearchTools

        options, roots = self._options, [self._out, *self._matrix.roots]
        settings = options.sources_for(request).settings(options.offline)
        settings = replace(settings, no_index=settings.no_index or request.supply.no_index)
        return SearchTools(
            self._catalog, settings, self._progress, roots, options.resolver, options.upgrade, incumbent
        )

    def _shipped(self, request: Request, incumbent: Record | None) -> Answer | None:
        """The matrix's answer, with the pins that the folder already has. None if the index must be asked."""
        options = self._options
        other_wheels = options.sources_for(request) != Sources() or request.supply.no_index
        if options.upgrade or options.resolver != "uv" or other_wheels:
            return None
        answer = from_matrix(request, self._matrix, self._catalog)
        if answer is None:
            return None
        shipped = answer.sealed.record if answer.sealed else None
        own = incumbent if incumbent and _outranks(incumbent, shipped, request, options) else None
        own = own or (shipped and _namesake(shipped, self._out, options.force))
        if own is None or (shipped and _agrees(own, shipped)):
            return answer
        is_newer = shipped is None or Version(own.version) > Version(shipped.version)
        # Only the index can tell which models a later release has.
        sealed = None if is_newer and request.models else _with_pins_of(own, request, self._catalog)
        if sealed is None:
            return None
        if shipped and shipped.version == own.version:
            return replace(answer, sealed=sealed)
        newer = tuple(step for step in answer.passed_over if Version(step.version) > Version(own.version))
        notes = () if shipped is None or is_newer else (kept_note(own, shipped.version),)
        return Answer(newer, sealed, matrix_date=answer.matrix_date, notes=notes)


def _outranks(incumbent: Record, shipped: Record | None, request: Request, options: MakeOptions) -> bool:
    """Outside a fleet, a stack with additions stands beside the shipped one, unless it is newer."""
    if not (request.allows(incumbent.version) and serves(incumbent, request.target)):
        return False
    if shipped is None or options.planned is not None:
        return True
    if of_wheels(incumbent.inputs) == Inputs() and incumbent.python == shipped.python:
        return True
    if incumbent.inputs.own_builds or incumbent.version == shipped.version:
        return False
    return bool(request.models) or Version(incumbent.version) > Version(shipped.version)


def _agrees(own: Record, shipped: Record) -> bool:
    """Whether it has the shipped wheels, and beyond them only what its options add."""
    if of_wheels(own.inputs) == Inputs():
        return own.hashes == shipped.hashes
    return own.hashes.items() >= shipped.hashes.items()


def _namesake(shipped: Record, out: Path, force: bool) -> Record | None:
    path = Stack(shipped, out).record_file
    try:
        return read_stack(path).record if path.is_file() else None
    except InputError:
        if not force:
            raise
        return None


def _with_pins_of(own: Record, request: Request, catalog: Catalog) -> Sealed | None:
    """The request's stack with these very wheels. None if they need resolving."""
    from envbuild.resolve.runtime import restate
    from envbuild.rules.advisories import advisory_findings
    from envbuild.rules.subject import Subject

    gpus = [catalog.gpus.of_arch(arch) for arch in request.target.archs]
    with_pins = {a.id for a in catalog.advisories if a.fix.constraints or a.fix.overrides}
    found = advisory_findings(Subject({}, own.versions), gpus, catalog)
    new_advisories = [f for f in found if f.severity == "error" or f.advisory in with_pins]
    if new_advisories or of_wheels(own.inputs) != Inputs() or request.target.python not in (None, own.python):
        return None
    # The name stays while the copied files change.
    name = own.name
    if not same_options(own.inputs, request.inputs):
        usual = usual_name(request.engine, own.version, own.cuda, own.python, own.platform)
        name = full_name(usual, request.inputs)
    record = restate(msgspec.structs.replace(own, name=name, inputs=request.inputs), catalog)
    return seal(record) if serves(record, request.target) else None
