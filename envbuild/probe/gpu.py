"""The GPU probes: the device is the target and real, and its half-precision products are right."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import random
from collections.abc import Callable
from typing import Any

from envbuild.probe.events import FoundGpu
from envbuild.probe.plan import Target
from envbuild.probe.process import isolated
from envbuild.probe.session import Failed, Session

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
"""CUdevice_attribute values, from cuda.h."""

_SQUARE = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry square(.param .u64 place) {
    .reg .u64 address;
    .reg .f32 number;
    ld.param.u64 address, [place];
    ld.f32 number, [address];
    mul.rn.f32 number, number, number;
    st.f32 [address], number;
    ret;
}
"""
"""PTX that every supported driver compiles for every supported GPU. The simulator computes with no floats."""

SHAPES = ((1, 576, 1536), (33, 1000, 257), (512, 2048, 2048), (64, 14688, 1536), (2, 1024, 18432))
"""(m, k, n). cuBLAS 12.1 divides by zero on an H20 for the last two."""
TOLERANCE = {"float16": 0.01, "bfloat16": 0.04}
"""Of the largest exact value: some ten roundings, since cuBLAS may sum parts in half precision."""


def check_gpu(target: Target, session: Session) -> bool:
    def device() -> str:
        found = isolated(read_devices, seconds=session.remaining, env=target.env)
        if not found["devices"]:
            raise Failed("the driver shows no GPU in the container")
        for name, arch in found["devices"]:
            if arch != target.arch:
                raise Failed(f"the container's {name} is {arch}, not {target.arch}")
        if not found["computes"]:
            raise Failed(
                "the container's libcuda.so.1 runs no kernel: it is a stub or a simulator, not a GPU"
            )
        names = ", ".join(dict.fromkeys(name for name, _ in found["devices"]))
        session.emit(FoundGpu(target.arch, names, found["driver"]))
        return f"{len(found['devices'])} x {names}, driver {found['driver'] or 'unknown'}"

    def products() -> str:
        dtypes = ["float16", "bfloat16"] if int(target.arch.removeprefix("sm_")) >= 80 else ["float16"]
        return isolated(compare_products, "cuda", dtypes, seconds=session.remaining, env=target.env)

    if not session.check("gpu-device", device, [target.arch]):
        return False
    return not importlib.util.find_spec("torch") or session.check("gpu-matmul", products, [target.arch])


def read_devices() -> dict[str, Any]:
    """Runs isolated. Asks the driver itself, so that no framework can be at fault."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Failed(f"the container has no NVIDIA driver: {error}") from None

    def call(function: str, *args: object) -> None:
        if code := getattr(cuda, function)(*args):
            name = ctypes.c_char_p()
            cuda.cuGetErrorName(code, ctypes.byref(name))
            detail = f"{function} failed with error {code}: {(name.value or b'unknown').decode()}"
            raise Failed(detail, detail)

    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    devices = []
    for ordinal in range(count.value):
        call("cuDeviceGet", ctypes.byref(device), ordinal)
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
        call("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
        devices.append([name.value.decode(), f"sm_{major.value}{minor.value}"])
    computes = bool(devices) and hasattr(cuda, "cuLaunchKernel") and _computes(call, device)
    return {"devices": devices, "driver": _driver_version(), "computes": computes}


def _computes(call: Callable[..., None], device: ctypes.c_int) -> bool:
    """Whether a kernel really squares a number. Anything can answer questions about a card."""
    context, module, kernel, place = (ctypes.c_void_p() for _ in range(4))
    asked = random.randrange(2, 1 << 12)
    number = ctypes.c_float(asked)
    size = ctypes.c_size_t(ctypes.sizeof(number))
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), _SQUARE)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"square")
    call("cuMemAlloc_v2", ctypes.byref(place), size)
    call("cuMemcpyHtoD_v2", place, ctypes.byref(number), size)
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(place))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
    call("cuMemcpyDtoH_v2", ctypes.byref(number), place, size)
    return number.value == asked * asked


def _driver_version() -> str | None:
    version = ctypes.create_string_buffer(80)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version)):
        return None
    return version.value.decode()


def compare_products(device: str, dtypes: list[str]) -> str:
    """Runs isolated. Each shape goes through cuBLAS (a plain product) and cuBLASLt (with a bias)."""
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    worst = 0.0
    for dtype in dtypes:
        for m, k, n in SHAPES:
            shape = f"{dtype} ({m}, {k}) x ({k}, {n})"
            print(f"multiplying {shape}")  # The last line of the log, should the process die.
            a, b, bias = (torch.randn(*size).to(getattr(torch, dtype)) for size in ((m, k), (k, n), (n,)))
            exact = a.float() @ b.float()
            x, y = a.to(device), b.to(device)
            linear = torch.nn.functional.linear(x, y.t().contiguous(), bias.to(device))
            for got, expected in ((x @ y, exact), (linear, exact + bias.float())):
                error = float((got.cpu().float() - expected).abs().max() / expected.abs().max())
                if not error <= TOLERANCE[dtype]:  # Written so that NaN fails.
                    raise Failed(f"{shape} differs from the CPU's result by {error:.1%} of its largest value")
                worst = max(worst, error)
    return f"{len(SHAPES)} shapes in {' and '.join(dtypes)} agree with the CPU within {worst:.2%}"
