"""The GPU probes: the device is the target, and its half-precision products are right."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
from typing import Any

from envbuild.verify.probe.plan import Target
from envbuild.verify.probe.process import isolated
from envbuild.verify.probe.session import Failed, Session

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
"""CUdevice_attribute values, from cuda.h."""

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
        names = ", ".join(dict.fromkeys(name for name, _ in found["devices"]))
        session.emit("hardware", gpu=target.arch, gpu_name=names, driver=found["driver"])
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
    return {"devices": devices, "driver": _driver_version()}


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
