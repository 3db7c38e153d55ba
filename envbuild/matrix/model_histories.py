"""The part of `refresh` that keeps matrices/models/<package>.json current."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Engine
from envbuild.index.client import Index
from envbuild.index.model_releases import reader_id, updated_history
from envbuild.models.knowledge import ModelKnowledge
from envbuild.progress import Progress
from envbuild.wheels.model_history import history_path, read_history, write_history


def refresh_histories(
    catalog: Catalog, engines: Sequence[Engine], out: Path, index: Index, progress: Progress
) -> None:
    knowledge = ModelKnowledge(catalog)
    for package in (engine.package for engine in engines if knowledge.data(engine.package).read):
        known = read_history([*catalog.folders, out / "matrices"], package)
        history = updated_history(package, knowledge.data(package), known, index, progress)
        write_history(out / "matrices", package, history)


def stale_histories(catalog: Catalog, engines: Sequence[Engine], out: Path) -> Iterator[str]:
    """A line for each history under `out` that other `[[read]]` entries than today's made."""
    knowledge = ModelKnowledge(catalog)
    for package in (engine.package for engine in engines):
        path = history_path(out / "matrices", package)
        if path.is_file() and read_history([out / "matrices"], package).reader != reader_id(
            knowledge.data(package)
        ):
            yield f"{path} was read by other rules than {package}.toml has now"
