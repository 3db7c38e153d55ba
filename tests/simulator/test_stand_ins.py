"""The stand-ins, under programs that the real nvcc built."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import envbuild
from envbuild.probe import compilers, gpu
from envbuild.probe.plan import Target
from envbuild.probe.session import Failed, Session
from envbuild.simulator import generate
from envbuild.simulator.build import CannotBuild, build
from envbuild.simulator.machine import HostKernel
from envbuild.simulator.trace import RUN_TIME
from tests.simulator import cases, instructions
from tests.simulator.conftest import STRICT
from tests.support.serving import install_wheels, needs_gcc

# The programs are built once, on the worker that has the container tests which use them too.
pytestmark = [pytest.mark.index, pytest.mark.xdist_group("toy-images"), needs_gcc]

RECORDED = sorted(Path(__file__).with_name("recorded").glob("*.json"))


@pytest.mark.parametrize("file", RECORDED, ids=lambda file: file.stem)
def test_it_answers_as_the_real_card_did(on, file):
    real = json.loads(file.read_text())
    name, driver, memory = real["nvidia-smi"].split(", ")
    there = on(name, int(driver.partition(".")[0]))
    assert {case: there.run(case) for case in real["results"]} == real["results"]
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
    assert subprocess.check_output(query, env={**os.environ, **there.env}, text=True) == f"{name}, {memory}\n"


@pytest.mark.parametrize(
    ("card", "driver", "case", "result"),
    [
        ("B300", 595, "sm_100f launch", "cudaSuccess"),
        ("B300", 595, "sm_100a launch", "cudaErrorNoKernelImageForDevice"),
        ("B300", 595, "driver launch sm_100a.cubin", "CUDA_ERROR_NO_BINARY_FOR_GPU"),
        ("B300", 595, "ptx_80 launch", "cudaSuccess"),
        ("B300", 595, "driver launch 90a.ptx", "CUDA_ERROR_INVALID_PTX"),
        ("RTX 4090", 580, "sm_80 launch", "cudaSuccess"),
        ("RTX 4090", 580, "sm_80 opt-in 101376", "cudaSuccess"),
        ("RTX 4090", 580, "sm_80 opt-in 101377", "cudaErrorInvalidValue"),
        ("RTX 4090", 580, "sm_80 allocate 24", "cudaErrorMemoryAllocation"),
        ("H200", 580, "sm_90 attribute 9", "cudaSuccess"),
        ("H200", 580, "sm_90 attribute 17", "cudaErrorInvalidValue"),
        ("H200", 580, "sm_90 after-an-error 0", "cudaErrorInvalidValue"),
        ("H200", 580, "sm_90 after-an-error 60000", "cudaSuccess"),
        ("A100", 535, "sm_80 launch", "cudaErrorInsufficientDriver"),
        ("A100", 535, "driver launch sm_80.cubin", "CUDA_ERROR_INVALID_IMAGE"),
        ("A100", 535, "driver launch old.ptx", "CUDA_SUCCESS"),
        (
            "A100",
            535,
            "driver exports cuLibraryLoadData cuKernelGetName",
            "has cuLibraryLoadData, lacks cuKernelGetName, CUDA_SUCCESS",
        ),
        ("B200", 580, "driver clusters 4", "37 clusters, CUDA_SUCCESS"),
    ],
)
def test_other_cards_and_drivers(on, card, driver, case, result):
    assert on(card, driver).run(case) == result


@pytest.mark.parametrize(
    ("case", "error", "why"),
    [
        ("sm_100a launch", "no kernel image", "it holds sm_100a"),
        ("ptx_80 launch", "unsupported toolchain", "it holds PTX 9.2 for sm_80"),
        ("sm_90 shared 49153", "invalid argument", "49153 bytes of shared memory"),
        ("sm_90 rows 65536", "invalid", "1 x 65536 x 1 blocks"),
    ],
)
def test_a_refused_launch_names_its_library_and_kernel(on, case, error, why):
    there = on("H200", 580)
    there.run(case)
    (refused,) = there.trace.refused
    assert (refused.library, refused.kernel) == (case.split()[0], "_Z7add_onePi")
    assert error in refused.error and why in refused.why
    assert there.trace.launched == there.trace.limits == []


def test_the_trace_has_the_libraries_whose_kernels_ran(on):
    there = on("B300", 595)
    for case in ("ptx_80 capture", "sm_100f launch", "driver launch old.ptx"):
        there.run(case)
    launched = {entry.library: (entry.kernels, entry.from_ptx) for entry in there.trace.launched}
    assert launched == {
        "ptx_80": (["_Z7add_onePi"], 1),
        "sm_100f": (["_Z7add_onePi"], 0),
        RUN_TIME: (["nothing"], 1),
    }


def test_what_a_kernel_may_have_overwritten_fades_to_zeros(on):
    there = on("H200", 580)
    assert there.run("sm_90 copy 1") == "41, cudaSuccess"
    assert there.run("sm_90 copy 100") == "0, cudaSuccess"


def test_a_call_that_is_not_imitated_is_refused_and_named(on):
    there = on("H200", 580)
    assert there.run("sm_90 array") == "cudaErrorNotSupported"
    assert there.trace.limits == ["cudaMallocArray, called by sm_90"]


def test_a_static_runtime_gets_no_undocumented_table(on, toolkit, programs):
    nvcc = toolkit / "nvidia/cu13/bin/nvcc"
    source = cases.SOURCES / "runtime.cu"
    subprocess.run(
        [nvcc, "-arch=sm_90", f"-L{toolkit}/nvidia/cu13/lib", source, "-o", programs / "static"], check=True
    )
    there = on("H200", 580)
    assert there.run("static launch") != "cudaSuccess"
    assert "cuGetExportTable, called by static" in there.trace.limits


def test_of_a_kernels_copies_one_that_fits_is_taken(on, toolkit, programs, tmp_path):
    nvcc = [toolkit / "nvidia/cu13/bin/nvcc", "-static-global-template-stub=false"]
    launch = (
        "template <int> __global__ void k() {} int NAME() { k<0><<<1, 1>>>(); return cudaGetLastError(); }"
    )
    for name, arch in (("other", "sm_75"), ("main", "sm_90")):
        (tmp_path / f"{name}.cu").write_text(launch.replace("NAME", name))
        code = f"arch={arch.replace('sm', 'compute')},code={arch}"
        subprocess.run([*nvcc, "-gencode", code, "-c", f"{name}.cu"], cwd=tmp_path, check=True)
    link = ["g++", "other.o", "main.o", programs / "libcudart.so.13", "-o", programs / "copies"]
    subprocess.run(link, cwd=tmp_path, check=True)
    there = on("H200", 580)
    there.run("copies")
    assert (there.trace.with_copies, there.trace.refused) == (["copies"], [])


def test_compilers_and_other_hosts_are_traced(on, tmp_path):
    there = on("H200", 580)
    (tmp_path / "a.c").write_text("int a;")
    # A label of over 63 characters fails before any name server is asked.
    script = """
