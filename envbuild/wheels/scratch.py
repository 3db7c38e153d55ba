"""Temporary files that vanish with the process, however it ends."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from envbuild.errors import SurroundingsError
from envbuild.paths import cache_root

READERS = min(4, os.cpu_count() or 1)
"""How many libraries are unpacked at once."""


@contextmanager
def scratch_file(purpose: str) -> Iterator[IO[bytes]]:
    """A nameless file, in the cache folder if that is writable: the system's folder is often in memory."""
    folder = str(cache_root())
    try:
        try:
            cache_root().mkdir(parents=True, exist_ok=True)
            stream = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError:
            folder = tempfile.gettempdir()
            stream = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        with stream:
            yield stream
    except OSError as error:
        raise SurroundingsError(
            "cannot-write",
            f"Cannot keep {purpose} in {folder}: {error.strerror}. Free space or set ENVBUILD_CACHE_DIR.",
        ) from error
