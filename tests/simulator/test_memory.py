"""What is taken of a card beside a program's own buffers, as tools/record_memory.py measures it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envbuild.simulator.build import build
from tests.simulator.conftest import STRICT
from tests.support.serving import compile_library, needs_gcc

pytestmark = [pytest.mark.index, pytest.mark.xdist_group("toy-images"), needs_gcc]

TOOL = Path(__file__).parents[2] / "tools/record_memory.py"
EXPORTS = {
    "libcublas.so.13": ("cublasCreate_v2", "cublasDestroy_v2", "cublasGemmEx"),
    "libcublasLt.so.13": ("cublasLtCreate",),
    "libnccl.so.2": ("ncclGetUniqueId", "ncclCommInitRank", "ncclAllReduce", "ncclCommDestroy"),
}


@pytest.fixture(scope="module")
def measure(machine, toolkit, tmp_path_factory):
    """These three libraries are replaced whole, so only the names of their exports matter."""
    site, simulators = tmp_path_factory.mktemp("site"), {}
    for name, functions in EXPORTS.items():
        compile_library(site / "nvidia/others/lib" / name, "".join(f"void {f}(void) {{}}" for f in functions))
    (site / "nvidia/cu13").symlink_to(toolkit / "nvidia/cu13")

    def run(card, experiment, **variables):
        if card not in simulators:
            simulators[card] = build(machine(card, 580), site, tmp_path_factory.mktemp("simulator"), STRICT)
        env = {**os.environ, **variables, **simulators[card].env({**os.environ, "PYTHONPATH": str(site)})}
        return json.loads(subprocess.check_output([sys.executable, TOOL, *experiment.split()], env=env))

    return run


@pytest.mark.parametrize(("card", "free", "total"), [("H100", 78.66, 79.19), ("A100", 78.84, 79.25)])
def test_an_idle_card_has_a_little_less_free_than_public_logs_show(measure, card, free, total):
    """The figures are GiB, from vLLM's line `Free memory on device (78.66/79.19 GiB) on startup`."""
    found = measure(card, "context")
    assert found["CUDA's total"] / 1024 == pytest.approx(total, abs=0.02)
    assert free - 0.05 < (found["CUDA's total"] - found["the context"]) / 1024 <= free


def test_a_handle_of_cublas_takes_memory_until_it_is_destroyed(measure):
    found = measure("H100", "cublas")
    assert found["the second handle"] == -found["destroying the second"] > 0
    assert measure("A100", "cublas")["the second handle"] < found["the second handle"]


def test_graphs_take_memory_by_their_number_and_their_nodes(measure):
    few, many, long = (measure("H100", f"graphs {shape} 64") for shape in ("10 10", "100 1", "10 100"))
    assert 0 < few["making the first set"] < min(many["making the first set"], long["making the first set"])
    assert few["making the second set"] == -few["destroying the second set"]


def test_the_first_graph_of_a_set_takes_the_memory_of_those_that_a_trial_left_out(measure):
    whole = measure("H100", "graphs 30 100 64")
    part = measure("H100", "graphs 10 100 64", ENVBUILD_GRAPHS_LEFT_OUT="20")
    assert part["making the first set"] == part["making the second set"] == whole["making the first set"]
    assert part["destroying the second set"] == -part["making the second set"]


def test_many_kernels_take_memory_and_one_rank_of_nccl_takes_none(measure):
    assert measure("H100", "kernels 100")["kernels of 32 KiB"] > 100 / 32
    assert measure("H100", "nccl")["the first communicator"] == 0
