"""The checks of level `rehearsed`: the image's own server on a simulated GPU."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from envbuild.probe import installed
from envbuild.probe.compilers import c_compiler
from envbuild.probe.conversation import ON_GPU
from envbuild.probe.counting import Counting
from envbuild.probe.events import SimulatorRan, Waiting
from envbuild.probe.plan import Plan, Serve, Target
from envbuild.probe.server import NO_TELEMETRY, OwnServer, ServerChecks, start_server
from envbuild.probe.session import Failed, Session
from envbuild.probe.tasks import ask_adapters, questions
from envbuild.probe.tokens import compare_tokenizer
from envbuild.simulator.build import CannotBuild, Simulator, build
from envbuild.simulator.machine import Machine
from envbuild.simulator.stepping import Stepping
from envbuild.simulator.trace import Trace, read_trace

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 30
_TUNING_RESULTS = ("*.best_config", "*.autotune.json", "autotune*/**/*.json", "*_autotune*/**/*.json")


@contextmanager
def simulated(machine: Machine, built: str | None = None) -> Iterator[Simulator]:
    """The stand-ins, compiled into a folder that is removed afterwards, unless they are `built`."""
    if built:
        yield Simulator(Path(built))
        return
    with tempfile.TemporaryDirectory(prefix="envbuild-simulator-") as folder:
        try:
            simulator = build(machine, installed.site_packages(), Path(folder), [c_compiler()])
        except Failed as failure:
            raise CannotBuild(failure.detail) from None
        yield simulator


def server_env(target: Target, simulator: Simulator) -> dict[str, str]:
    """The hub is not set offline, so that what the engine would fetch from it shows."""
    return {**NO_TELEMETRY, **target.env, **simulator.env({**os.environ, **target.env})}


def check_rehearsed(plan: Plan, serve: Serve, target: Target, session: Session) -> None:
    assert target.machine is not None
    started = time.monotonic()
    log, startup, stuck = "", None, False
    try:
        with simulated(target.machine, plan.simulator) as simulator:
            env = server_env(target, simulator)
            with ExitStack() as cleanup:
                if server := start_server(plan, serve, target, serve.model, env, session, cleanup):
                    stepping = Stepping(simulator.trace)
                    startup = _question(server, stepping, serve, target, session)
                    log, stuck = server.log(), stepping.noticed
            trace = read_trace(simulator.trace, installed.site_packages())
            if stuck:
                trace.limits.append("a kernel whose result the engine waits for")
    except CannotBuild as error:
        trace = Trace(limits=[f"the stand-ins did not build: {error}"])
        session.check("start", _not_started, [target.arch])
    _forget_tuning(Path.home())
    seconds = round(time.monotonic() - started, 1)
    session.emit(SimulatorRan(target.arch, trace, log, startup, seconds, timed_out=not session.remaining))


def _not_started() -> str:
    raise Failed("there is no simulated GPU to start on")


def _question(
    server: OwnServer, stepping: Stepping, serve: Serve, target: Target, session: Session
) -> float | None:
    """Returns the seconds that the server took to become healthy."""
    checks = ServerChecks(server, session, target.arch)
    talk = Counting(checks.client, session, ON_GPU, serve.model)
    server.why_stuck = stepping.in_vain

    def ask(name: str, action: Callable[[], str]) -> bool:
        stepping.restart()
        return checks.run(name, action)

    with _signs_of_life(server, session):
        startup = checks.health()
        ask("model-list", lambda: talk.model_list(must_be_listed=False))
        chats = serve.task == "generate"
        first: dict[str, Callable[[], str]] = {"whole-request": talk.whole}
        if not chats:
            asked = questions(serve.task, computes=False)
            first = {name: partial(question, checks.client, talk.model) for name, question in asked.items()}
        if not all(ask(name, action) for name, action in first.items()):
            session.blocked = session.blocked or "the first request failed"
        if serve.adapters:
            ask("adapters", partial(ask_adapters, serve.adapters, serve.task, False, checks.client, talk))
        if serve.trying:
            ask("tokenizer", partial(compare_tokenizer, checks.client, serve.trying, serve.model, talk.model))
        elif chats:
            ask("streaming", talk.streamed)
            ask("concurrent", talk.several)
        for kind in serve.media if chats else ():
            ask(kind, partial(talk.with_media, kind))
        stepping.restart()
        checks.alive()
    return startup


@contextmanager
def _signs_of_life(server: OwnServer, session: Session) -> Iterator[None]:
    done = threading.Event()

    def tell() -> None:
        while not done.wait(_SECONDS_BETWEEN_SIGNS_OF_LIFE):
            last_line = "".join(server.log().strip().splitlines()[-1:])
            session.emit(Waiting(f"{time.monotonic() - server.started:.0f} s: {last_line}"))

    thread = threading.Thread(target=tell, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _forget_tuning(home: Path) -> None:
    """The home folder is kept for its compiled code. What was chosen by simulated timings must not last."""
    for pattern in _TUNING_RESULTS:
        for path in list(home.rglob(pattern)):
            path.unlink(missing_ok=True)
