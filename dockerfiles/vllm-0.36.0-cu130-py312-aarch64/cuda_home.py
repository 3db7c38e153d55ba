"""Runs while the image is built: makes NVIDIA's wheels a toolkit that JIT builds can link with."""

import os
import re
import subprocess
import sys
from pathlib import Path


def link(path: Path, target: str) -> None:
    if not os.path.lexists(path):
        path.symlink_to(target)


def write_driver_stub(header: Path, stub: Path) -> None:
    """A libcuda.so for the linker alone. No file is named libcuda.so.1, so the loader never finds it."""
    declared = re.findall(r"\bcu[A-Z]\w+", header.read_text("utf-8", "replace"))
    # Macros add these suffixes for per-thread streams.
    names = {name + suffix for name in declared for suffix in ("", "_ptds", "_ptsz")}
    source = "".join(f"void {name}(void) {{}}\n" for name in sorted(names))
    stub.parent.mkdir(exist_ok=True)
    flags = ["-shared", "-fPIC", "-nostdlib", "-s", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *flags, "-o", stub, "-xc", "-"], input=source, text=True, check=True)


if __name__ == "__main__":
    os.umask(0o022)
    home = Path(sys.argv[1])
    link(home / "lib64", "lib")
    for library in sorted((home / "lib").glob("lib*.so.*")):
        link(library.with_name(library.name.partition(".so.")[0] + ".so"), library.name)
    write_driver_stub(home / "include/cuda.h", home / "lib/stubs/libcuda.so")
