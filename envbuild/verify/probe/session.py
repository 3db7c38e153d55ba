"""Runs checks under one time limit and reports each as an event."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

MARKER = "envbuild"
"""The key that names an event's kind, and tells its line from other output."""

Event = dict[str, Any]


class Failed(Exception):
    """A check's answer is no. `log` is the output of the process at fault."""

    def __init__(self, detail: str, log: str = "", signal: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.log = log
        self.signal = signal


class Skipped(Exception):
    """A check cannot run. A level with a skipped check is not reached."""


class Session:
    def __init__(self, timeout: float, sink: Callable[[Event], None]) -> None:
        self._ends = time.monotonic() + timeout
        self._sink = sink
        self.failed = False
        self.blocked: str | None = None
        """While set, the reason for which checks are skipped."""

    @property
    def remaining(self) -> float:
        return max(0.0, self._ends - time.monotonic())

    def emit(self, kind: str, **fields: object) -> None:
        self._sink({MARKER: kind, **fields})

    def check(self, name: str, action: Callable[[], str], gpus: Sequence[str | None] = (None,)) -> bool:
        """Run `action`, which returns what it proved or raises. The result holds for each of `gpus`."""
        started = time.monotonic()
        result = self._attempt(action)
        self.failed |= result["status"] != "passed"
        for gpu in gpus:
            self.emit("check", name=name, gpu=gpu, seconds=round(time.monotonic() - started, 2), **result)
        return result["status"] == "passed"

    def _attempt(self, action: Callable[[], str]) -> dict[str, str | None]:
        if self.blocked:
            return {"status": "skipped", "detail": self.blocked}
        try:
            if not self.remaining:
                raise Failed("the time limit (--timeout) ran out before this check")
            return {"status": "passed", "detail": action()}
        except Skipped as reason:
            return {"status": "skipped", "detail": str(reason)}
        except Exception as error:
            failure = as_failure(error)
            if not self.remaining:
                self.blocked = "the time limit ran out"
            return {
                "status": "failed",
                "detail": failure.detail,
                "log": failure.log,
                "signal": failure.signal,
            }


def as_failure(error: BaseException) -> Failed:
    if isinstance(error, Failed):
        return error
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    detail = f"{type(error).__name__}: {' '.join(lines)[:400]}"
    return Failed(detail, "".join(traceback.format_exception(error)))


def some(items: Sequence[str], shown: int = 3) -> str:
    """The first few of a list, for one line."""
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return "; ".join(items[:shown]) + rest
