"""The records that OLD and NEW stand for, and which of them follows which.

Each new stack follows the old one of its engine and platform that is most alike: by name, then options,
Python and CUDA, then the newest release not above its own.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from envbuild.errors import InputError
from envbuild.fleet.plan import is_planned
from envbuild.stack.naming import same_options
from envbuild.stack.record import Record
from envbuild.stack.store import find_stack, open_stack, stacks_in
from envbuild.stack.transaction import finish_interrupted


def records_in(root: Path) -> list[Record]:
    """A fleet's folder stands for the stacks of its plan, and any other for all that it has."""
    finish_interrupted(root)
    paths = stacks_in(root)
    return [open_stack(path).record for path in [p for p in paths if is_planned(p.stem, root)] or paths]


def root_of(folder: Path) -> Path:
    """The one that has lockfiles/, which may also be named itself."""
    return folder.resolve().parent if folder.resolve().name == "lockfiles" else folder


def read_side(side: str | Path, out: Path) -> Record | list[Record]:
    """One record for a name, a record, a lock or a build context; a list for a folder."""
    path = Path(side)
    if path.is_dir():
        path = path.resolve()
        if path.parent.name == "dockerfiles":
            return find_stack(path.name, path.parent.parent).record
        root = root_of(path)
        if (root / "lockfiles").is_dir():
            return records_in(root)
        # A folder may also have a stack's name, as one that `install` filled does.
        try:
            return find_stack(side, out).record
        except InputError as error:
            if error.code != "unknown-stack":
                raise
        raise InputError("unknown-stack", f"The folder {side} has no lockfiles/ in it.")
    if path.exists() and path.suffix != ".txt":
        return open_stack(path).record
    return find_stack(side, out).record


def _version(record: Record) -> Version:
    try:
        return Version(record.version)
    except InvalidVersion:
        return Version("0")


def predecessor(new: Record, candidates: Iterable[Record]) -> Record | None:
    """Of the stacks of its engine and platform, the one that `new` most likely takes over from."""

    def likeness(old: Record) -> tuple[object, ...]:
        same_major = (old.cuda or "").partition(".")[0] == (new.cuda or "").partition(".")[0]
        not_newer = _version(old) <= _version(new)
        alike = same_options(old.inputs, new.inputs)
        same = (old.name == new.name, alike, old.python == new.python, same_major)
        return (*same, old.cuda == new.cuda, not_newer, _version(old), old.name)

    related = (old for old in candidates if (old.engine, old.platform) == (new.engine, new.platform))
    return max(related, key=likeness, default=None)
