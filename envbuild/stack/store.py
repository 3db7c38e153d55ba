"""Finds, reads and writes a stack's files under an output folder."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from envbuild.errors import InputError, did_you_mean
from envbuild.formats import load, read_text, to_toml
from envbuild.paths import shipped_root
from envbuild.stack.context import GIT_ATTRIBUTES, GIT_ATTRIBUTES_TEXT, Sealed, archive_path, text_hash
from envbuild.stack.copied import ARCHIVE
from envbuild.stack.lock import has_pins_of
from envbuild.stack.record import RECORD_FORMAT, Record, Stack
from envbuild.stack.transaction import finish_interrupted, transaction

BASES_FILE = "bases.toml"
_LARGEST_FILE = 128 * 2**20
"""More than any generated file. One that is larger is read only this far, and so counts as edited."""


def stacks_in(root: Path) -> list[Path]:
    """The records under `root`, by name."""
    records = (root / "lockfiles").glob("*.toml")
    return sorted(path for path in records if path.name != BASES_FILE and not path.name.startswith("pylock."))


def _owns(record: Record, path: str) -> bool:
    parts = PurePosixPath(path).parts
    in_context = parts[:2] == ("dockerfiles", record.name) and ".." not in parts and "\\" not in path
    return in_context or path == f"lockfiles/{record.name}.txt"


def read_stack(record_path: Path) -> Stack:
    record = load(record_path, Record, RECORD_FORMAT)
    if stray := [path for path in record.files if not _owns(record, path)]:
        raise InputError("bad-file", f"{record_path} lists {stray[0]}, which is not a file of {record.name}.")
    folder = record_path.parent
    return Stack(record, folder.parent if folder.name == "lockfiles" else folder.resolve().parent)


def open_stack(record_path: Path) -> Stack:
    """A stack to report on or to act on: none of its files may contradict its record.

    The record may have been copied without its build context, or, out of lockfiles/, without its lock.
    """
    stack = read_stack(record_path)
    lock, in_place = record_path.with_suffix(".txt"), record_path.resolve() == stack.record_file.resolve()
    if in_place and stack.context.exists():
        load_sealed(stack)
    elif in_place or lock.exists():
        _check_lock(stack.record, lock)
    return stack


def find_stack(name_or_path: str | Path, out: Path) -> Stack:
    """Opens a record's or lock's path, else a name under `out`, else a shipped stack's name."""
    finish_interrupted(out)
    path = Path(name_or_path)
    if path.suffix in (".toml", ".txt") and path.with_suffix(".toml").is_file():
        return open_stack(path.with_suffix(".toml"))
    known = {record.stem: record for root in (shipped_root(), out) for record in stacks_in(root)}
    if record := known.get(str(name_or_path)):
        return open_stack(record)
    hint = did_you_mean(path.name, known) or " `envbuild make` writes one."
    raise InputError(
        "unknown-stack", f"No stack {str(name_or_path)!r} in {out / 'lockfiles'} or shipped.{hint}"
    )


def _on_disk(path: Path) -> str | bytes | None:
    """A generated file's text, whichever line endings git gave it; or the archive's bytes."""
    try:
        with path.open("rb") as file:
            raw = file.read(min(path.stat().st_size, _LARGEST_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return raw if path.name == ARCHIVE else raw.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _edited(record: Record, fault: str) -> InputError:
    remedy = "`envbuild make --force` writes them again."
    return InputError("edited-file", f"{fault}, so the files are no longer stack {record.name}. {remedy}")


def _unedited(record: Record, path: str, file: Path) -> str | bytes:
    """The content of `file`, which the record lists as `path`."""
    content = _on_disk(file)
    if content is None or text_hash(content) != record.files.get(path):
        raise _edited(record, f"{file} {'is missing' if content is None else 'was edited'}")
    return content


def _check_lock(record: Record, lock: Path) -> None:
    """Refuse an edit of the lock, and one of the pins in the record."""
    if not has_pins_of(str(_unedited(record, f"lockfiles/{record.name}.txt", lock)), record):
        raise _edited(record, f"{lock.with_suffix('.toml')} has other pins than its lock")


def load_sealed(stack: Stack) -> Sealed:
    """The stack's files as they are on disk. They must be the ones that its id stands for."""
    record, files, archive = stack.record, {}, None
    _check_lock(record, stack.lockfile)
    for path in record.files:
        # It is no part of the image, and tools that copy a folder often drop hidden files.
        is_optional = path.endswith(f"/{GIT_ATTRIBUTES}")
        content = GIT_ATTRIBUTES_TEXT if is_optional else _unedited(record, path, stack.root / path)
        if isinstance(content, str):
            files[path] = content
        else:
            archive = content
    return Sealed(record, files, archive=archive)


def load_for_copying(stack: Stack) -> Sealed:
    """As `load_sealed`, for a stack that `write_stack` will get unchanged."""
    record_text = read_text(stack.record_file).replace("\r\n", "\n")
    return replace(load_sealed(stack), record_text=record_text)


def refuse_edits(root: Path, paths: Iterable[str], generated: Iterable[Record]) -> None:
    known = {entry for record in generated for entry in record.files.items()}
    texts = ((path, _on_disk(root / path)) for path in sorted(paths))
    edited = [
        str(root / path) for path, text in texts if text is not None and (path, text_hash(text)) not in known
    ]
    if edited:
        raise InputError(
            "edited-file",
            f"Edited since envbuild wrote it: {', '.join(edited)}. Nothing was changed. "
            "Move your version away, choose another --out, or overwrite it with --force.",
        )


def _previous(stack: Stack, force: bool) -> list[Record]:
    try:
        return [read_stack(stack.record_file).record] if stack.record_file.exists() else []
    except InputError as error:
        if force:
            return []
        raise InputError(error.code, f"{error.message} --force overwrites it.") from error


def write_stack(sealed: Sealed, out: Path, force: bool = False) -> Stack:
    """Write all of a stack's files or none. Without `force`, a file that the user edited stops it."""
    stack = Stack(sealed.record, out)
    with transaction(out) as commit:
        previous = _previous(stack, force)
        files: dict[str, str | bytes] = {**sealed.files}
        if (archive := archive_path(sealed.record)) in sealed.record.files:
            files[archive] = sealed.archive or _unedited(sealed.record, archive, out / archive)
        obsolete = {path for record in previous for path in record.files} - set(files)
        if not force:
            refuse_edits(out, {*files, *obsolete}, [sealed.record, *previous])
        files[f"lockfiles/{sealed.record.name}.toml"] = sealed.record_text or to_toml(sealed.record)
        commit(
            {path: content for path, content in files.items() if _on_disk(out / path) != content}, obsolete
        )
    return stack


def remove_stack(stack: Stack) -> None:
    """Delete the record and the files that it lists. Anything else in its folders stays."""
    with transaction(stack.root) as commit:
        commit({}, [f"lockfiles/{stack.record.name}.toml", *stack.record.files])
