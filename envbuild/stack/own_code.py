"""Reads `--copy SRC:DEST` and `--entrypoint CMD`: which of the user's files go in, and what starts."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import re
import shlex
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from envbuild.errors import InputError
from envbuild.stack.recipe import HF_HOME
from envbuild.stack.record import Copied, Copy

MOST_BYTES = 64 * 2**20
MOST_ENTRIES = 5000

_RESERVED = {
    "/opt/venv": "holds the locked wheels alone. Add a package with --with",
    "/opt/envbuild": "is envbuild's own",
    **dict.fromkeys(("/dev", "/proc", "/sys"), "is mounted over when a container starts"),
    **dict.fromkeys(("/bin", "/sbin", "/lib", "/lib64"), "is a link in most bases. Copy under /usr/local"),
}
_OPEN_TO_ALL = {"/tmp", "/var/tmp", HF_HOME, f"{HF_HOME}/hub", *map(str, PurePosixPath(HF_HOME).parents)}
"""Folders that the image has already, and whose modes the server needs as they are."""
_SHELL_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


def parse_entrypoint(text: str | None) -> tuple[str, ...]:
    """A command's words, from a shell's quoting or a JSON list. No shell runs it."""
    if text is None:
        return ()
    try:
        words = json.loads(text) if text.lstrip().startswith("[") else shlex.split(text)
    except (ValueError, RecursionError) as error:
        raise InputError("bad-text", f"--entrypoint cannot be split into words: {error}.") from error
    if not words or not words[0] or not all(isinstance(word, str) and word.isprintable() for word in words):
        raise InputError("bad-text", "--entrypoint takes a command on one line, as in 'python /app/main.py'.")
    if _SHELL_OPERATORS.intersection(words) or re.match(r"\w+=", words[0]):
        raise InputError(
            "bad-text", "--entrypoint runs with no shell. Write it as \"sh -c '...'\", or copy a script in."
        )
    from envbuild.secret import find_secrets, refuse_secrets

    # One word may be a whole command, after `sh -c`.
    parts = [part.strip("\"'") for word in words for part in word.split()]
    refuse_secrets(find_secrets({}, parts), "Have --entrypoint read it from a variable.")
    return tuple(words)


def parse_copies(texts: Sequence[str], base: Path, out: Path) -> tuple[Copy, ...]:
    """Each SRC:DEST with its files' hashes, by destination. A relative SRC starts at `base`.

    What envbuild writes under `out` is left out, so that a project's own folder can be a source.
    """
    found = {_parse_copy(text, base, out) for text in texts}
    copies = tuple(sorted(found, key=lambda copy: (copy.dest, copy.name, copy.source or "")))
    entries = [entry for copy in copies for entry in copy.entries]
    _check_limits("--copy", len(entries), sum(entry.size for entry in entries))
    _check_overlaps(entries)
    return copies


def _parse_copy(text: str, base: Path, out: Path) -> Copy:
    source_text, _, dest_text = text.rpartition(":")
    if not source_text or not dest_text.startswith("/") or not text.isprintable():
        raise InputError(
            "bad-text", f"--copy {text!r} is not SRC:DEST with an absolute DEST, as in app:/app."
        )
    given = base / os.path.expanduser(source_text)
    name = Path(os.path.abspath(given)).name
    dest = posixpath.normpath("/" + dest_text.lstrip("/"))
    ignored: list[Path] = []
    try:
        source = given.resolve(strict=True)
        if source.is_dir():
            # Its libraries take longer to import than `make` takes in all.
            from envbuild.stack.selection import Selection

            selection = Selection(source, out)
            entries = _folder_entries(source, dest, selection.paths())
            ignored = selection.ignored_by_git
        else:
            dest = posixpath.join(dest, name) if dest_text.endswith("/") else dest
            _check_limits(f"--copy {source}", 1, source.stat().st_size)
            entries = [_entry(source, dest, source.parent, named=True)]
    except OSError as error:
        raise InputError("bad-file", f"--copy cannot read {error.filename}: {error.strerror}.") from error
    if not entries:
        raise InputError("bad-file", f"--copy {source} holds no file to copy.")
    for entry in entries:
        _check_place(entry.path)
    return Copy(
        # A project's folder has another name in each checkout.
        name="." if source == base.resolve() else name,
        dest=dest,
        entries=tuple(entries),
        source=os.path.relpath(given.parent.resolve() / given.name, out.resolve()),
        found_at=str(source),
        ignored=tuple(os.path.relpath(path, base) for path in ignored),
    )


def _folder_entries(source: Path, dest: str, selected: Iterable[Path]) -> list[Copied]:
    paths = []
    size = 0
    for path in selected:
        paths.append(path)
        size += 0 if path.is_dir() else path.lstat().st_size
        _check_limits(f"--copy {source}", len(paths), size)
    entries = (_entry(path, posixpath.join(dest, path.relative_to(source)), source) for path in paths)
    kept = (entry for entry in entries if entry.kind != "folder" or entry.path not in _OPEN_TO_ALL)
    return sorted(kept, key=lambda entry: entry.path)


def _entry(path: Path, dest: str, source: Path, named: bool = False) -> Copied:
    """Modes are 755 or 644, as in git: no umask changes the id, and the image's user can read all."""
    if not dest.isprintable() or posixpath.basename(dest).startswith(".wh."):
        raise InputError("bad-file", f"--copy: an image cannot hold a file named {path.name!r}.")
    mode = path.lstat().st_mode
    content = path.read_bytes() if stat.S_ISREG(mode) else b""
    _refuse_secret(path, content, source, named)
    if stat.S_ISDIR(mode):
        return Copied(dest, "folder", 0o755)
    if stat.S_ISLNK(mode):
        target = os.readlink(path)
        climbed = posixpath.normpath(path.parent.relative_to(source) / target)
        if climbed.startswith(("/", "../")) or climbed == ".." or not target.isprintable():
            raise InputError(
                "bad-file",
                f"--copy: {path} is a link to {target!r}, outside what is copied. Give it a --copy of its "
                f"own, which follows it, and list it in {source / '.dockerignore'}.",
            )
        return Copied(dest, "link", 0o777, target=target)
    if not stat.S_ISREG(mode):
        raise InputError("bad-file", f"--copy: {path} is not a file, a folder or a link.")
    if mode & stat.S_IXUSR and re.match(rb"#![^\n]*\r\n", content):
        raise InputError("bad-file", f"--copy: the script {path} has CRLF line ends, so it cannot start.")
    mode = 0o755 if mode & stat.S_IXUSR else 0o644
    return Copied(dest, "file", mode, len(content), hashlib.sha256(content).hexdigest())


