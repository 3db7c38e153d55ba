"""What is simulated: one or more cards of a kind, under one driver."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class HostKernel:
    """C that stands for the kernels whose mangled names fit `pattern`, a POSIX regular expression."""

    pattern: str
    code: str


@dataclass(frozen=True)
class Machine:
    """Sizes are in bytes. `cuda` and `ptx` are the newest versions that the driver knows.

    `memory` is what NVML counts, and `cuda_memory` what CUDA does.
    """

    name: str
    arch: int
    memory: int
    multiprocessors: int
    cuda_memory: int
    nccl_buffers: int
    l2_cache: int
    shared_per_multiprocessor: int
    shared_per_block: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    driver: int
    cuda: str
    ptx: str
    driver_api: dict[str, str] = field(repr=False)
    """Functions of the driver, with the CUDA version that added each."""
    host_kernels: list[HostKernel] = field(default_factory=list, repr=False)
    count: int = 1
    bridged: bool = False
    """Whether `cuda` is that of forward-compatibility libraries, and not the driver's own."""
