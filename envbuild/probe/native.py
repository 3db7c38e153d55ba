"""Loading the engine's native code with no GPU, against a generated stand-in for the driver."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from envbuild.hardware.arch import Arch, cubin_runs, ptx_runs
from envbuild.probe.compilers import c_compiler
from envbuild.probe.process import run
from envbuild.probe.session import Failed, Session, some

DRIVER = "libcuda.so.1"
_STUB_ERROR = 34
"""CUDA_ERROR_STUB_LIBRARY, which NVIDIA's own stub returns from every function."""


def has_driver() -> bool:
    """Runs isolated."""
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return False
    return True


def build_stub(site: Path, folder: Path, session: Session) -> int:
    """Write a libcuda.so.1 with each driver function that a library imports. Returns their number."""
    compiler = c_compiler()
    libraries = [str(path) for path in site.rglob("*.so*") if _is_elf(path)]
    symbols = run(["nm", "--dynamic", "--undefined-only", *libraries], session.remaining)
    # Versioned names, such as cuFileRead@libcufile.so.0, are another library's.
    names = sorted({"cuInit", *re.findall(r"^\s+U (cu[A-Z]\w*)$", symbols, re.MULTILINE)})
    source = folder / "stub.c"
    source.write_text("".join(f"int {name}(void) {{ return {_STUB_ERROR}; }}\n" for name in names))
    link = ["-shared", "-fPIC", f"-Wl,-soname,{DRIVER}", "-o", str(folder / DRIVER)]
    run([compiler, str(source), *link], session.remaining)
    (folder / "libcuda.so").symlink_to(DRIVER)
    return len(names)


def _is_elf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def load_libraries(site: str, paths: Sequence[str], first: Sequence[str]) -> str:
    """Runs isolated. The modules in `first` bring the libraries that these expect to find loaded."""
    missing = [path for path in paths if not Path(site, path).is_file()]
    if missing:
        raise Failed(f"missing from the image: {some(missing)}")
    for module in first:
        importlib.import_module(module)
    for path in paths:
        print(f"loading {path}")  # The last line of the log, should the process die.
        try:
            ctypes.CDLL(os.path.join(site, path), os.RTLD_NOW)
        except OSError as error:
            raise Failed(f"{path} does not load: {error}", str(error)) from None
    return f"all symbols bound in {', '.join(Path(path).name for path in paths)}"


def import_modules(names: Sequence[str]) -> str:
    """Runs isolated."""
    for name in names:
        importlib.import_module(name)
    return ", ".join(names)


def torch_targets() -> list[str]:
    """Runs isolated. torch.cuda.get_arch_list() is empty without a GPU; this is what it reads."""
    return str(importlib.import_module("torch")._C._cuda_getArchFlags() or "").split()


def covers(targets: Sequence[str], arch: str) -> str:
    """Which of torch's targets, such as sm_120 or compute_90, runs on `arch`."""
    for kind, runs in (("sm", cubin_runs), ("compute", ptx_runs)):
        for target in reversed(targets):
            if target.startswith(f"{kind}_") and runs(target.partition("_")[2], Arch.named(arch)):
                return f"torch has {target}"
    raise Failed(f"torch has no kernels for {arch}: it was built for {' '.join(targets) or 'the CPU alone'}")
