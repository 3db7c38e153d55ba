"""`matrix`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from envbuild.api.groups import Gpus
from envbuild.api.keywords import Unpack, filled, spelled_out
from envbuild.api.options import CiJobs, Matrix, MatrixOfModel
from envbuild.api.stacks import surroundings
from envbuild.matrix.cells import Cell, Column, Row, View
from envbuild.matrix.query import Query
from envbuild.stack.report import read_reports


class Cells(Struct, frozen=True):
    cells: tuple[Cell, ...]
    derived: str | None
    """The day of the matrix's last change."""
    outdated: tuple[str, ...]
    """The engines that were derived without the overlay, so that `make` may answer otherwise."""


@spelled_out
def matrix(gpus: Gpus = (), **options: Unpack[MatrixOfModel]) -> Cells:
    """Each GPU's and driver's stack, at the level that the reports under `out` prove.

    With a `model`, each cell is a ModelCell: what `make` answers for it on one card and driver.
    """
    if options["model"] is not None:
        return _of_model(options["model"], filled(Query, options, gpus=gpus), options)
    view, rows, columns = grid(gpus, options)
    cells = tuple(cell for row in rows for cell in view.cells(row, columns))
    return Cells(cells, view.derived, tuple(view.outdated))


def _of_model(name: str | Path, query: Query, options: Matrix) -> Cells:
    from envbuild.make.models.everywhere import model_cells
    from envbuild.models.load import load_model
    from envbuild.models.ref import ModelRef

    out, catalog, _ = surroundings(options)
    view = View(catalog)
    cells = model_cells(load_model(ModelRef.parse(name)), query, view, out)
    return Cells(tuple(cells), view.derived, tuple(view.outdated))


@spelled_out
def ci_jobs(format: Literal["github", "bake"], gpus: Gpus = (), **options: Unpack[CiJobs]) -> dict[str, Any]:
    """The builds of the fleet, or else of the matrix, as GitHub's job matrices or as a Bake file."""
    from envbuild.fleet.fanout import bake_file, github_matrices
    from envbuild.fleet.work import gather

    narrowed = filled(Query, options, gpus=gpus).narrows
    work = gather(*grid(gpus, options), options["out"], narrowed, options["to"])
    for line in work.uncovered:
        options["progress"].say(f"Left out: {line}")
    if format == "bake":
        return bake_file(work, options["out"])
    return github_matrices(work, options["build_runner"], options["page"])


def grid(gpus: Sequence[str], options: Matrix) -> tuple[View, Sequence[Row], Sequence[Column]]:
    """The part of the matrix that was asked for, as its tables and its page take it."""
    out, catalog, progress = surroundings(options)
    view = View(catalog, read_reports(out, progress))
    rows, columns = filled(Query, options, gpus=gpus).select(view)
    if outdated := view.outdated:
        progress.say(
            f"Derived without your overlay, so `make` may answer otherwise: {', '.join(outdated)}. "
            "`envbuild refresh` derives them again."
        )
    return view, rows, columns
