"""A Python program's command, carried out by a fork of this process, which keeps what has been imported."""

from __future__ import annotations

import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from typing import NoReturn


class Fork:
    """As a Popen in a session of its own, with no input, and with both outputs in the file `output`."""

    def __init__(self, command: Sequence[str], output: int) -> None:
        self._command = command
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            _become(command, output)

    def wait(self, timeout: float | None = None) -> int:
        began = time.monotonic()
        while self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
            elif timeout is not None and time.monotonic() - began >= timeout:
                raise subprocess.TimeoutExpired(self._command, timeout)
            else:
                time.sleep(0.02)
        return self.returncode


def _become(command: Sequence[str], output: int) -> NoReturn:
    """It must never return into the parent's code."""
    code = 1
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for source, stream in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
            os.dup2(source, stream)
        _run(command)
        code = 0
    except SystemExit as leaving:
        if isinstance(leaving.code, int | None):
            code = leaving.code or 0
        else:
            print(leaving.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _run(command: Sequence[str]) -> None:
    """`python -m MODULE ...`, or a script in Python."""
    if list(command[1:2]) == ["-m"]:
        sys.argv = list(command[2:])
        runpy.run_module(command[2], run_name="__main__", alter_sys=True)
    else:
        sys.argv = list(command)
        runpy.run_path(shutil.which(command[0]) or command[0], run_name="__main__")
