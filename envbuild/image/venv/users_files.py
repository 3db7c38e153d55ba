"""Finds what the user put into an environment, and moves it out of an install's way."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.image.venv.damage import damaged_files, record_rows
from envbuild.stack.installed import OWN_FOLDER, Installed, Receipt, receipt_file


def place_to_keep(folder: Path) -> Path:
    """It is made by the first file that goes there."""
    return folder / OWN_FOLDER / "changed" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def set_aside(paths: Iterable[Path], folder: Path, kept: Path) -> None:
    for path in list(paths):
        if os.path.lexists(path):
            aside = kept / path.relative_to(folder)
            aside.parent.mkdir(parents=True, exist_ok=True)
            path.rename(aside)


def edited(folder: Path, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if _is_newer(path, folder)]


def rival_files(installed: Installed, packages: Sequence[str]) -> list[Path]:
    """The files of other builds of `packages`, which the user installed in their place."""
    ours = set(map(_project, packages))
    rivals = [
        info
        for info in installed.site_packages.glob("*.dist-info")
        if _project(info.stem) in ours and (info.stem not in packages or _reinstalled(info, installed.folder))
    ]
    listed = (path for info in rivals for path in _listed(info) if not path.is_relative_to(info))
    inside = (path for path in listed if path.resolve().is_relative_to(installed.folder) and path.is_file())
    return [*inside, *rivals]


def added_files(folder: Path, previous: Receipt, new: Path) -> Iterator[Path]:
    """All that `previous` did not install, or that changed since. `new` shows what no RECORD lists."""
    ours: set[Path] = set()
    for info in folder.glob("lib/*/site-packages/*.dist-info"):
        if info.stem in previous.packages and not _reinstalled(info, folder):
            ours.update(_listed(info))
    changed = set(
        damaged_files(Installed(folder, previous.record), previous.packages) if previous.record else ()
    )
    for entry in previous.entries:
        for path in _files(folder / entry):
            made_again = os.path.lexists(new / path.relative_to(folder))
            if path in changed or (path not in ours and (not made_again or _is_newer(path, folder))):
                yield path


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir() and not path.is_symlink():
        for entry in path.iterdir():
            if entry.name != "__pycache__":
                yield from _files(entry)
    elif os.path.lexists(path):
        yield path


def _project(package: str) -> str:
    return canonicalize_name(package.rpartition("-")[0])


def _listed(info: Path) -> list[Path]:
    return [Path(os.path.normpath(info.parent / row[0])) for row in record_rows(info / "RECORD")]


def _reinstalled(info: Path, folder: Path) -> bool:
    """pip and uv sign what they install. We do not."""
    return (info / "INSTALLER").exists() and _is_newer(info / "INSTALLER", folder)


def _is_newer(path: Path, folder: Path) -> bool:
    return path.lstat().st_mtime_ns > receipt_file(folder).stat().st_mtime_ns
