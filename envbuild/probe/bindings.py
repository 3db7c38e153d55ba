"""Once this is imported, cuda.bindings asks the driver for the count of cards and the state of a capture.

It would ask a CUDA runtime that is linked into it, which the simulator cannot replace. A standby imports it.
"""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver, runtime  # type: ignore[import-not-found]


def _count() -> tuple[Any, int]:
    error, count = driver.cuDeviceGetCount()
    return runtime.cudaError_t(int(error)), count


def _capture(stream: int) -> tuple[Any, ...]:
    """The graph and its nodes, which follow the status, are not known."""
    error, status = driver.cuStreamIsCapturing(stream)
    return runtime.cudaError_t(int(error)), runtime.cudaStreamCaptureStatus(int(status)), None, None


runtime.cudaGetDeviceCount, runtime.cudaStreamGetCaptureInfo = _count, _capture
