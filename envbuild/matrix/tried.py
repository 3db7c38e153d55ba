"""The trials that ship with the matrix, in matrices/tried/: a file for a stack, a line for a start."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.overlay import data_files
from envbuild.errors import InputError, SurroundingsError
from envbuild.files import write_atomic
from envbuild.formats import Model, load
from envbuild.matrix.evidence import plain_name, setup_digest
from envbuild.stack.record import Record

TRIED_FORMAT = 1


class Tried(Model, frozen=True, kw_only=True):
    """One start of an engine, which stands for a kind of model on one architecture."""

    kind: str
    gpu: str
    driver: int
    step: int = 0
    """0 for the line that the rules give. Each offer that followed a stop counts one more."""
    line: str = ""
    """Those of our variables and flags that are not about sizes, cards or parsers."""
    result: Literal["started", "failed", "inconclusive"]
    model: str
    made_from: str | None = None
    """The model whose config was changed to be like that of `model`."""
    card: str
    detail: str | None = None
    backends: dict[str, str] = {}
    limits: tuple[str, ...] = ()
    seconds: int = 0
    date: date
    setup: str
    """The `setup_of` the stack that was started."""
    base: str | None = None
    """That of the matrix's stack, if the model needed other packages than it has."""

    @property
    def started(self) -> str:
        return f"a likeness of {self.model}, made from {self.made_from}" if self.made_from else self.model

    @property
    def matrix_setup(self) -> str:
        return self.base or self.setup


class _TriedFile(Model, frozen=True):
    """Trials share most of their limits, so they name them by their keys here."""

    format: int
    limits: dict[str, str]
    trials: tuple[Tried, ...]


def setup_of(record: Record, gpu: str, catalog: Catalog) -> str:
    """Unlike evidence, a trial does not depend on the image around the wheels."""
    runtime = record.runtime
    parts = [record.hashes, record.python, runtime.command, runtime.env, setup_digest(record, gpu, catalog)]
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:12]


def tried_path(matrices: Path, stack: str) -> Path:
    return matrices / "tried" / f"{plain_name(stack)}.json"


def tried_files(matrices: Path) -> list[Path]:
    return data_files(matrices / "tried", "*.json")


def read_tried(path: Path) -> list[Tried]:
    """A missing file has none."""
    if not path.exists():
        return []
    file = load(path, _TriedFile, TRIED_FORMAT)
    try:
        return [replace(each, limits=tuple(file.limits[key] for key in each.limits)) for each in file.trials]
    except KeyError as error:
        raise InputError("bad-file", f"{path}: `limits` has no entry {error}.") from None


def tried_on(stack: str, folders: Iterable[Path]) -> list[Tried]:
    """A later folder's trials of a kind on an architecture replace an earlier one's."""
    found: list[Tried] = []
    for folder in dict.fromkeys(folders):
        found = _merged(found, read_tried(tried_path(folder, stack)))
    return found


def current_trials(record: Record, catalog: Catalog, more: Sequence[Path] = ()) -> list[Tried]:
    """Those for a stack of the matrix that still hold, in the catalog's folders and then in `more`."""
    trials = tried_on(record.name, [*catalog.folders, *more])
    setups = {gpu: setup_of(record, gpu, catalog) for gpu in record.archs} if trials else {}
    return [each for each in trials if each.matrix_setup == setups.get(each.gpu)]


def _merged(old: Sequence[Tried], new: Sequence[Tried]) -> list[Tried]:
    replaced = {(each.kind, each.gpu) for each in new}
    return [*(each for each in old if (each.kind, each.gpu) not in replaced), *new]


def outcomes(trials: Iterable[Tried]) -> list[Tried]:
    """The last start of each kind on each architecture."""
    ordered = sorted(trials, key=_order)
    return list({(each.kind, each.gpu): each for each in ordered}.values())


def change_tried(path: Path, new: Sequence[Tried] = (), dropped: Sequence[Tried] = ()) -> None:
    """Several processes may do so at once."""
    with _alone_in(path.parent):
        if trials := _merged([each for each in read_tried(path) if each not in dropped], new):
            write_atomic(path, _text(trials))
        else:
            path.unlink(missing_ok=True)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, since a file in it would ship."""
    import fcntl

    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SurroundingsError("cannot-write", f"Cannot write {folder}: {error.strerror}.") from error
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _order(trial: Tried) -> tuple[str, str, int, int]:
    return trial.kind, trial.gpu, trial.driver, trial.step


def _text(trials: Sequence[Tried]) -> str:
    def encoded(value: object) -> str:
        return msgspec.json.encode(value).decode()

    keys = {text: hashlib.sha256(text.encode()).hexdigest()[:8] for each in trials for text in each.limits}
    limits = ",\n".join(f'"{keys[text]}":{encoded(text)}' for text in sorted(keys))
    short = (replace(each, limits=tuple(map(keys.__getitem__, each.limits))) for each in trials)
    lines = ",\n".join(map(encoded, sorted(short, key=_order)))
    return f'{{"format":{TRIED_FORMAT},"limits":{{\n{limits}\n}},"trials":[\n{lines}\n]}}\n'
