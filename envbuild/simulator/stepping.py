"""Notices an engine that takes step after step, because the result that would end them is never computed."""

from __future__ import annotations

import time
from collections import Counter
from pathlib import Path

_SECONDS = 30
_LINES = 10
"""Each tells of 100 reads from the GPU. A step has one or a few, and a probe's reply has at most 24 steps."""
_LINES_AT_START = 2000
"""An engine may generate to warm up, but it may also read a scale of each of 70,000 matrices."""


class Stepping:
    """Follows the trace as it grows.

    It counts reads of the GPU's results, which neither a compiler nor a slow machine adds to.
    """

    def __init__(self, trace: Path, seconds: float = _SECONDS) -> None:
        self._trace, self._seconds = trace, seconds
        self._offset = 0
        self.noticed = False
        trace.touch()
        self.restart()

    def restart(self) -> None:
        """The engine has got further, as with a reply."""
        self._since = time.monotonic()
        self._lines: Counter[bytes] = Counter()

    def in_vain(self, has_started: bool = True) -> str | None:
        """A sentence, once the engine has long done nothing but repeat the kernels that it had launched."""
        with self._trace.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                self._offset += len(line)
                if line.startswith(b"launched\t"):
                    self.restart()
                elif line.startswith(b"stepped\t"):
                    self._lines[line] += 1
        seconds = time.monotonic() - self._since
        enough = _LINES if has_started else _LINES_AT_START
        if seconds < self._seconds or max(self._lines.values(), default=0) < enough:
            return None
        self.noticed = True
        return (
            f"the engine has repeated its steps for {seconds:.0f} s without producing the tokens of a reply"
        )
