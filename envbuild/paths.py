"""Where the shipped data and the cache are."""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

OWN_CACHE = "envbuild-cache"
_HASH = "[0-9a-f]" * 64


def shipped_root() -> Path:
    """The folder holding the shipped matrices/, lockfiles/ and dockerfiles/."""
    package = Path(__file__).resolve().parent
    checkout = package.parent
    return package / "shipped" if (package / "shipped").is_dir() else checkout


def cache_root() -> Path:
    """A folder in which everything is ours to delete; it may not exist yet.

    ENVBUILD_CACHE_DIR may hold anything, so the cache is a folder inside it.
    """
    import platformdirs

    default = platformdirs.user_cache_path("envbuild")
    chosen = Path(os.environ.get("ENVBUILD_CACHE_DIR") or default)
    if chosen == default:
        return default
    root = chosen / OWN_CACHE
    if not os.path.exists(root):
        for entry in list(_earlier_entries(chosen)):
            target = root / entry.relative_to(chosen)
            with contextlib.suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                entry.rename(target)
    return root


def _earlier_entries(folder: Path) -> Iterator[Path]:
    """What earlier releases kept in ENVBUILD_CACHE_DIR itself, as far as it is surely theirs.

    Other tools name blobs by their hash too, so one counts only if a note of ours lists it.
    """
    blobs: set[str] = set()
    for part in ("facts", "pages", "layers"):
        for entry in folder.glob(f"{part}/{_HASH}*.v1"):
            with contextlib.suppress(OSError, zlib.error, ValueError):
                if part == "layers":
                    blobs.update(
                        re.findall(f"sha256:({_HASH})", zlib.decompress(entry.read_bytes()).decode())
                    )
                yield entry
    yield from (blob for name in blobs if os.path.isfile(blob := folder / "blobs" / name))
    for mark in (f"bases/{_HASH}/listing.json", "builds/build-*/alive.lock"):
        yield from (found.parent for found in folder.glob(mark))
    yield from (home for home in folder.glob("rehearsals/*-sm_*") if os.path.islink(home / ".venv"))
