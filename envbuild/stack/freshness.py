"""Whether a stack's copies still are what their sources hold.

What differs between checkouts is no edit: line ends, empty folders, a lost executable bit, and submodules
or Git LFS files that were not fetched.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from envbuild.errors import InputError
from envbuild.progress import SILENT, Progress
from envbuild.stack.context import text_hash
from envbuild.stack.own_code import MOST_BYTES
from envbuild.stack.record import Copied, Copy, Stack

_PRINTED_OUTPUT = {".json", ".log", ".out", ".txt", ".xml"}
_MOST_NAMED = 5


def refuse_stale_copies(stack: Stack, progress: Progress = SILENT) -> None:
    """An image would have the old code. Where the sources are absent, the archive is all there is."""
    for copy in stack.record.inputs.copies:
        unjudged = f"Not judged: whether the copy in {copy.dest} is up to date"
        if copy.source is None:
            progress.say(f"{unjudged}. The record does not name its source until `envbuild make` runs again.")
            continue
        source = (stack.root.resolve() / copy.source).resolve()
        try:
            changes = _changes(copy, source, stack.root.resolve(), progress)
        except OSError as error:
            raise InputError("bad-file", f"Cannot read {error.filename}: {error.strerror}.") from error
        if changes is None:
            progress.say(f"{unjudged}. Its source, {source}, is not here.")
        elif changes:
            more = f", and {len(changes) - _MOST_NAMED} more" if len(changes) > _MOST_NAMED else ""
            raise InputError(
                "edited-file",
                f"{stack.record.name} has an old copy of {source}: {', '.join(changes[:_MOST_NAMED])}{more}. "
                "Run `envbuild make` again, with the same options.",
            )


def _changes(copy: Copy, source: Path, out: Path, progress: Progress) -> list[str] | None:
    """None if the source is absent. Folders do not count, since git keeps no empty one."""
    recorded = {
        source / posixpath.relpath(entry.path, copy.dest): entry
        for entry in copy.entries
        if entry.kind != "folder"
    }
    present = set(_files(source, out, recorded))
    is_workplace = out.is_relative_to(source)
    # The folder around `out` exists wherever the stack's own files are put.
    signs = present & recorded.keys() if is_workplace else present
    if all(path.name in (".gitignore", ".gitkeep") for path in signs):
        return None
    changes = []
    for path in sorted(present | recorded.keys()):
        entry, name = recorded.get(path), path.relative_to(source).as_posix() if path != source else path.name
        if path not in present:
            if not _is_in_an_absent_submodule(path):
                changes.append(f"{name} is gone or left out")
        elif entry and _is_same(entry, path):
            continue
        elif is_workplace and not (entry and entry.size) and _is_printed_output(path, source):
            progress.say(f"{name} is taken for a command's output. `envbuild make` would copy it.")
        else:
            changes.append(f"{name} {'was changed' if entry else 'is new'}")
    return changes


def _files(source: Path, out: Path, recorded: dict[Path, Copied]) -> Iterator[Path]:
    if source.is_file():
        yield source
    elif source.is_dir():
        from envbuild.stack.selection import Selection

        paths = Selection(source, out, tracked=recorded).paths()
        yield from (path for path in paths if path.is_symlink() or not path.is_dir())


def _is_same(entry: Copied, path: Path) -> bool:
    """A checkout may have other line ends or pointers of Git LFS, and an unpacked zip has lost its modes."""
    mode = path.lstat().st_mode
    if entry.kind == "link":
        return stat.S_ISLNK(mode) and os.readlink(path) == entry.target
    if not stat.S_ISREG(mode) or mode & ~entry.mode & stat.S_IXUSR or path.stat().st_size > MOST_BYTES:
        return False
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        return f"oid sha256:{entry.sha256}".encode() in content or text_hash(content) == entry.sha256
    unix = content.replace(b"\r\n", b"\n")
    spellings = [content] if b"\0" in content else [content, unix, unix.replace(b"\n", b"\r\n")]
    return any(text_hash(spelling) == entry.sha256 for spelling in spellings)


def _is_printed_output(path: Path, source: Path) -> bool:
    """As in `envbuild build --json > built.json`. The shell makes such a file before the command starts."""
    from envbuild.stack.git_rules import rules_for

    return path.suffix in _PRINTED_OUTPUT and not rules_for(source).tracks(path)


def _is_in_an_absent_submodule(path: Path) -> bool:
    from dulwich.config import read_submodules

    lists = (folder / ".gitmodules" for folder in path.parents)
    folders = (
        file.parent / os.fsdecode(name)
        for file in lists
        if file.is_file()
        for name, _, _ in read_submodules(file)
    )
    return any(path.is_relative_to(folder) and not any(folder.glob("*")) for folder in folders)
