"""`diff`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from envbuild.api.arguments import catalog_of, stack_of
from envbuild.diff import run
from envbuild.diff.sides import read_side
from envbuild.stack.record import Stack


def diff(
    old: Stack | str | Path, new: Stack | str | Path, *, out: Path = Path(), matrices: Sequence[Path] = ()
) -> run.Difference:
    """What changes between two stacks, records or folders."""
    before, after = (
        stack_of(s, out).record if isinstance(s, Stack) else read_side(s, Path(out)) for s in (old, new)
    )
    return run.diff(before, after, catalog_of(matrices))
