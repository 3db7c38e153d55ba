"""The serve check, on a server that this program starts or on one that already runs."""

from __future__ import annotations

import importlib
import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from envbuild.verify.probe import gpu
from envbuild.verify.probe.client import Broken, Client, Refused, Unreachable
from envbuild.verify.probe.conversation import ON_CPU, ON_GPU, Budget, Conversation
from envbuild.verify.probe.plan import Plan, Serve, Target
from envbuild.verify.probe.process import Process, isolated, last_error
from envbuild.verify.probe.session import Failed, Session, Skipped

API_KEY_VARIABLES = ("ENVBUILD_API_KEY", "OPENAI_API_KEY")
MODEL_FILES_LEFT_OUT = (
    "*.onnx",
    "*.onnx_data",
    "*.gguf",
    "*.h5",
    "*.msgpack",
    "onnx/*",
    "original/*",
    "runs/*",
)
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
_STARTING = (500, 502, 503, 504)
_DYING_SECONDS = 2.0
_QUIET_AFTER_CRASH = 20.0
_THREAD_CRASH = re.compile(r"^Exception in thread .*\nTraceback .*\n(?:[ \t].*\n|\n)+\S.*\n?\Z", re.MULTILINE)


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
        self._tail = ("", self.started)

    def watch(self) -> None:
        if self._process.wait(0) is not None:
            raise Broken("the server is gone")
        # A server whose worker thread has died stays healthy, and leaves every request waiting.
        tail = self._process.log(10_000)
        if tail != self._tail[0]:
            self._tail = (tail, time.monotonic())
        elif time.monotonic() - self._tail[1] > _QUIET_AFTER_CRASH and _THREAD_CRASH.search(tail):
            raise Broken(f"the server hangs after one of its threads died{last_error(tail)}")

    def explain(self, failure: Failed) -> Failed:
        if self._process.wait(_DYING_SECONDS if isinstance(failure, Broken | Refused) else 0) is None:
            return Failed(failure.detail, self._process.log())
        ending = self._process.ending("the server")
        if isinstance(failure, Broken) and "stream" not in failure.detail:
            return ending
        return Failed(f"{failure.detail}; {ending.detail}", ending.log, ending.signal)

    def log(self) -> str:
        return self._process.log()

    def wait(self, client: Client, session: Session) -> str:
        while session.remaining:
            self.watch()
            try:
                client.get(self.health)
                return "healthy"
            except (Broken, Refused) as failure:
                if isinstance(failure, Refused) and failure.status not in _STARTING:
                    raise
            time.sleep(0.25)
        raise Failed("the server hangs: not healthy within the time limit (--timeout)")


def check_server(
    server: Server, session: Session, budget: Budget, model: str | None, arch: str | None
) -> None:
    """Ask the questions. The closing `server` event holds what the host still has to judge."""
    client = Client(server.api, session, api_key(), server.watch)
    talk = Conversation(client, session, budget, model)

    def check(name: str, action: Callable[[], str]) -> bool:
        def explained() -> str:
            try:
                return action()
            except Failed as failure:
                if isinstance(failure, Broken):
                    session.blocked = f"the server stopped answering during `{name}`"
                raise server.explain(failure) from None

        return session.check(name, explained, [arch])

    def alive() -> str:
        server.watch()
        client.get(server.health)
        return "still running and healthy"

    startup = None
    if not check("health", partial(server.wait, client, session)):
        session.blocked = "the server did not become healthy"
    elif isinstance(server, OwnServer):
        startup = round(time.monotonic() - server.started, 1)
    must_be_listed = model is not None and not isinstance(server, OwnServer)
    if not check("model-list", partial(talk.model_list, must_be_listed)) and not isinstance(
        server, OwnServer
    ):
        session.blocked = session.blocked or "there is no model to ask"
    sound = [check("answer", talk.answer), check("stop-token", talk.stop_token)]
    harder = {
        "streaming": talk.streaming,
        "long-generation": talk.long_generation,
        "concurrent": talk.concurrent,
    }
    for name, action in harder.items():
        check(name, action if all(sound) else _pointless)
    check("alive", alive)
    session.emit(
        "server",
        gpu=arch,
        model=talk.model,
        answers=talk.answers,
        log=server.log(),
        startup_seconds=startup,
        tokens_per_second=talk.tokens_per_second,
    )


def _pointless() -> str:
    raise Skipped("the first answer was not sound")


def download(repository: str, revision: str | None) -> str:
    """Runs isolated. Every engine depends on the hub's client."""
    hub = importlib.import_module("huggingface_hub")
    return str(hub.snapshot_download(repository, revision=revision, ignore_patterns=MODEL_FILES_LEFT_OUT))


def check_served(plan: Plan, serve: Serve, target: Target, session: Session) -> None:
    """The GPU probes, then the engine's own server."""
    on_gpu = target.arch != "cpu"
    if on_gpu and not gpu.check_gpu(target, session):
        return
    folder = serve.model

    def fetch() -> str:
        nonlocal folder
        folder = isolated(download, serve.model, serve.revision, seconds=session.remaining, env=target.env)
        return f"downloaded {serve.model}"

    if not os.path.isabs(folder) and not session.check("model-download", fetch, [target.arch]):
        return
    with ExitStack() as cleanup:
        servers = []

        def launch() -> str:
            process = cleanup.enter_context(
                Process(plan.command_for(target, folder), {**_OFFLINE, **target.env})
            )
            servers.append(OwnServer(process, serve))
            return f"started {plan.command[0]}"

        if session.check("start", launch, [target.arch]):
            check_server(servers[0], session, ON_GPU if on_gpu else ON_CPU, folder, target.arch)
