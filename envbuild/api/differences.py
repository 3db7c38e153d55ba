"""`diff`."""

from pathlib import Path

from envbuild.api.groups import General
from envbuild.api.keywords import Unpack, spelled_out
from envbuild.api.runs import AnyStack, stack_of
from envbuild.api.stacks import surroundings
from envbuild.diff import run
from envbuild.diff.sides import read_side


@spelled_out
def diff(old: AnyStack, new: AnyStack, **options: Unpack[General]) -> run.Difference:
    """What changes between two stacks, records or folders."""
    out, catalog, _ = surroundings(options)
    before, after = (
        read_side(side, out) if isinstance(side, str | Path) else stack_of(side, out).record
        for side in (old, new)
    )
    return run.diff(before, after, catalog)
