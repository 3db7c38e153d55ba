"""Where a request's stack comes from: the output folder, the matrix or the index."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.version import Version

from envbuild.findings import on_driver
from envbuild.make.incumbent import incumbents
from envbuild.make.outcome import NoSoundStack
from envbuild.make.shipped import Answer
from envbuild.make.stock import Stock
from envbuild.resolve.request import Request
from envbuild.stack.record import Record

if TYPE_CHECKING:
    from envbuild.make.models.plan import ModelJudge


def choose(request: Request, stock: Stock, judge: ModelJudge | None) -> Answer:
    """The index client and the resolver are imported only for the answers that use them."""
    options = stock.options
    links = options.sources_for(request).find_links
    existing = (
        [] if options.upgrade else incumbents(request, stock.out, options.planned, links, stock.catalog)
    )
    if judge:
        return _for_models(request, existing, stock, judge)
    stock = replace(stock, incumbent=next(iter(existing), None))
    if found := stock.answer(request):
        return found
    from envbuild.make.live import from_index
    from envbuild.resolve.search import Search

    return from_index(Search(request, stock.search_tools(request)), request)


def _for_models(request: Request, existing: list[Record], stock: Stock, judge: ModelJudge) -> Answer:
    from envbuild.make.models.advice import release_errors
    from envbuild.make.models.search import ModelSearch

    # The walk for a model only goes down, so it starts anew where an existing release will not do.
    for record in existing:
        if not on_driver(release_errors(judge, request, record.version), request.target.driver):
            with suppress(NoSoundStack):
                answer = ModelSearch(request, judge, replace(stock, incumbent=record)).answer()
                if answer.sealed and Version(answer.sealed.record.version) >= Version(record.version):
                    return answer
    is_ahead = bool(existing) and replace(stock, incumbent=existing[0]).answer(request) is None
    return ModelSearch(request, judge, replace(stock, has_matrix=not is_ahead)).answer()
