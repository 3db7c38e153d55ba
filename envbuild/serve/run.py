"""Builds or installs the stack that was made for a model, and starts it on this machine."""

from __future__ import annotations

import json
import re
import shlex
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError, SurroundingsError, known_on_failure
from envbuild.hardware.detect import LocalGpu, detect
from envbuild.image import daemon
from envbuild.image.build import ensure_built
from envbuild.image.options import BuildOptions
from envbuild.image.venv.run import InstallOptions, default_folder, install
from envbuild.make.outcome import ModelPlan, Outcome
from envbuild.models.fetch import LocalModel, fetch_model, local_model
from envbuild.progress import SILENT, Progress
from envbuild.serve.admission import Admission
from envbuild.serve.gateway import gateway
from envbuild.serve.servers import HOST, Launch, Server, in_container, in_environment
from envbuild.serve.watch import Watch
from envbuild.stack.record import Record
from envbuild.verify.targets import cards_for, why_not_here

_TRUST = "--trust-remote-code"


@dataclass(frozen=True)
class ServeOptions:
    """Without `venv`, a container is used if a Docker Engine answers. `arguments` go to the engine."""

    port: int = 8000
    arguments: tuple[str, ...] = ()
    venv: bool = False
    trust_remote_code: bool = False
    timeout: float | None = None
    build: BuildOptions = field(default_factory=BuildOptions)
    origins: tuple[str, ...] = ()
    """Those of the web pages that may call the server."""


@dataclass(frozen=True)
class Serving:
    """A healthy server. It runs from `image`, or else from the environment `folder`."""

    outcome: Outcome
    url: str
    """The root of its OpenAI API."""
    model: str
    """The name to put in a request."""
    image: str | None
    folder: Path | None
    startup_seconds: float
    wait: Callable[[], None]
    """Returns when the server ends, and raises if it failed."""

    @property
    def curl(self) -> str:
        question = {
            "model": self.model,
            "messages": [{"role": "user", "content": "Hello!"}],
            "max_tokens": 32,
        }
        kind = "Content-Type: application/json"
        return shlex.join(["curl", f"{self.url}/chat/completions", "-H", kind, "-d", json.dumps(question)])


def gpus_to_serve_on(named: tuple[str, ...], catalog: Catalog, progress: Progress) -> tuple[str, ...]:
    """What to ask `make` for. With no name it takes this machine's GPUs, of which there may be none."""
    if named or detect(catalog.gpus):
        return named
    progress.say("nvidia-smi shows no GPU here, so the CPU serves.")
    return ("cpu",)


@contextmanager
def serve(
    outcome: Outcome, options: ServeOptions, out: Path, catalog: Catalog, progress: Progress = SILENT
) -> Iterator[Serving]:
    """The server runs until the block is left. What is quick to find wrong comes before the downloads."""
    stack, record, plan = outcome.stack, outcome.stack.record, outcome.models[0]
    with known_on_failure({"stack": record.name, "stack_id": record.stack_id}):
        _check_port(options.port)
        cards = _cards(record, plan, catalog)
        _check_arguments(record, plan, options)
        in_docker = not options.venv and _has_docker(progress)
        name = str(plan.model.folder or plan.model.name)
        revision = f"@{plan.model.revision}" if plan.model.revision else ""
        model = local_model(name) or fetch_model(name + revision, progress)
        trust = [_TRUST] if options.trust_remote_code and _TRUST not in plan.serve_args else []
        launch = Launch(model, (*plan.serve_args, *trust, *options.arguments), plan.env, options.port, cards)

        image = folder = None
        starting: AbstractContextManager[Server]
        if in_docker:
            image = ensure_built(stack, options.build, out, progress).image
            starting = in_container(record, image, launch)
        else:
            source = options.build
            installing = InstallOptions(None, source.wheels, source.index_url, source.find_links)
            done = install(stack, default_folder(stack, out), installing, catalog, progress=progress)
            for note in done.notes:
                progress.say(note)
            folder, starting = done.installed.folder, in_environment(done.installed, launch)

        _check_port(options.port)
        progress.say(f"Starting {record.package} {record.version}")
        with starting as server:
            admission = _admission(plan, model, server, launch.arguments, options.origins)
            with gateway((HOST, options.port), server.address, admission):
                health = "http://{}:{}".format(*server.address) + record.runtime.health
                watch = Watch(server, health, out / "reports/serve.log", progress)
                seconds = watch.until_healthy(options.timeout)
                url = f"http://{HOST}:{options.port}/v1"
                yield Serving(outcome, url, admission.names[0], image, folder, seconds, watch.until_it_ends)


def _admission(
    plan: ModelPlan, model: LocalModel, server: Server, arguments: Sequence[str], origins: tuple[str, ...]
) -> Admission:
    served = _served_name(arguments)
    hub_id = None if plan.model.folder else plan.model.name
    names = tuple(filter(None, [served, hub_id, server.model, model.inside]))
    return Admission(served or server.model, names, served is not None, origins)


def _check_port(port: int) -> None:
    if not 0 < port < 1 << 16:
        raise InputError("usage", f"--port takes 1 to 65535, not {port}.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        message = f"Cannot listen on {HOST}:{port}: {error.strerror}. Choose another with --port."
        raise SurroundingsError("port-taken", message) from error


def _cards(record: Record, plan: ModelPlan, catalog: Catalog) -> Sequence[LocalGpu]:
    arch, local = str(plan.gpu.arch), detect(catalog.gpus)
    if obstacle := why_not_here(record, arch, local):
        raise SurroundingsError("no-gpu", f"Cannot serve on {plan.gpu.label}: {obstacle}.")
    cards = cards_for(arch, local)
    if cards and len(cards) < plan.gpus_used:
        message = f"Cannot serve on {plan.gpus_used} of {plan.gpu.label}: this machine has {len(cards)}."
        raise SurroundingsError("no-gpu", message)
    return cards


def _check_arguments(record: Record, plan: ModelPlan, options: ServeOptions) -> None:
    if plan.runs_own_code and not options.trust_remote_code and _TRUST not in options.arguments:
        message = f"{plan.model.name} brings Python code that the engine would run. Allow that with {_TRUST}."
        raise InputError("usage", message)
    if odd := [origin for origin in options.origins if not re.fullmatch(r"[a-z][\w+.-]*://[^/\s*]+", origin)]:
        raise InputError("usage", f"--allow-origin takes SCHEME://HOST[:PORT], with no path, not {odd[0]!r}.")
    command = record.runtime.command
    address = {flag for flag, value in pairwise(command) if value in ("0.0.0.0", str(record.runtime.port))}
    if given := address.intersection(word.partition("=")[0] for word in options.arguments):
        message = f"serve sets the engine's {given.pop()} itself: it listens on {HOST}, at its own --port."
        raise InputError("usage", message)


def _served_name(arguments: Sequence[str]) -> str | None:
    """What `--served-model-name` or `--model-name` calls the model. The last one holds."""
    words = [part for word in arguments for part in word.split("=", 1)]
    names = [name for flag, name in pairwise(words) if flag.replace("_", "-").endswith("-model-name")]
    return names[-1] if names else None


def _has_docker(progress: Progress) -> bool:
    try:
        daemon.client()
    except SurroundingsError as error:
        progress.say(f"{error.message} Meanwhile, the stack goes into a virtual environment.")
        return False
    return True
