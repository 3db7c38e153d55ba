"""What there is to build and verify: the fleet's stacks, or else those of the matrix."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from envbuild.errors import Refusal
from envbuild.fleet.file import Fleet, find_fleet_file
from envbuild.fleet.plan import Planner
from envbuild.hardware.arch import Arch
from envbuild.matrix.cells import Column, Row, View
from envbuild.oci.reference import Repository, parse_repository
from envbuild.stack.record import Stack


class Build(Struct, frozen=True):
    """One build, and a verification on each architecture."""

    stack: Stack
    archs: tuple[Arch, ...]


class Work(Struct, frozen=True):
    """`uncovered` names each of the fleet's machines that has no stack, with the reason."""

    builds: tuple[Build, ...]
    repository: Repository | None = None
    fleet: Fleet | None = None
    uncovered: tuple[str, ...] = ()


def gather(
    view: View, rows: Sequence[Row], columns: Sequence[Column], out: Path, narrowed: bool, to: str | None
) -> Work:
    """A choice of rows or columns (`narrowed`) asks about the matrix, as `make --gpu` ignores the fleet."""
    fleet, uncovered = None, []
    if find_fleet_file(out) and not narrowed:
        planner = Planner(out, view.catalog)
        fleet, plan = planner.fleet, planner.current()
        builds = [Build(planner.load(planned), planned.architectures) for planned in plan if planned.stack]
        uncovered = [f"{planned.heading}: {planned.failure.message}" for planned in plan if planned.failure]
    else:
        builds = _builds_of_cells(view, rows, columns)
    if not builds:
        raise Refusal("unresolvable", " ".join(["There is no stack to build.", *uncovered]))
    if fleet and not to:
        to = fleet.file.registry
    return Work(tuple(builds), parse_repository(to) if to else None, fleet, tuple(uncovered))


def _builds_of_cells(view: View, rows: Sequence[Row], columns: Sequence[Column]) -> list[Build]:
    archs_by_stack: dict[str, set[Arch]] = {}
    for row in rows:
        for cell in view.cells(row, columns):
            if cell.stack:
                archs_by_stack.setdefault(cell.stack, set()).add(row.gpu.arch)
    return [Build(view.stack(name), tuple(sorted(archs))) for name, archs in archs_by_stack.items()]