import ctypes, socket, subprocess
subprocess.run(["gcc", "-shared", "a.c", "-o", "helper.abi3.so"], check=True)
ctypes.CDLL(None).getaddrinfo(b"x" * 64 + b".invalid", None, None, ctypes.byref(ctypes.c_void_p()))
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname())
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **there.env}, cwd=tmp_path, check=True)
    (compiled,) = there.trace.compiled
    assert (compiled.compiler, compiled.module, compiled.runs) == ("gcc", "helper", 1)
    assert there.trace.hosts == ["x" * 64 + ".invalid"]


def test_the_simulator_does_not_pass_for_a_gpu(on):
    events = []
    assert not gpu.check_gpu(Target("sm_90", env=on("H200", 580).env), Session(60, events.append))
    (check,) = events
    assert (check.name, check.status) == ("gpu-device", "failed") and "runs no kernel" in check.detail


def test_under_the_sanitizers_with_kernels_on_the_host(on, machine, toolkit, programs, tmp_path):
    h100 = machine("H200", 580)
    h100.host_kernels.append(HostKernel("^_Z7add_one", "ARG(int *, 0)[0] += 1;"))
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    simulator = build(h100, toolkit, tmp_path, [*STRICT, *flags])
    env = {
        "LD_LIBRARY_PATH": f"{simulator.driver}:{tmp_path}",
        "LD_PRELOAD": subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
        + f":{tmp_path}/watch.so",
        "ASAN_OPTIONS": "detect_leaks=0",  # Handles are never freed.
    }
    plain = on("H200", 580)
    for case in cases.CASES:
        assert cases.run(programs, case, env) == plain.run(case)
    assert cases.run(programs, "sm_90 copy 3", env) == "44, cudaSuccess"
    computing = [sys.executable, instructions.__file__]
    expected = subprocess.check_output(computing, env={**os.environ, **plain.env})
    assert subprocess.check_output(computing, env=env) == expected


