"""A machine with four cards, asked through the runtime, NVML and NCCL."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest

from envbuild.simulator.build import build
from tests.simulator.conftest import STRICT
from tests.support.serving import compile_library, needs_gcc

pytestmark = [pytest.mark.index, pytest.mark.xdist_group("toy-images"), needs_gcc]

NCCL = ("GetUniqueId", "CommInitRank", "CommSplit", "CommCount", "CommUserRank", "CommCuDevice", "AllGather")
PRELUDE = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import *
cuda, nccl, nvml = (CDLL(name) for name in (*sys.argv[1:], "libnvidia-ml.so.1"))
def answer(function, *before, kind=c_int, after=()):
    value = kind()
    assert function(*before, byref(value), *after) == 0
    return value
def free():
    return answer(cuda.cudaMemGetInfo, kind=c_size_t, after=[byref(c_size_t())]).value >> 30
"""


@pytest.fixture(scope="module")
def ask(machine, toolkit, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    exports = "".join(f"void nccl{name}(void) {{}}" for name in NCCL)
    nccl = compile_library(site / "nvidia/nccl/lib/libnccl.so.2", exports)
    (site / "nvidia/cu13").symlink_to(toolkit / "nvidia/cu13")
    cards = dataclasses.replace(machine("H100", 580), count=4)
    simulator = build(cards, site, tmp_path_factory.mktemp("simulator"), STRICT)

    def run(script, **env):
        command = [
            sys.executable,
            "-S",
            "-c",
            PRELUDE + script,
            site / "nvidia/cu13/lib/libcudart.so.13",
            nccl,
        ]
        env = {**os.environ, **simulator.env(os.environ), **env}
        return json.loads(subprocess.check_output(command, env=env, timeout=120))

    return run


@pytest.mark.parametrize(
    ("visible", "buses"),
    [
        (None, [1, 2, 3, 4]),
        ("3,1", [4, 2]),
        ("0,7,1", [1]),
        ("GPU-656e7662-7569-6c64-0000-000000000002", [3]),
        ("", []),
    ],
)
def test_a_process_sees_the_cards_that_it_is_shown_and_nvml_sees_all(ask, visible, buses):
    script = """
count, buses = c_int(), []
cuda.cudaGetDeviceCount(byref(count))
for device in range(count.value):
    buses.append(answer(cuda.cudaDeviceGetAttribute, after=[33, device]).value)
print(json.dumps([buses, cuda.cudaSetDevice(count) != 0, answer(nvml.nvmlDeviceGetCount_v2).value]))
"""
    assert ask(script, **({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})) == [buses, True, 4]


def test_each_card_has_its_own_memory(ask):
    script = """
cuda.cudaSetDevice(2)
block = answer(cuda.cudaMalloc, kind=c_void_p, after=[c_size_t(60 << 30)])
seen = [free(), cuda.cudaMalloc(byref(c_void_p()), c_size_t(60 << 30))]
cuda.cudaSetDevice(0)
seen += [free(), answer(cuda.cudaPointerGetAttributes, kind=c_int * 64, after=[block])[1]]
cuda.cudaFree(block), cuda.cudaSetDevice(2)
print(json.dumps([*seen, free()]))
"""
    assert ask(script) == [18, 2, 78, 2, 78]


def test_nccl_takes_most_of_its_buffers_at_the_first_large_message(ask):
    script = """
class Id(Structure):
    _fields_ = [("bytes", c_char * 128)]
def mib():
    return answer(cuda.cudaMemGetInfo, kind=c_size_t, after=[byref(c_size_t())]).value >> 20
seen = [mib()]
answer(nccl.ncclCommInitRank, kind=c_void_p, after=[4, answer(nccl.ncclGetUniqueId, kind=Id), 0])
for numbers in (1, 1 << 20, 1 << 20):
    nccl.ncclAllGather(None, None, c_size_t(numbers))
    seen.append(mib())
print(json.dumps([before - after for before, after in zip(seen, seen[1:])]))
"""
    communicator, large, again = ask(script)
    assert again == 0 < communicator < large


def test_threads_keep_their_devices_and_split_a_communicator(ask):
    script = """
class Id(Structure):
    _fields_ = [("bytes", c_char * 128)]
unique = answer(nccl.ncclGetUniqueId, kind=Id)
def rank(number):
    cuda.cudaSetDevice(number)
    whole = answer(nccl.ncclCommInitRank, kind=c_void_p, after=[4, unique, number])
    part = answer(nccl.ncclCommSplit, whole, int(number == 0), -number, kind=c_void_p, after=[None])
    return [answer(f, part).value for f in (nccl.ncclCommCount, nccl.ncclCommUserRank, nccl.ncclCommCuDevice)]
print(json.dumps(list(ThreadPoolExecutor(4).map(rank, range(4)))))
"""
    assert ask(script) == [[1, 0, 0], [3, 2, 1], [3, 1, 2], [3, 0, 3]]
