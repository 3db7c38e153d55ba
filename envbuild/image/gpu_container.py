"""Starts a container with some of this machine's GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from docker.types import DeviceRequest

from envbuild.errors import SurroundingsError
from envbuild.hardware.detect import LocalGpu
from envbuild.image import daemon

if TYPE_CHECKING:
    from docker.models.containers import Container


def gpu_requests(cards: Sequence[LocalGpu]) -> list[DeviceRequest]:
    """What `--gpus device=N` sends, then what `--device nvidia.com/gpu=N` sends (CDI)."""
    indexes = [str(card.index) for card in cards]
    return [
        DeviceRequest(device_ids=indexes, capabilities=[["gpu"]]),
        DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={index}" for index in indexes]),
    ]


@contextmanager
def started(image: str, options: Mapping[str, Any], cards: Sequence[LocalGpu]) -> Iterator[Container]:
    refusals = []
    for requests in [[request] for request in gpu_requests(cards)] if cards else [[]]:
        with ExitStack() as cleanup:
            try:
                container = cleanup.enter_context(
                    daemon.container(image, device_requests=requests, **options)
                )
            except SurroundingsError as refusal:
                if not cards:
                    raise
                refusals.append(refusal.message)
                continue
            yield container
            return
    raise SurroundingsError(
        "no-gpu-runtime",
        f"neither --gpus nor CDI gives a container the GPU ({refusals[0].rstrip('.')}); "
        "install the NVIDIA Container Toolkit",
    )
