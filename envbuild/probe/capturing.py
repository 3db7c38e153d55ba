"""Once this is imported, cuda.bindings asks the driver whether a stream is being captured.

It would ask a CUDA runtime that is linked into it, which the simulator cannot replace. A standby imports it.
"""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver, runtime  # type: ignore[import-not-found]


def _status(stream: int) -> tuple[Any, ...]:
    """The graph and its nodes, which follow the status, are not known."""
    error, status = driver.cuStreamIsCapturing(stream)
    return runtime.cudaError_t(int(error)), runtime.cudaStreamCaptureStatus(int(status)), None, None


runtime.cudaStreamGetCaptureInfo = _status
