"""Records what takes a GPU's memory beside a program's own buffers, and what a small model launches.

    python tools/record_memory.py >tests/simulator/recorded/memory/CARD-DRIVER.json
    python tools/record_memory.py EXPERIMENT...

It needs an idle GPU, real or simulated, and the wheels of torch and transformers. It imports nothing of
envbuild. Each experiment has a process of its own, and gives the MiB that each of its steps took.
"""

from __future__ import annotations

import ctypes
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p
from importlib.metadata import version
from pathlib import Path
from typing import Any

MIB = 1 << 20
GRAPHS = ((1, 1), (1, 10000), (10, 1000), (50, 400), (100, 100), (500, 30), (2000, 1), (2000, 10))
EXPERIMENTS = [
    *("context", "stack", "cublas", "nccl", "kernels 100", "kernels 1000"),
    *(f"graphs {graphs} {nodes} 64" for graphs, nodes in GRAPHS),
    *(f"graphs {graphs} {nodes} {size}" for graphs, nodes in ((50, 400), (2000, 10)) for size in (512, 2048)),
    *("model", "model-graphs"),
]
Steps = Iterator[str]


def call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    if error := getattr(library, function)(*arguments):
        sys.exit(f"{function} gave error {error}")


def cuda(function: str, *arguments: object) -> None:
    call(ctypes.CDLL("libcuda.so.1"), function, *arguments)


def made(function: str, *arguments: object, by: ctypes.CDLL | None = None) -> c_void_p:
    handle = c_void_p()
    call(by or ctypes.CDLL("libcuda.so.1"), function, byref(handle), *arguments)
    return handle


def wheel_library(name: str) -> ctypes.CDLL:
    found = (path for folder in sys.path for path in Path(folder).glob(f"nvidia/*/lib/{name}.so.*"))
    return ctypes.CDLL(str(next(found)), ctypes.RTLD_GLOBAL)


def used_and_total() -> tuple[float, float]:
    free, total = c_size_t(), c_size_t()
    cuda("cuCtxSynchronize")
    cuda("cuMemGetInfo_v2", byref(free), byref(total))
    return (total.value - free.value) / MIB, total.value / MIB


def kernel(argument_bytes: int, additions: int = 0) -> c_void_p:
    """In a module of its own. Each addition is one instruction of 16 bytes."""
    text = f""".version 8.1\n.target sm_75\n.address_size 64
    .visible .entry work(.param .align 8 .b8 bytes[{argument_bytes}]) {{
        .reg .b64 %p; .reg .f32 %x; ld.param.u64 %p, [bytes]; ld.global.f32 %x, [%p];
        {"add.rn.f32 %x, %x, %x;" * additions} st.global.f32 [%p], %x; ret;
    }}"""
    return made("cuModuleGetFunction", made("cuModuleLoadData", text.encode()), b"work")


def launcher(stream: c_void_p | None = None) -> Callable[[c_void_p], None]:
    argument = (c_void_p * 512)(made("cuMemAlloc_v2", c_size_t(2 * MIB)))
    arguments = (c_void_p * 1)(ctypes.addressof(argument))
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernel
    return lambda function: launch(function, 1, 1, 1, 32, 1, 1, 0, stream, arguments, None)


def context() -> Steps:
    launch = launcher()
    yield "a buffer of 2 MiB"
    launch(kernel(8))
    yield "a launch"
    for _ in range(128):
        made("cuStreamCreate", 1)
    yield "128 streams"


def stack() -> Steps:
    """Much of a context is a stack for each thread that the card can hold."""
    cuda("cuCtxSetLimit", 0, c_size_t(2048))
    yield "stacks of 2 KiB, from 1"


def kernels(count: int) -> Steps:
    launch = launcher()
    yield "a buffer of 2 MiB"
    for _ in range(count):
        launch(kernel(8, additions=2048))
    yield "kernels of 32 KiB"


def cublas() -> Steps:
    wheel_library("libcudart")
    light, full = wheel_library("libcublasLt"), wheel_library("libcublas")
    matrix, size, bfloat16, in_float32 = made("cuMemAlloc_v2", c_size_t(64 * MIB)), 4096, 14, 68
    yield "a buffer of 64 MiB"
    made("cublasLtCreate", by=light)
    yield "a cuBLASLt handle"
    for which in ("first", "second"):
        handle = made("cublasCreate_v2", by=full)
        yield f"the {which} handle"
        for rows in (1, 16, 256, 4096):
            operand, one = (matrix, bfloat16, size), byref(c_float(1))
            result = (c_void_p((matrix.value or 0) + 32 * MIB), bfloat16, size)
            shape = (1, 0, size, rows, size)
            call(full, "cublasGemmEx", handle, *shape, one, *operand, *operand, one, *result, in_float32, -1)
        yield f"products with the {which}"
    call(full, "cublasDestroy_v2", handle)
    yield "destroying the second"


