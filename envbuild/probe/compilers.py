"""The compilers that engines call while serving, found and called as the engines do."""

from __future__ import annotations

import importlib
import os
import runpy
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from envbuild.hardware.arch import Arch
from envbuild.probe.process import run
from envbuild.probe.session import Failed, Session

_EXTENSION = """\
#include <Python.h>
#include <dlfcn.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "probe", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&module); }
"""

_CUDA_KERNEL = """\
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cuda/std/limits>
__global__ void fill(half* x) { x[threadIdx.x] = __float2half(cuda::std::numeric_limits<float>::min()); }
extern "C" int launch(half* x) { fill<<<1, 32>>>(x); return cuCtxSynchronize(); }
"""

_TRITON_KERNEL = """\
import triton
import triton.language as tl

@triton.jit
def product(a, b, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)).to(tl.float16))
"""


def c_compiler() -> str:
    """The one that Triton would take."""
    found = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not found:
        raise Failed("there is no C compiler (CC, gcc or clang), and Triton needs one at the first request")
    return found


def check_c(session: Session) -> str:
    compiler = c_compiler()
    include = Path(sysconfig.get_path("include", "posix_prefix"))
    if not (include / "Python.h").is_file():
        raise Failed(f"there is no Python.h in {include}, and Triton needs it at the first request")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text(_EXTENSION)
        output = str(source.with_suffix(".so"))
        run([compiler, str(source), "-shared", "-fPIC", f"-I{include}", "-o", output], session.remaining)
        run([sys.executable, "-c", "import probe"], session.remaining, {"PYTHONPATH": folder})
    return f"{Path(compiler).name} built a Python extension, and it imports"


def check_nvcc(arch: str, session: Session) -> str:
    """Compile with nvcc and link with c++, like FlashInfer, with no help from the generated stub."""
    on_path = shutil.which("nvcc")
    home = Path(
        os.environ.get("CUDA_HOME")
        or os.environ.get("CUDA_PATH")
        or (Path(on_path).parents[1] if on_path else "/usr/local/cuda")
    )
    nvcc = home / "bin" / "nvcc"
    if not nvcc.is_file():
        raise Failed(f"there is no nvcc in {nvcc.parent}, and the engine compiles kernels while serving")
    with tempfile.TemporaryDirectory() as folder:
        source, compiled, library = (str(Path(folder, f"probe.{kind}")) for kind in ("cu", "o", "so"))
        Path(source).write_text(_CUDA_KERNEL)
        code = f"-gencode=arch=compute_{Arch.named(arch).number},code={arch}"
        run(
            [str(nvcc), code, "-std=c++17", "-Xcompiler=-fPIC", "-c", source, "-o", compiled],
            session.remaining,
        )
        paths = [f"-L{home}/lib64", f"-L{home}/lib64/stubs"]
        linker = os.environ.get("CXX", "c++")
        run([linker, compiled, "-shared", *paths, "-lcudart", "-lcuda", "-o", library], session.remaining)
    return "nvcc compiled a kernel, and it links with the runtime and the driver"


def compile_triton(arch: str) -> str:
    """Runs isolated."""
    triton = importlib.import_module("triton")
    target = importlib.import_module("triton.backends.compiler").GPUTarget(
        "cuda", Arch.named(arch).number, 32
    )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.py")  # Triton reads a kernel's source from its file.
        source.write_text(_TRITON_KERNEL)
        kernel = runpy.run_path(str(source))["product"]
        signature = dict.fromkeys(kernel.arg_names, "*fp16")
        compiled = triton.compile(triton.compiler.ASTSource(kernel, signature), target=target)
    if not compiled.asm["cubin"]:
        raise Failed("Triton produced an empty cubin")
    return f"Triton {triton.__version__} compiled a matrix product"


def build_triton_helper() -> str:
    """Runs isolated. Triton builds this C module before its first launch."""
    try:
        importlib.import_module("triton.backends.nvidia.driver").CudaUtils()
    except ImportError as error:
        # It is built by now, and may import driver functions that no wheel's library does.
        if "undefined symbol: cu" not in str(error):
            raise
    return "Triton built its driver module"


def run_script(code: str) -> str:
    """Runs isolated."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "build.py")
        script.write_text(code)
        runpy.run_path(str(script))
    return "compiled and linked a module with its own build system"
