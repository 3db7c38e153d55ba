"""Child processes. Native code runs only in these, so a crash or a hang is a result and not the end."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

from envbuild.probe.fork import Fork
from envbuild.probe.session import Failed, as_failure

T = TypeVar("T")

_LOG_BYTES = 200_000
"""Kept from each end of a log: a fall-back shows at its start, a crash at its end."""
UNBUFFERED = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
ROOT = Path(__file__).resolve().parents[2]
_TASK = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as p; p.task_main(*sys.argv[2:])"


class Process:
    """A command in a process group of its own, with its output in a file. Leaving kills the group."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            self._child = self._start(command, env or {})
        except OSError as error:
            self._output.close()
            raise Failed(f"cannot run {command[0]}: {error.strerror}") from None

    def _start(self, command: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes] | Fork:
        return subprocess.Popen(
            command,
            env={**os.environ, **UNBUFFERED, **env},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._output.close()

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if it still runs after `seconds`."""
        try:
            return self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def log(self, limit: int = _LOG_BYTES) -> str:
        handle = self._output.fileno()
        size = os.fstat(handle).st_size
        if size <= 2 * limit:
            raw = os.pread(handle, size, 0)
        else:
            raw = os.pread(handle, limit, 0) + b"\n[...]\n" + os.pread(handle, limit, size - limit)
        return raw.decode(errors="replace")

    def ending(self, who: str) -> Failed:
        """How the process ended, as a failure."""
        code = self._child.wait()
        # A shell wrapper reports its child's signal as 128 and the number.
        number = -code if code < 0 else code - 128
        if number in set(signal.Signals):
            name = signal.Signals(number).name
            how = f"ended by {name} ({signal.strsignal(number)})"
            return Failed(f"{who} was {how}", f"{self.log()}\n{how}", name)
        return Failed(f"{who} exited with code {code}{last_error(self.log())}", self.log())


class Forked(Process):
    """This process must have been started with `env`, since its imports have read it."""

    def _start(self, command: Sequence[str], env: Mapping[str, str]) -> Fork:
        return Fork(command, self._output.fileno())


def last_error(log: str) -> str:
    """The line of a log that most likely says what went wrong, after a colon."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    telling = [line for line in lines if "error" in line.lower() and ": " in line] or lines
    return f": {telling[-1][:300]}" if telling else ""


def run(command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None) -> str:
    """A command's whole output. Fails unless it exits with 0 in time."""
    name = Path(command[0]).name
    with Process(command, env) as process:
        code = process.wait(seconds)
        if code is None:
            raise Failed(f"{name} was still running at the time limit", process.log())
        if code:
            raise process.ending(name)
        return process.log(sys.maxsize)


def isolated(
    task: Callable[..., T], *args: object, seconds: float, env: Mapping[str, str] | None = None
) -> T:
    """Call a function of this program in a new interpreter. Arguments and result go through JSON."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "task.json")
        exchange.write_text(json.dumps({"args": args}))
        command = [sys.executable, "-c", _TASK, str(ROOT), task.__module__, task.__name__, str(exchange)]
        with Process(command, env) as process:
            if process.wait(seconds) is None:
                raise Failed("the probe was still running at the time limit", process.log())
            outcome = json.loads(exchange.read_text())
            if "result" in outcome:
                return cast(T, outcome["result"])
            if "failed" in outcome:
                raise Failed(outcome["failed"], process.log() + outcome["log"], outcome["signal"])
            raise process.ending("the probe")


def task_main(module: str, function: str, exchange: str) -> NoReturn:
    """The child's side of `isolated`."""
    outcome: dict[str, Any]
    try:
        task = getattr(importlib.import_module(module), function)
        outcome = {"result": task(*json.loads(Path(exchange).read_text())["args"])}
    except Exception as error:
        failure = as_failure(error)
        outcome = {"failed": failure.detail, "log": failure.log, "signal": failure.signal}
    Path(exchange).write_text(json.dumps(outcome))
    # Engines start threads on import that would keep the interpreter from ending.
    os._exit(0)
