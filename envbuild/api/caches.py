"""`cache`."""

from __future__ import annotations

from envbuild.image.cache import CacheContents
from envbuild.image.storage import stored


def cache(*, clear: bool = False, volumes: bool = False) -> CacheContents:
    """What the cache holds; with `clear`, what it held. `volumes` clears the rehearsals' volumes too."""
    return stored(clear, volumes)
