"""`matrix` and `refresh`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.api.arguments import catalog_of, texts
from envbuild.matrix.cells import Cell, View
from envbuild.matrix.query import Query
from envbuild.matrix.run import Refreshed, RefreshOptions, refresh_and_check
from envbuild.progress import SILENT, Progress
from envbuild.stack.report import read_reports


@dataclass(frozen=True)
class Cells:
    cells: tuple[Cell, ...]
    derived: str | None
    """The day of the matrix's last change."""
    outdated: tuple[str, ...]
    """The engines that were derived without the overlay, so that `make` may answer otherwise."""


def matrix(
    gpus: Sequence[str] = (),
    *,
    engine: str | None = None,
    driver: str | None = None,
    cuda: str | None = None,
    platform: str | None = None,
    out: Path = Path(),
    matrices: Sequence[Path] = (),
) -> Cells:
    """Each GPU's and driver's stack, at the level that the reports under `out` prove."""
    view = View(catalog_of(matrices), read_reports(Path(out)))
    rows, columns = Query(texts(gpus), engine, driver, cuda, platform).select(view)
    cells = tuple(cell for row in rows for cell in view.cells(row, columns))
    return Cells(cells, view.derived, tuple(view.outdated))


def refresh(
    *,
    check: bool = False,
    render: bool = False,
    upgrade: bool = False,
    keep_releases: bool = False,
    force: bool = False,
    engines: Sequence[str] = (),
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> Refreshed:
    """Derive the matrix from the index into `out`. Raises Refusal if its files disagree with the data."""
    options = RefreshOptions(
        texts(engines), check, render, upgrade, index_url, texts(find_links), force, keep_releases
    )
    return refresh_and_check(options, Path(out), catalog_of(matrices), progress)
