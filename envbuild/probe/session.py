"""Runs checks under one time limit and reports each as an event."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace

from envbuild.probe.events import Checked, Event, Source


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
    def __init__(
        self, timeout: float, sink: Callable[[Event], None], source: Source | None = "image"
    ) -> None:
        self._ends = time.monotonic() + timeout
        self.emit = sink
        self.source = source
        """Where the checks that run now get their results from."""
        self.failed = False
        self.blocked: str | None = None
        """While set, the reason for which checks are skipped."""

    @property
    def remaining(self) -> float:
        return max(0.0, self._ends - time.monotonic())

    def check(self, name: str, action: Callable[[], str], gpus: Sequence[str | None] = (None,)) -> bool:
        """Run `action`, which returns what it proved or raises. The result holds for each of `gpus`."""
        started = time.monotonic()
        result = self._attempt(name, action)
        self.failed |= result.status != "passed"
        for gpu in gpus:
            self.emit(
                replace(result, gpu=gpu, seconds=round(time.monotonic() - started, 2), source=self.source)
            )
        return result.status == "passed"

    def _attempt(self, name: str, action: Callable[[], str]) -> Checked:
        if self.blocked:
            return Checked(name, "skipped", self.blocked)
        try:
            if not self.remaining:
                raise Failed("the time limit (--timeout) ran out before this check")
            return Checked(name, "passed", action())
        except Skipped as reason:
            return Checked(name, "skipped", str(reason))
        except Exception as error:
            failure = as_failure(error)
            if not self.remaining:
                self.blocked = "the time limit ran out"
            return Checked(name, "failed", failure.detail, log=failure.log, signal=failure.signal)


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
