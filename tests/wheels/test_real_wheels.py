"""The readers against NVIDIA's own tools, on wheels from the index."""

import os
import re
import subprocess
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from envbuild.index.client import Index
from envbuild.index.settings import load_settings
from envbuild.wheels.read import read_wheel
from envbuild.wheels.tags import best_wheel
from tests.support.cli import envbuild

pytestmark = pytest.mark.index

_ENTRY = re.compile(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)\ncode version = \[(\d+),(\d+)\]")
# It stops at their third cubin with "Invalid ELF".
_CUOBJDUMP_GIVES_UP = tuple(f"libbitsandbytes_cuda{version}.so" for version in (120, 121, 122))


@pytest.fixture
def download(tmp_path):
    """Downloads a release's wheel, and removes it and what was unpacked after the test."""

    def get(name, version, platform="x86_64"):
        index = Index(load_settings())
        return index.download(best_wheel(index.release(name, version), "3.11", platform, "2.36"), tmp_path)

    yield get
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.unlink()


def unpack(wheel, member):
    with zipfile.ZipFile(wheel) as archive:
        path = Path(archive.extract(member, wheel.parent))
    path.chmod(0o755)
    return path


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("name", "version", "has"),
    [
        ("lmdeploy", "0.12.2", "sm_90a"),  # CUDA 12
        ("vllm", "0.35.0", "sm_100f"),  # CUDA 13
        ("bitsandbytes", "0.48.2", "sm_120"),  # a library for each CUDA from 11.8 to 13.0
    ],
)
def test_inspect_agrees_with_cuobjdump(download, name, version, has):
    tool = download("nvidia-cuda-cuobjdump", "13.5.76", os.uname().machine)
    cuobjdump, wheel = unpack(tool, "nvidia/cu13/bin/cuobjdump"), download(name, version)
    libraries = envbuild("inspect", wheel, "--gpu", "cpu", "--json").json["libraries"]
    assert any(has in library["cubins"] for library in libraries)
    for library in libraries:
        if library["path"].endswith(_CUOBJDUMP_GIVES_UP):
            continue
        path = unpack(wheel, library["path"])
        entries = _ENTRY.findall(output(cuobjdump, path))
        path.unlink()
        ptx = [
            (f"compute_{arch}", f"{major}.{minor}") for kind, arch, major, minor in entries if kind == "ptx"
        ]
        assert library["unreadable"] is None
        assert library["cubins"] == Counter(f"sm_{arch}" for kind, arch, _, _ in entries if kind == "elf")
        assert library["ptx"] == {
            arch: {"count": count, "isa": isa} for (arch, isa), count in Counter(ptx).items()
        }


@pytest.mark.parametrize(
    ("name", "version", "knows", "lacks"),
    [("triton", "3.5.0", "120a", "103a"), ("nvidia-cuda-nvcc", "13.0.88", "121a", "70")],
)
def test_assemblers_agree_with_ptxas_itself(download, name, version, knows, lacks):
    wheel = download(name, version, os.uname().machine)
    (assembler,) = read_wheel(wheel).assemblers
    assert set(assembler.targets) == set(
        re.findall(r"'sm_(\w+)'", output(unpack(wheel, assembler.path), "--help"))
    )
    assert knows in assembler.targets
    assert lacks not in assembler.targets


def test_a_rocm_build_is_refused_by_inspect_make_and_doctor(tmp_path):
    pin = "sglang-kernel-rdna3==0.4.6.post1"
    report = tmp_path / "freeze.txt"
    report.write_text(f"sglang==0.5.23\n{pin}\n")
    for command in (
        ["inspect", pin],
        ["make", "--engine", "sglang", "--with", pin, "--out", tmp_path],
        ["doctor", report],
    ):
        run = envbuild(*command, "--gpu", "H100", "--driver", "580")
        assert run.code == 1 and "built for AMD's hardware" in " ".join((run.stdout + run.stderr).split())
