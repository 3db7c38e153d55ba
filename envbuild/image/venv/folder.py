"""The folder of an environment. It changes only once the new one is whole, and only in what is ours."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from envbuild.errors import InputError, SurroundingsError
from envbuild.files import write_atomic
from envbuild.formats import to_json
from envbuild.image.venv.users_files import added_files, set_aside
from envbuild.progress import Progress
from envbuild.stack.installed import OWN_FOLDER, RECEIPT_FORMAT, Receipt, read_receipt, receipt_file

_MARK = b"created-by = envbuild\n"


def mark_as_ours(environment: Path) -> None:
    """The receipt alone would outlive `rm -r DIR/*`, and then vouch for the next environment made there."""
    with (environment / "pyvenv.cfg").open("ab") as config:
        config.write(_MARK)


def check_ours(folder: Path) -> None:
    """A folder is ours if it is new or empty, or has our receipt."""
    if ":" in str(folder) or not str(folder).isprintable():
        raise InputError("bad-text", f"{str(folder)!r} cannot be on PATH. Choose another with --to.")
    if not folder.exists():
        return
    config = folder / "pyvenv.cfg"
    if read_receipt(folder):
        ours = not config.exists() or _MARK in config.read_bytes()
    else:
        ours = folder.is_dir() and all(path.name in (OWN_FOLDER, "lost+found") for path in folder.iterdir())
    if not ours:
        what = "a virtual environment" if config.exists() else "something"
        raise InputError(
            "foreign-folder",
            f"{folder} holds {what} that envbuild did not make, and was left as it is. "
            "Name a new or empty folder with --to.",
        )


@contextlib.contextmanager
def held(folder: Path, progress: Progress) -> Iterator[Receipt]:
    """Holds the folder against other runs. A first install that fails with nothing to keep leaves nothing."""
    own = folder / OWN_FOLDER
    made = [path for path in (own, *own.parents) if not path.exists()]
    try:
        own.mkdir(parents=True, exist_ok=True)
        lock = FileLock(own / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.say(f"Waiting for another install into {folder}")
            lock.acquire()
    except OSError as error:
        raise SurroundingsError("cannot-write", f"Cannot write under {folder}: {error.strerror}.") from error
    try:
        yield read_receipt(folder) or Receipt(RECEIPT_FORMAT)
    finally:
        (own / "lock").unlink(missing_ok=True)
        lock.release()
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()


@contextlib.contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty folder beside the environment, on its file system. What a killed run left there goes."""
    path = folder / OWN_FOLDER / "scratch"
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def write_receipt(folder: Path, receipt: Receipt) -> None:
    write_atomic(receipt_file(folder), to_json(receipt))


def move_in(new: Path, folder: Path, previous: Receipt, kept: Path) -> tuple[str, ...]:
    """Put the entries of `new` in place of the previous ones, and return their names. Only renames run.

    What the user had added or changed goes to `kept`.
    """
    names = tuple(sorted(path.name for path in new.iterdir()))
    if taken := [name for name in names if name not in previous.entries and (folder / name).exists()]:
        raise InputError(
            "foreign-folder", f"envbuild did not make {folder / taken[0]}, and needs that name. Move it away."
        )
    set_aside(added_files(folder, previous, new), folder, kept)
    packages = {*previous.packages, *(info.stem for info in new.glob("lib/*/site-packages/*.dist-info"))}
    entries = tuple(sorted({*previous.entries, *names}))
    write_receipt(folder, Receipt(RECEIPT_FORMAT, entries, packages=tuple(sorted(packages))))
    old = new.with_name("old")
    old.mkdir()
    for name in previous.entries:
        with contextlib.suppress(FileNotFoundError):
            (folder / name).rename(old / name)
    for name in names:
        (new / name).rename(folder / name)
    return names


def mend(new: Path, folder: Path, damaged: Sequence[Path], kept: Path) -> None:
    """Lay the files of `new` over the folder's. The user's additions stay, and their changes go to `kept`."""
    changed = set(damaged)

    def lay(source: Path, target: Path) -> None:
        if _is_folder(source) and _is_folder(target):
            for entry in list(source.iterdir()):
                lay(entry, target / entry.name)
            return
        if target in changed or _is_folder(source) or _is_folder(target):
            set_aside([target], folder, kept)
        source.replace(target)

    lay(new, folder)


def _is_folder(path: Path) -> bool:
    """A link to one is not: it may lead to the user's own checkout."""
    return path.is_dir() and not path.is_symlink()