@pytest.mark.parametrize("version", ["12.1.*", "12.8.*"])
def test_cuda_12_needs_only_its_runtime_wheel(machine, programs, catalog, tmp_path, version):
    site = install_wheels(tmp_path / "site", f"nvidia-cuda-runtime-cu12=={version}")
    a100 = machine("A100", 535)
    a100.host_kernels.extend(
        HostKernel(kernel.pattern, kernel.code)
        for engine in catalog.engines.values()
        for kernel in engine.rehearsal.kernel
    )
    simulator = build(a100, site, tmp_path / "simulator", STRICT)
    script = """
import ctypes, sys
runtime, card = ctypes.CDLL(sys.argv[1]), ctypes.create_string_buffer(4096)
print(runtime.cudaGetDeviceProperties_v2(card, 0), card.value.decode())
"""
    (real,) = site.rglob("libcudart.so.12")
    env = simulator.env(os.environ)
    said = subprocess.check_output([sys.executable, "-c", script, real], env=env, text=True)
    assert said == "0 NVIDIA A100-SXM4-80GB\n"
    assert cases.run(programs, "driver launch old.ptx", env) == "CUDA_SUCCESS"


def test_a_functions_revisions_are_found_by_version(machine, toolkit):
    typedefs = (toolkit / "nvidia/cu13/include/cudaTypedefs.h").read_text()
    symbols = generate.driver_entry_points(typedefs, machine("A100", 535))
    assert symbols["cuMemAlloc_v2"] == ("cuMemAlloc", 3020)
    assert symbols["cuCtxCreate_v3"] == ("cuCtxCreate", 11040)
    assert "cuCtxCreate_v4" not in symbols and "cuMemcpyHtoD_v2_ptds" in symbols


def test_it_exports_nothing_that_the_real_driver_lacks(on):
    real = set(Path(__file__).with_name("recorded").joinpath("driver-580-exports.txt").read_text().split())
    listing = subprocess.check_output(
        ["nm", "-Dj", "--defined-only", on("H200", 580).simulator.driver / "libcuda.so.1"]
    )
    ours = set(listing.decode().split())
    assert ours <= real
    # Graphics interoperation and the debugger's interface are left out.
    assert {
        name for name in real - ours if not re.search("GL|Egl|VDPAU|cudbg|cuMemGetAttribute", name)
    } == set()


def test_an_environment_without_the_runtime_says_so(machine, tmp_path):
    with pytest.raises(CannotBuild, match="no CUDA runtime wheel"):
        build(machine("A100", 535), tmp_path, tmp_path / "simulator", STRICT)


def test_the_nvcc_check_passes_on_the_toolkit_that_an_image_makes_of_wheels(toolkit, monkeypatch):
    home = toolkit / "nvidia/cu13"
    monkeypatch.setenv("CUDA_HOME", str(home))
    session = Session(300, print)
    with pytest.raises(Failed, match="ld returned 1"):
        compilers.check_nvcc("sm_120", session)
    script = Path(envbuild.__file__).parent / "stack/templates/cuda_home.py"
    subprocess.run([sys.executable, script, home], check=True)
    assert "links with the runtime and the driver" in compilers.check_nvcc("sm_120", session)
