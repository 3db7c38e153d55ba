"""Finds the files of an environment that were deleted or changed after it was installed."""

from __future__ import annotations

import csv
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from envbuild.image.direct.installation import hash_and_size
from envbuild.stack.installed import Installed, receipt_file

_CHUNK = 1 << 20


def damaged_files(installed: Installed, packages: Sequence[str]) -> list[Path]:
    """Those that are not as the RECORDs of `packages` list them.

    Only what was touched after the receipt was written is read. That keeps it quick, and a wheel whose
    RECORD was wrong from the start is no damage.
    """
    since = receipt_file(installed.folder).stat().st_mtime_ns
    found = [] if (config := installed.folder / "pyvenv.cfg").is_file() else [config]
    # Of two wheels with one path, either may have written it.
    hashes: dict[str, set[str]] = defaultdict(set)
    for package in packages:
        record = installed.site_packages / f"{package}.dist-info/RECORD"
        rows = record_rows(record)
        if not rows:
            found.append(record)
        for name, digest, _size in rows:
            if digest.startswith("sha256="):
                hashes[os.path.normpath(f"{installed.site_packages}/{name}")].add(digest)
    found += (Path(path) for path in hashes if _touched(path) > since and _hash(path) not in hashes[path])
    return sorted(found)


def record_rows(record: Path) -> list[list[str]]:
    """None of a RECORD that cannot be read."""
    try:
        with record.open(encoding="utf-8", newline="") as stream:
            rows = list(filter(None, csv.reader(stream)))
    except (OSError, ValueError, csv.Error):
        return []
    return rows if all(len(row) == 3 and "\0" not in row[0] for row in rows) else []


def _touched(path: str) -> int:
    """Any write moves a file's ctime, and a removal that of its folder. No program can set it back."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return _touched(os.path.dirname(path))


def _hash(path: str) -> str | None:
    try:
        with open(path, "rb") as stream:
            return hash_and_size(iter(lambda: stream.read(_CHUNK), b""))[0]
    except OSError:
        return None