def _refuse_secret(path: Path, content: bytes, source: Path, named: bool) -> None:
    """Naming a file lets it in. Nobody means to ship the login in a requirements.txt, though."""
    from envbuild.secret import is_code_or_prose, is_secret_file, login_in_file, token_in_file

    if named and (is_secret_file(path.name) or is_code_or_prose(path.name)):
        return
    remedy = f"List it in {source / '.dockerignore'}. If it must go in, also give it a --copy of its own."
    if is_secret_file(path.name):
        sign: str | None = "files of that name hold them"
    elif sign := login_in_file(path.name, content):
        if not is_code_or_prose(path.name):
            remedy = "Put a variable such as ${TOKEN} in the login's place, or leave the file out."
    elif not named:
        sign = token_in_file(content)
    if sign:
        raise InputError(
            "bad-file",
            f"--copy: {path} looks like a secret: {sign}. Whoever has the image or the build context could "
            f"read it. {remedy}",
        )


def _check_limits(what: str, count: int, size: int) -> None:
    if count > MOST_ENTRIES or size > MOST_BYTES:
        limit = f"{MOST_ENTRIES} files" if count > MOST_ENTRIES else f"{MOST_BYTES // 2**20} MiB"
        raise InputError(
            "bad-file",
            f"{what} is more than {limit}, the most that a stack copies. Leave files out with a "
            ".dockerignore in the source folder, and mount models and data when the container runs.",
        )


def _check_place(path: str) -> None:
    if path in _OPEN_TO_ALL:
        raise InputError("bad-text", f"--copy cannot replace the folder {path}. End DEST with a slash.")
    for folder, reason in _RESERVED.items():
        if PurePosixPath(path).is_relative_to(folder):
            raise InputError("bad-text", f"--copy cannot write {path}: {folder} {reason}.")


def _check_overlaps(entries: Sequence[Copied]) -> None:
    """Copies may share folders and nothing else, so that their order never matters."""
    by_path: dict[str, Copied] = {}
    for entry in entries:
        if by_path.setdefault(entry.path, entry) != entry:
            raise InputError("bad-text", f"Two copies write {entry.path}.")
    for entry in entries:
        for parent in map(str, PurePosixPath(entry.path).parents):
            if parent in by_path and by_path[parent].kind != "folder":
                raise InputError("bad-text", f"--copy writes {entry.path}, but {parent} is not a folder.")
