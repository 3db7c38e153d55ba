"""Where the shipped data and the cache are."""

from __future__ import annotations

import os
from pathlib import Path


def shipped_root() -> Path:
    """The folder holding the shipped matrices/, lockfiles/ and dockerfiles/."""
    package = Path(__file__).resolve().parent
    checkout = package.parent
    return package / "shipped" if (package / "shipped").is_dir() else checkout


def cache_root() -> Path:
    """The user's cache folder; it may not exist yet."""
    if chosen := os.environ.get("ENVBUILD_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("envbuild")
