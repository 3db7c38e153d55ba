"""The real torch, Transformers and CuTe DSL on the simulated GPU. Their wheels take 6 GB."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from envbuild.paths import shipped_root
from envbuild.simulator.build import build
from envbuild.simulator.trace import read_trace
from tests.simulator.conftest import STRICT
from tests.support.serving import needs_gcc

pytestmark = [pytest.mark.large, pytest.mark.index, needs_gcc]

WHEELS = ("torch==2.11.0", "transformers==5.17.0", "nvidia-cutlass-dsl==4.8.0", "apache-tvm-ffi")
EXPRESSIONS = [
    *("a + 1", "2 - a", "a // 2", "a & 1", "2 ** a", "(a * 2.5).sum()", "a.cumsum(0).int()", "a.sort()[1]"),
    *("a[a > 1]", "torch.cat([a, a]).unique()", "a.repeat_interleave(a)", "torch.where(a > 1, a, 0)"),
    *("a.clone().add_(2)", "a.clone().index_put_((a > 1,), a[:2])", "torch.pow(2, a, out=a.clone())"),
    "a.float().uniform_(generator=torch.Generator(a.device).manual_seed(7))",
    "torch.arange(3_000_000, device=a.device)[-3:]",
    "a.new_zeros(4096, 4096).index_put_((a, a), a)[a, a]",
]
CUTE = """
import cutlass.cute as cute, torch

@cute.kernel
def greet():
    cute.printf("hello")

@cute.jit
def start():
    greet().launch(grid=(1, 1, 1), block=(32, 1, 1))

torch.cuda.init()
cute.compile(start, options="--enable-tvm-ffi")()
"""


@pytest.fixture(scope="module")
def there(machine, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = [uv.find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", site]
    subprocess.run([*install, *WHEELS], check=True)
    simulator = build(machine("H100", 580), site, tmp_path_factory.mktemp("simulator"), STRICT)
    script = simulator.folder / "script.py"

    def run(text):
        paths = f"site.addsitedir({str(site)!r})\nsite.addsitedir({str(shipped_root())!r})"
        script.write_text(f"import site\n{paths}\n{text}")
        simulator.trace.unlink(missing_ok=True)
        env = {**os.environ, **simulator.env({**os.environ, "PYTHONPATH": str(site)})}
        output = subprocess.check_output([sys.executable, "-S", script], env=env, text=True, timeout=900)
        return output, read_trace(simulator.trace, site)

    return run


def test_small_operators_give_what_the_cpu_gives_and_still_launch_their_kernels(there):
    output, trace = there(f"""
import torch
for a in (torch.tensor([3, 1, 2], device=device) for device in ("cpu", "cuda")):
    print([(value.tolist(), value.dtype) for value in map(eval, {EXPRESSIONS})])
""")
    on_cpu, on_gpu = output.splitlines()
    assert on_gpu == on_cpu and trace.limits == []
    assert any("DeviceScan" in kernel for entry in trace.launched for kernel in entry.kernels)


def test_what_cannot_be_computed_reads_as_zeros_and_not_as_an_earlier_tensor(there):
    output, _ = there("""
import torch
a = torch.tensor([3, 1, 2], device="cuda")
for make in (lambda: a.new_empty(3), lambda: a // 0, lambda: a[a + 9], lambda: a.new_ones(3, 99999).sum(1)):
    a + 7
    print(make().tolist())
""")
    assert output == "[0, 0, 0]\n" * 4


def test_transformers_own_loop_ends(there):
    tool = Path(__file__).parents[2] / "tools/record_memory.py"
    output, trace = there(
        f"import json, runpy\nprint(json.dumps(runpy.run_path({str(tool)!r})['run']('model')))"
    )
    figures = json.loads(output)["8 tokens"]
    assert figures["allocated"] < figures["peak"] <= figures["reserved"] and trace.limits == []


def test_a_kernel_in_cute_dsl_is_compiled_and_launched(there):
    _, trace = there(CUTE)
    assert any("greet" in kernel for entry in trace.launched for kernel in entry.kernels)
    assert trace.limits == []


def test_a_worker_that_should_be_spawned_is_a_fork_and_still_has_its_gpu(there):
    output, _ = there("""
import envbuild.probe.unspawned, multiprocessing, torch
a = torch.tensor([3, 1, 2], device="cuda")
multiprocessing.set_start_method("spawn", force=True)
worker = multiprocessing.Process(target=lambda: print((a + torch.ones_like(a)).tolist()))
worker.start()
worker.join()
""")
    assert output == "[4, 2, 3]\n"


def test_cuda_bindings_tells_whether_a_stream_is_being_captured(there):
    output, trace = there("""
import envbuild.probe.bindings, torch
from cuda.bindings import runtime
say = lambda: print(*(each.name for each in runtime.cudaStreamGetCaptureInfo(stream.cuda_stream)[:2]))
stream, a = torch.cuda.Stream(), torch.ones(3, device="cuda")
with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
    a + 1
    say()
say()
""")
    assert output.split()[1::2] == ["cudaStreamCaptureStatusActive", "cudaStreamCaptureStatusNone"]
    assert output.split()[::2] == ["cudaSuccess"] * 2 and trace.limits == []


def test_a_kernel_in_cute_dsl_is_launched_without_tvm_too(there):
    _, trace = there("import envbuild.probe.bindings\n" + CUTE.replace(', options="--enable-tvm-ffi"', ""))
    assert any("greet" in kernel for entry in trace.launched for kernel in entry.kernels)
