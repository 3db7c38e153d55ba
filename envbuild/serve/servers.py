"""A stack's server as a container or as a process. Either is stopped on any way out."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from docker.types import Mount

from envbuild.errors import SurroundingsError
from envbuild.hardware.detect import LocalGpu
from envbuild.image import daemon
from envbuild.image.run_line import cache_volume
from envbuild.lifeline import if_we_die
from envbuild.models.fetch import LocalModel
from envbuild.stack.installed import Installed
from envbuild.stack.recipe import USER
from envbuild.stack.record import Record
from envbuild.verify.container import started

HOST = "127.0.0.1"
_SECONDS_TO_STOP = 20
_BARRED_PORTS = (10080, 6566, 6665, 6666, 6667, 6668, 6669, 6697, 1719, 1720, 1723, 3659, 4045)
"""No browser connects to these (the Fetch standard's "bad ports"), so no page gets round the gateway."""


@dataclass(frozen=True)
class Launch:
    """`arguments` follow the model's name. `port` is the gateway's, so the engine takes another."""

    model: LocalModel
    arguments: tuple[str, ...]
    env: Mapping[str, str]
    port: int
    cards: Sequence[LocalGpu]


@dataclass(frozen=True)
class Server:
    """`model` is the path that the server was given. `exit_code` gives None while it runs."""

    model: str
    address: tuple[str, int]
    log: Iterable[bytes]
    exit_code: Callable[[], int | None]


def _arguments(record: Record, model: str, launch: Launch) -> list[str]:
    return [*(word.replace("{model}", model) for word in record.runtime.model_args), *launch.arguments]


def _command(record: Record, host: str, port: int) -> list[str]:
    address = {"0.0.0.0": host, str(record.runtime.port): str(port)}
    return [address.get(word, word) for word in record.runtime.command]


def _free_barred_port(host: str, launch: Launch) -> int:
    """In any order, so that two runs that start together seldom meet."""
    for port in random.sample(_BARRED_PORTS, len(_BARRED_PORTS)):
        with contextlib.suppress(OSError), socket.create_server((host, port)):
            if port != launch.port:
                return port
    ports = ", ".join(map(str, _BARRED_PORTS))
    raise SurroundingsError("port-taken", f"The engine needs one of the ports {ports}, and all are taken.")


@contextlib.contextmanager
def in_container(record: Record, image: str, launch: Launch) -> Iterator[Server]:
    model, port = launch.model, _free_barred_port(HOST, launch)
    # A page can reach the container's own address too. Only the user's own program keeps its port.
    inside = record.runtime.port if record.inputs.entrypoint else port
    mounts = [Mount(inside, str(path), "bind", read_only=True) for inside, path in model.mounts().items()]
    options = {
        "entrypoint": list(record.inputs.entrypoint or _command(record, "0.0.0.0", inside)),
        "command": _arguments(record, model.inside, launch),
        "environment": dict(launch.env),
        "ports": {f"{inside}/tcp": (HOST, port)},
        "healthcheck": {"test": ["NONE"]},
        "user": model.reader(),
        "init": True,
        "mounts": mounts,
    }
    if launch.cards:
        mounts.append(Mount(USER.home, cache_volume(record, image), "volume"))
        options["shm_size"] = "16g"
    with started(image, options, launch.cards) as container:

        def exit_code() -> int | None:
            container.reload()
            state = container.attrs["State"]
            return None if state["Running"] else int(state["ExitCode"])

        try:
            yield Server(model.inside, (HOST, port), container.logs(stream=True, follow=True), exit_code)
        finally:
            with contextlib.suppress(SurroundingsError), daemon.engine_errors("stop the server"):
                container.stop(timeout=_SECONDS_TO_STOP)


@contextlib.contextmanager
def in_environment(installed: Installed, launch: Launch) -> Iterator[Server]:
    record, model = installed.record, str(launch.model.folder)
    # A loopback address of its own: an engine binds late, and another `serve` could take the port meanwhile.
    host = socket.inet_ntoa(b"\x7f" + os.urandom(2) + b"\x02")
    port = _free_barred_port(host, launch)
    command = [*_command(record, host, port), *_arguments(record, model, launch)]
    env = {**installed.environment(os.environ), "PYTHONUNBUFFERED": "1", **launch.env}
    for name in ("no_proxy", "NO_PROXY"):  # SGLang warms up by calling itself.
        env[name] = ",".join(filter(None, [os.environ.get(name) or os.environ.get(name.swapcase()), host]))
    if launch.cards and "CUDA_VISIBLE_DEVICES" not in env:
        indexes = ",".join(str(card.index) for card in launch.cards)
        env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indexes}
    process = subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    with if_we_die("kill", "-s", "KILL", "--", f"-{process.pid}"):
        try:
            yield Server(model, (host, port), process.stdout or (), process.poll)
        finally:
            _stop_group(process)


def _stop_group(process: subprocess.Popen[bytes]) -> None:
    """An engine's workers hold the GPU, and may outlive it."""
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_STOP)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
