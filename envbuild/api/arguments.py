"""From what a program passes to the values that the library takes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from envbuild.catalog.catalog import Catalog, load_catalog
from envbuild.errors import InputError
from envbuild.stack.record import Stack
from envbuild.stack.report import LEVELS, Level
from envbuild.stack.store import find_stack, open_stack, read_stack


def catalog_of(matrices: Sequence[Path]) -> Catalog:
    return load_catalog([Path(folder) for folder in matrices])


def stack_of(stack: Stack | str | Path, out: Path) -> Stack:
    """A stack that `make` returned, or one by its name or its record's path."""
    if not isinstance(stack, Stack):
        return find_stack(stack, Path(out))
    # With `write=False` it has no files, though another stack of its name may.
    is_written = stack.record_file.is_file() and read_stack(stack.record_file).record == stack.record
    return open_stack(stack.record_file) if is_written else stack


def texts(values: Sequence[str | Path] | Path | None) -> tuple[str, ...]:
    """A lone string is one value, not a sequence of letters."""
    return (str(values),) if isinstance(values, str | Path) else tuple(map(str, values or ()))


def checked_level(require: Level) -> Level:
    """Every stack is `inspected`, so only the levels above can be required."""
    choices = [level for level in LEVELS if level != "inspected"]
    if require not in choices:
        raise InputError("usage", f"Unknown level {require!r}. Choose {' or '.join(choices)}.")
    return require
