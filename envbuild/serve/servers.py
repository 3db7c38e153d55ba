"""A stack's server as a container or as a process. Either is stopped on any way out."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from docker.types import Mount

from envbuild.errors import SurroundingsError
from envbuild.hardware.detect import LocalGpu
from envbuild.image import daemon
from envbuild.image.run_line import cache_volume
from envbuild.models.fetch import LocalModel
from envbuild.stack.installed import Installed
from envbuild.stack.recipe import USER
from envbuild.stack.record import Record
from envbuild.verify.container import started

HOST = "127.0.0.1"
_SECONDS_TO_STOP = 20


@dataclass(frozen=True)
class Launch:
    """`arguments` follow the model's name."""

    model: LocalModel
    arguments: tuple[str, ...]
    env: Mapping[str, str]
    port: int
    cards: Sequence[LocalGpu]


@dataclass(frozen=True)
class Server:
    """`model` is the path that the server was given. `exit_code` gives None while it runs."""

    model: str
    log: Iterable[bytes]
    exit_code: Callable[[], int | None]


def _arguments(record: Record, model: str, launch: Launch) -> list[str]:
    return [*(word.replace("{model}", model) for word in record.runtime.model_args), *launch.arguments]


@contextlib.contextmanager
def in_container(record: Record, image: str, launch: Launch) -> Iterator[Server]:
    model = launch.model
    mounts = [Mount(inside, str(path), "bind", read_only=True) for inside, path in model.mounts().items()]
    options = {
        "command": _arguments(record, model.inside, launch),
        "environment": dict(launch.env),
        "ports": {f"{record.runtime.port}/tcp": (HOST, launch.port)},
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
            yield Server(model.inside, container.logs(stream=True, follow=True), exit_code)
        finally:
            with contextlib.suppress(SurroundingsError), daemon.engine_errors("stop the server"):
                container.stop(timeout=_SECONDS_TO_STOP)


@contextlib.contextmanager
def in_environment(installed: Installed, launch: Launch) -> Iterator[Server]:
    record, model = installed.record, str(launch.model.folder)
    # No container decides who can connect, so the server itself must keep to this machine.
    here = {"0.0.0.0": HOST, str(record.runtime.port): str(launch.port)}
    command = [*(here.get(word, word) for word in record.runtime.command), *_arguments(record, model, launch)]
    env = {**installed.environment(os.environ), "PYTHONUNBUFFERED": "1", **launch.env}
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
    try:
        yield Server(model, process.stdout or (), process.poll)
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
