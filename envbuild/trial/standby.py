"""Keeps an engine's imports from one trial to the next. They take most of a small model's start."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from envbuild.image.direct.store import open_store
from envbuild.probe.events import Ended, Event
from envbuild.probe.listening import parse_event
from envbuild.probe.plan import Plan
from envbuild.probe.program import program_source
from envbuild.sandbox.run import Sandbox

MERGED_TEXT = {
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "encoding": "utf-8",
    "errors": "replace",
}


class Standby:
    """One sandbox, for as long as the plans have one environment, one machine and the same variables.

    It can read `folder`, so that is where their models must be.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._open = ExitStack()
        self._process: subprocess.Popen[str] | None = None
        self._suits: Sequence[object] = ()

    def close(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._open.close()

    def events(self, plan: Plan, sandbox: Sandbox, python: Path) -> Iterator[Event]:
        """They end early if the process dies. The next plan then gets a new one."""
        file = self.folder / "plan.json"
        file.write_text(plan.to_json(), "utf-8")
        (target,) = plan.targets
        needs = (sandbox, target.machine, target.env, plan.imports)
        if self._process is None or needs != self._suits:
            self.close()
            self._process, self._suits = self._start(sandbox, python, file), needs
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(file, file=self._process.stdin, flush=True)
        for event in filter(None, map(parse_event, self._process.stdout)):
            yield event
            if isinstance(event, Ended):
                return
        self.close()

    def _start(self, sandbox: Sandbox, python: Path, plan: Path) -> subprocess.Popen[str]:
        program = self.folder / "program.py"
        program.write_text(program_source("standby"), encoding="utf-8")
        self._open.enter_context(open_store())  # The environment is not evicted between two trials.
        sandbox = replace(sandbox, readable=[*sandbox.readable, self.folder])
        started = sandbox.start([python, "-I", program, plan], stdin=subprocess.PIPE, **MERGED_TEXT)
        return self._open.enter_context(started)