def nccl() -> Steps:
    class UniqueId(ctypes.Structure):
        _fields_ = [("words", c_uint64 * 16)]

    wheel_library("libcudart")
    library, name = wheel_library("libnccl"), UniqueId()
    buffer, float32 = made("cuMemAlloc_v2", c_size_t(2 * MIB)), 7
    yield "a buffer of 2 MiB"
    for which in ("first", "second"):
        call(library, "ncclGetUniqueId", byref(name))
        communicator = made("ncclCommInitRank", 1, name, 0, by=library)
        yield f"the {which} communicator"
        call(library, "ncclAllReduce", buffer, buffer, c_size_t(1024), float32, 0, communicator, None)
        yield f"a sum with the {which}"
    call(library, "ncclCommDestroy", communicator)
    yield "destroying the second"


def graphs(count: int, nodes: int, argument_bytes: int) -> Steps:
    stream = made("cuStreamCreate", 1)
    launch, function = launcher(stream), kernel(argument_bytes)
    launch(function)
    yield "a buffer of 2 MiB"
    for which in ("first", "second"):
        executables = []
        for _ in range(count):
            graph = c_void_p()
            cuda("cuStreamBeginCapture_v2", stream, 0)
            for _ in range(nodes):
                launch(function)
            cuda("cuStreamEndCapture", stream, byref(graph))
            executables.append(made("cuGraphInstantiateWithFlags", graph, c_uint64(0)))
            cuda("cuGraphDestroy", graph)
        yield f"making the {which} set"
        for executable in executables:
            cuda("cuGraphLaunch", executable, stream)
        yield f"launching the {which} set"
        for executable in executables:
            cuda("cuGraphExecDestroy", executable)
        yield f"destroying the {which} set"


def measure(steps: Steps) -> dict[str, float]:
    cuda("cuInit", 0)
    cuda("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
    before, total = used_and_total()
    taken = {"CUDA's total": total, "the context": before}
    for step in steps:
        now, _ = used_and_total()
        taken[step], before = now - before, now
    return taken


def model(with_graphs: bool) -> dict[str, Any]:
    """A Llama of four layers. After each step: torch's figures, and what is taken outside its allocator."""
    import torch  # type: ignore[import-not-found]
    import transformers  # type: ignore[import-not-found]

    figures: dict[str, Any] = {}

    def note(step: str) -> None:
        used, _ = used_and_total()
        reserved = torch.cuda.memory_reserved() / MIB
        figures[step] = {
            "allocated": torch.cuda.memory_allocated() / MIB,
            "peak": torch.cuda.max_memory_allocated() / MIB,
            "reserved": reserved,
            "outside torch": used - reserved,
        }

    def work() -> None:
        config = transformers.LlamaConfig(
            hidden_size=1024, intermediate_size=4096, num_hidden_layers=4, num_attention_heads=8
        )
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda()
        note("weights")
        prompt = torch.arange(3, 515).view(2, 256).cuda()
        network(prompt)
        note("a forward pass")
        network.generate(prompt, min_new_tokens=8, max_new_tokens=8, do_sample=False)
        note("8 tokens")
        if not with_graphs:
            return
        states = torch.zeros(256, 1024, dtype=torch.bfloat16, device="cuda")
        pool, kept = torch.cuda.graph_pool_handle(), []
        for count, passes in ((1000, 1), (50, 40)):
            for number in range(count):
                kept.append(torch.cuda.CUDAGraph())
                with torch.cuda.graph(kept[-1], pool=pool):
                    for layer in [network.model.layers[0]] * passes:
                        layer.mlp(layer.input_layernorm(states[: 1 + number % 256]))
            note(f"{count} graphs of {passes} blocks")

    # cuDNN's attention links the runtime statically, and so cannot be simulated.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.inference_mode():
        work()
        if not with_graphs and is_real():
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                measured = dict(figures)
                work()
            names = {event.name for event in profile.events() if event.device_type.name == "CUDA"}
            return {**measured, "kernels": sorted(n for n in names if not n.startswith(("Memcpy", "Memset")))}
    return figures


def is_real() -> bool:
    """The simulator has no profiler. Its trace has the kernels."""
    return "envbuild-simulator" not in Path("/proc/self/maps").read_text()


def run(experiment: str) -> dict[str, Any]:
    name, *numbers = experiment.split()
    if name.startswith("model"):
        return model(with_graphs=name == "model-graphs")
    plain: list[Callable[..., Steps]] = [context, stack, kernels, cublas, nccl, graphs]
    return measure({each.__name__: each for each in plain}[name](*map(int, numbers)))


def record() -> dict[str, Any]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    results = {}
    for experiment in EXPERIMENTS:
        done = subprocess.run(
            [sys.executable, __file__, *experiment.split()], stdout=subprocess.PIPE, text=True
        )
        results[experiment] = None if done.returncode else json.loads(done.stdout.splitlines()[-1])
    packages = ("torch", "transformers", "nvidia-cublas", "nvidia-nccl-cu13")
    return {
        "nvidia-smi": subprocess.check_output(query, text=True).strip(),
        "versions": {package: version(package) for package in packages},
        "results": results,
    }


if __name__ == "__main__":
    print(json.dumps(run(" ".join(sys.argv[1:]))) if sys.argv[1:] else json.dumps(record(), indent=1))
