"""`refresh` as a whole: derive or render the generated files, then check them against the data."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError, Refusal
from envbuild.index.settings import load_settings
from envbuild.matrix.check import (
    disagreements,
    refuse_edits,
    render,
    stack_names,
    stale_evidence,
    stale_trials,
)
from envbuild.matrix.refresh import refresh
from envbuild.matrix.tried import change_tried
from envbuild.progress import SILENT, Progress

_PROBLEMS_SHOWN = 10


class RefreshOptions(Struct, frozen=True):
    """With no `engines`, all of them. `check` and `render` are offline."""

    engines: tuple[str, ...] = ()
    check: bool = False
    render: bool = False
    upgrade: bool = False
    index_url: str | None = None
    find_links: tuple[str, ...] = ()
    force: bool = False
    keep_releases: bool = False

    def __post_init__(self) -> None:
        if self.check + self.render + self.upgrade > 1:
            raise InputError("usage", "Give at most one of --check, --render and --upgrade.")


class Refreshed(Struct, frozen=True):
    stacks: tuple[str, ...]
    """The names of the matrix's stacks, which all agree with the data."""


def refresh_and_check(
    options: RefreshOptions, out: Path, catalog: Catalog, progress: Progress = SILENT
) -> Refreshed:
    engines = [catalog.engine(name) for name in dict.fromkeys(options.engines or catalog.engines)]
    if not (options.check or options.force):
        refuse_edits(stack_names(catalog, engines, out), out)
    if options.render:
        render(catalog, engines, out, options.force)
    elif not options.check:
        settings = load_settings(options.index_url, options.find_links)
        refresh(
            catalog, engines, out, settings, progress, options.upgrade, options.force, options.keep_releases
        )
    if not options.check:
        for path in list(stale_evidence(catalog, engines, out)):
            path.unlink()
            progress.say(f"Dropped the stale evidence {path.name}")
        for path, stale in list(stale_trials(catalog, engines, out)):
            change_tried(path, dropped=stale)
            progress.say(f"Dropped {len(stale)} stale trials from {path.name}")
    if problems := list(disagreements(catalog, engines, out)):
        lines = ["Generated files disagree with the data. Run envbuild refresh.", *problems[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
        raise Refusal("stale", "\n  ".join(lines), {"problems": problems})
    return Refreshed(tuple(stack_names(catalog, engines, out)))
