"""The part of the matrix that was asked for."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import astuple

from envbuild.errors import InputError
from envbuild.matrix.cells import Column, Row, View


class Query(Struct, frozen=True):
    """What is left out does not narrow the matrix."""

    gpus: tuple[str, ...] = ()
    engine: str | None = None
    driver: str | None = None
    cuda: str | None = None
    platform: str | None = None

    @property
    def narrows(self) -> bool:
        return any(astuple(self))

    def select(self, view: View) -> tuple[list[Row], list[Column]]:
        rows = view.rows(self.gpus, self.engine, self.platform)
        columns = view.columns(view.catalog.cuda.parse_driver(self.driver, self.cuda))
        if not rows:
            raise InputError(
                "no-cells", "The matrix has no such row. `envbuild make` resolves any request live."
            )
        return rows, columns
