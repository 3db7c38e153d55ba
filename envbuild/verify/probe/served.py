"""The serve check, on a server that this program starts or on one that already runs."""

from __future__ import annotations

import importlib
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from envbuild.verify.probe import gpu
from envbuild.verify.probe.client import Broken, Client
from envbuild.verify.probe.conversation import ON_CPU, ON_GPU, Budget, Conversation
from envbuild.verify.probe.plan import Plan, Serve, Target
from envbuild.verify.probe.process import Process, isolated
from envbuild.verify.probe.server import OwnServer, Server, api_key
from envbuild.verify.probe.session import Failed, Session, Skipped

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
