"""Follows a server's log, and waits for it to turn healthy or to end."""

from __future__ import annotations

import collections
import contextlib
import shlex
import threading
import time
from pathlib import Path

import requests

from envbuild.errors import Refusal, SurroundingsError
from envbuild.files import write_atomic
from envbuild.progress import Progress
from envbuild.redact import redact
from envbuild.secret import find_secrets
from envbuild.serve.servers import Server

_LINES_KEPT = 5000
_PAUSE = 0.3


class Watch:
    """If the server fails, the end of its log goes to `log_file`."""

    def __init__(self, server: Server, health: str, log_file: Path, progress: Progress) -> None:
        self._server, self._health, self._log_file, self._progress = server, health, log_file, progress
        self._lines: collections.deque[str] = collections.deque(maxlen=_LINES_KEPT)
        launch = server.launch
        self._secrets = [secret.value for secret in find_secrets(launch.env, launch.flags)]
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def until_healthy(self, timeout: float | None) -> float:
        """The seconds that it took."""
        began = time.monotonic()
        with requests.Session() as session:
            session.trust_env = False  # No proxy leads to this machine.
            while True:
                with contextlib.suppress(requests.RequestException):
                    if session.get(self._health, timeout=5).ok:
                        return time.monotonic() - began
                if (code := self._server.exit_code()) is not None:
                    raise self._failure(f"ended with code {code} before it was healthy")
                if timeout and time.monotonic() - began > timeout:
                    raise self._failure(f"was not healthy after {timeout:g} s (--timeout)")
                time.sleep(_PAUSE)

    def until_it_ends(self) -> None:
        while (code := self._server.exit_code()) is None:
            time.sleep(1)
        if code:
            raise self._failure(f"ended with code {code}")

    def _read(self) -> None:
        # The stream breaks off when the container is removed.
        with contextlib.suppress(Exception):
            for chunk in self._server.log:
                for line in redact(chunk.decode(errors="replace"), self._secrets).splitlines():
                    self._lines.append(line)
                    self._progress.say(line)

    def _failure(self, what: str) -> Refusal:
        self._reader.join(2)
        hint = f" For the cause, run `{shlex.join(['envbuild', 'doctor', str(self._log_file)])}`."
        try:
            write_atomic(self._log_file, "".join(f"{line}\n" for line in list(self._lines)))
        except SurroundingsError:
            hint = ""
        return Refusal("server-failed", f"The server {what}.{hint}")
