"""The wrapper of source builds, before NVIDIA's own compiler."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import uv

from envbuild.image.from_source import compiler

pytestmark = pytest.mark.index

PARTS = ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-runtime", "cuda-cccl")
# Of such a file, nvcc names the private variable at random, and the initialiser after a temporary file.
SOURCE = """
#include <iostream>
namespace { __device__ int hidden; }
template <int N> __global__ void kernel(int *out) { *out = N + hidden; }
template __global__ void kernel<1>(int *);
"""


def test_two_compilations_give_the_same_bytes(tmp_path):
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--no-cache", f"--python={sys.executable}"]
    pins = [f"nvidia-{part}==13.2.86" for part in PARTS]
    subprocess.run([*install, f"--target={tmp_path}", *pins], check=True)
    wrapper = shutil.copy(compiler.__file__, tmp_path)
    (tmp_path / "plan.json").write_text(json.dumps({"archs": ["120"], "cxx_standard": None}))
    (tmp_path / "k.cu").write_text(SOURCE)
    command = [
        sys.executable,
        "-I",
        wrapper,
        "nvidia/cu13/bin/nvcc",
        "-c",
        "k.cu",
        "-o",
        "k.o",
        "-arch=sm_80",
    ]
    objects = []
    for written in (1_000_000, 2_000_000):
        os.utime(tmp_path / "k.cu", (written, written))
        subprocess.run([*command, "-lineinfo"], cwd=tmp_path, check=True)
        objects.append((tmp_path / "k.o").read_bytes())
    shutil.rmtree(tmp_path / "nvidia")
    assert objects[0] == objects[1]
    assert b"sm_120" in objects[0] and b"sm_80" not in objects[0]
