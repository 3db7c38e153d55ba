"""The server under test: waiting for it, and telling why it no longer answers."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from envbuild.probe.client import Broken, Client, CutOff, Refused, Unreachable
from envbuild.probe.plan import Plan, Serve, Target
from envbuild.probe.process import Forked, Process, last_error
from envbuild.probe.session import Failed, Session

API_KEY_VARIABLES = ("ENVBUILD_API_KEY", "OPENAI_API_KEY")
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
_QUIET_AFTER_CRASH = 15.0
_STARTING = (500, 502, 503, 504)
_DYING_SECONDS = 2.0
_LOG_ENTRY = re.compile(r"\d\d:\d\d|INFO|WARN|DEBUG|%\|")
_ADDRESS = re.compile(r"\bon port \d+")


def api_key() -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in API_KEY_VARIABLES)), None)


class Server:
    """A server that something else started: only its replies are known."""

    def __init__(self, root: str, api: str, health: str) -> None:
        self.api = api
        self.health = root + health
        self.started = time.monotonic()
        self.unreachable: str | None = None

    def watch(self) -> None:
        """Raise if the server is known to be past answering."""

    def explain(self, failure: Failed) -> Failed:
        """The failure, with what is known of the server's state."""
        if isinstance(failure, Refused) and failure.status in (401, 403):
            return Failed(f"{failure.detail}; put the server's key in {API_KEY_VARIABLES[0]}")
        return failure

    def log(self) -> str | None:
        return None

    def wait(self, client: Client, session: Session) -> str:
        """Poll until healthy. The OpenAI API has no health route, so the model list may stand in."""
        while True:
            try:
                client.get(self.health)
                return "healthy"
            except Unreachable as failure:
                self.unreachable = failure.detail
                raise
            except Refused as refusal:
                if refusal.status in (404, 405) and self.health != f"{self.api}/models":
                    self.health = f"{self.api}/models"
                    continue
                if refusal.status not in _STARTING or session.remaining < 1:
                    raise
            time.sleep(0.25)


class OwnServer(Server):
    """A server in a child process, so its log and its end are known too."""

    def __init__(self, process: Process, serve: Serve) -> None:
        root = f"http://127.0.0.1:{serve.port}"
        super().__init__(root, f"{root}/v1", serve.health)
        self._process = process
        self._poll = f'"GET {serve.health} '
        self._listens = False
        self._last_log = ("", self.started)
        self.why_stuck: Callable[[bool], str | None] = lambda _listens: None
        """Asked while the server is waited for, and told whether it listens yet."""

    def watch(self) -> None:
        if self._process.wait(0) is not None:
            raise Broken("the server is gone")
        if why := self.why_stuck(self._listens):
            raise Stalled(why)
        # A server whose worker thread has died keeps listening, and would be waited for in vain.
        log = self.log()
        if log != self._last_log[0] or not self._listens:
            self._last_log = (log, time.monotonic())
        elif time.monotonic() - self._last_log[1] > _QUIET_AFTER_CRASH and ends_in_traceback(log):
            raise Stalled(f"the server still runs, but has been silent since an exception{last_error(log)}")

    def explain(self, failure: Failed) -> Failed:
        if self._process.wait(_DYING_SECONDS if isinstance(failure, Broken | Refused) else 0) is None:
            return Failed(super().explain(failure).detail, self.log())
        ending = self._process.ending("the server")
        detail = (
            f"{failure.detail}; {ending.detail}" if isinstance(failure, CutOff | Refused) else ending.detail
        )
        return Failed(detail, self._without_polls(ending.log), ending.signal)

    def log(self) -> str:
        return self._without_polls(self._process.log())

    def _without_polls(self, log: str) -> str:
        return "".join(line for line in log.splitlines(keepends=True) if self._poll not in line)

    def wait(self, client: Client, session: Session) -> str:
        while session.remaining:
            self.watch()
            try:
                client.get(self.health)
            except Stalled:
                raise
            except Broken:
                pass
            except Refused as refusal:
                self._listens = True
                if refusal.status not in _STARTING:
                    raise
            else:
                self._listens = True
                return f"healthy after {time.monotonic() - self.started:.1f} s"
            # Slower as time passes, so that the polls never crowd the log.
            time.sleep(min(session.remaining, max(0.1, (time.monotonic() - self.started) / 50)))
        raise Failed("the server hangs: not healthy within the time limit (--timeout)")


def start_server(
    plan: Plan,
    serve: Serve,
    target: Target,
    model: str,
    env: Mapping[str, str],
    session: Session,
    cleanup: ExitStack,
) -> OwnServer | None:
    """The check `start`. The server runs until `cleanup` closes."""
    server = None

    def launch() -> str:
        nonlocal server
        process = (Forked if plan.imports else Process)(plan.command_for(target, model), env)
        server = OwnServer(cleanup.enter_context(process), serve)
        return f"started {plan.command[0]}"

    session.check("start", launch, [target.arch])
    return server


class ServerChecks:
    """Checks whose failures say what became of the server. Once it is gone, the rest are skipped."""

    def __init__(self, server: Server, session: Session, arch: str | None) -> None:
        self.client = Client(server.api, session, api_key(), server.watch)
        self._server = server
        self._session = session
        self._arch = arch

    def run(self, name: str, action: Callable[[], str]) -> bool:
        def explained() -> str:
            try:
                return action()
            except Failed as failure:
                if isinstance(failure, Broken):
                    self._session.blocked = f"the server stopped answering during `{name}`"
                raise self._server.explain(failure) from None

        return self._session.check(name, explained, [self._arch])

    def health(self) -> float | None:
        """Returns the seconds that our own server took to become healthy."""
        if not self.run("health", lambda: self._server.wait(self.client, self._session)):
            self._session.blocked = "the server did not become healthy"
            return None
        if isinstance(self._server, OwnServer):
            return round(time.monotonic() - self._server.started, 1)
        return None

    def alive(self) -> None:
        def still_healthy() -> str:
            self._server.watch()
            self.client.get(self._server.health)
            return "still running and healthy"

        self.run("alive", still_healthy)


class Stalled(Broken):
    """The process lives, but its work has ended."""


def ends_in_traceback(log: str) -> bool:
    """Whether nothing was logged after the last traceback, whose message may have several lines.

    The line that announces the address does not count: it races with a worker that dies while loading.
    """
    _, found, rest = log.rpartition("Traceback (most recent call last):\n")
    after = [line for line in rest.splitlines() if not line.startswith(" ")]
    return bool(found) and not any(
        _LOG_ENTRY.search(line) and not _ADDRESS.search(line) for line in after[1:]
    )
