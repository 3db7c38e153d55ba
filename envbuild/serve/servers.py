"""A stack's server as a container or as a process. Either is stopped on any way out."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from docker.types import Mount
from msgspec import Struct

from envbuild.errors import SurroundingsError
from envbuild.hardware.detect import LocalGpu
from envbuild.image import daemon
from envbuild.image.gpu_container import started
from envbuild.lifeline import if_we_die
from envbuild.service.launch import LOOPBACK, Launch
from envbuild.service.lines import SHARED_MEMORY, cache_volume
from envbuild.stack.installed import Installed
from envbuild.stack.recipe import USER

_SECONDS_TO_STOP = 20
_BARRED_PORTS = (10080, 6566, 6665, 6666, 6667, 6668, 6669, 6697, 1719, 1720, 1723, 3659, 4045)
"""No browser connects to these (the Fetch standard's "bad ports"), so no page gets round the gateway."""


class Server(Struct, frozen=True):
    """`exit_code` gives None while it runs."""

    address: tuple[str, int]
    log: Iterable[bytes]
    exit_code: Callable[[], int | None]
    launch: Launch


def _free_barred_port(host: str, gateway_port: int) -> int:
    """In any order, so that two runs that start together seldom meet."""
    for port in random.sample(_BARRED_PORTS, len(_BARRED_PORTS)):
        with contextlib.suppress(OSError), socket.create_server((host, port)):
            if port != gateway_port:
                return port
    ports = ", ".join(map(str, _BARRED_PORTS))
    raise SurroundingsError("port-taken", f"The engine needs one of the ports {ports}, and all are taken.")


def container_options(launch: Launch, image: str, port: int) -> dict[str, Any]:
    own_command = launch.record.inputs.entrypoint
    # A page can reach the container's own address too. Only the user's own program keeps its port.
    inside = launch.port if own_command else port
    mounts = [Mount(target, str(path), "bind", read_only=True) for target, path in launch.mounts.items()]
    options = {
        "entrypoint": list(own_command or launch.engine_command("0.0.0.0", inside)),
        "command": launch.image_arguments(),
        "environment": launch.env,
        "ports": {f"{inside}/tcp": (LOOPBACK, port)},
        "healthcheck": {"test": ["NONE"]},
        "user": launch.user,
        "init": True,
        "mounts": mounts,
    }
    if launch.gpus:
        mounts.append(Mount(USER.home, cache_volume(launch.record, image), "volume"))
        options["shm_size"] = SHARED_MEMORY
    return options


@contextlib.contextmanager
def in_container(
    image: str, launch: Launch, cards: Sequence[LocalGpu], gateway_port: int
) -> Iterator[Server]:
    port = _free_barred_port(LOOPBACK, gateway_port)
    with started(image, container_options(launch, image, port), cards) as container:

        def exit_code() -> int | None:
            container.reload()
            state = container.attrs["State"]
            return None if state["Running"] else int(state["ExitCode"])

        try:
            yield Server((LOOPBACK, port), container.logs(stream=True, follow=True), exit_code, launch)
        finally:
            with contextlib.suppress(SurroundingsError), daemon.engine_errors("stop the server"):
                container.stop(timeout=_SECONDS_TO_STOP)


@contextlib.contextmanager
def in_environment(
    installed: Installed, launch: Launch, cards: Sequence[LocalGpu], gateway_port: int
) -> Iterator[Server]:
    # A loopback address of its own: an engine binds late, and another `serve` could take the port meanwhile.
    host = socket.inet_ntoa(b"\x7f" + os.urandom(2) + b"\x02")
    port = _free_barred_port(host, gateway_port)
    env = {**installed.environment(os.environ), "PYTHONUNBUFFERED": "1", **launch.env}
    for name in ("no_proxy", "NO_PROXY"):  # SGLang warms up by calling itself.
        env[name] = ",".join(filter(None, [os.environ.get(name) or os.environ.get(name.swapcase()), host]))
    if cards and "CUDA_VISIBLE_DEVICES" not in env:
        indexes = ",".join(str(card.index) for card in cards)
        env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indexes}
    process = subprocess.Popen(
        launch.command(host, port),
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    with if_we_die("kill", "-s", "KILL", "--", f"-{process.pid}"):
        try:
            yield Server((host, port), process.stdout or (), process.poll, launch)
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
