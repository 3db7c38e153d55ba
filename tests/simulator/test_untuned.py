"""The real Triton's tuner, with a kernel that only says which of its variants is launched."""

import os
import subprocess
import sys

import pytest

from envbuild.paths import shipped_root
from tests.support.serving import install_wheels

TUNING = """
import triton
from triton.runtime.autotuner import Autotuner

class Kernel:
    fn = staticmethod(lambda size, BLOCK: None)
    def run(self, size, BLOCK, **options):
        print(f"{size}:{BLOCK}")
        if BLOCK > size:
            raise triton.OutOfResources(BLOCK, size, "shared memory")

variants = [triton.Config({"BLOCK": block}) for block in (64, 32, 16)]
timer = lambda launch, quantiles: launch() or [1.0] * 3
tuner = Autotuner(Kernel(), ["size"], variants, ["size"], None, None, do_bench=timer)
for size in (32, 64, 8):
    tuner.run(size)
"""


@pytest.mark.index
def test_each_search_ends_at_the_first_variant_that_fits_and_none_is_made_to_fit(tmp_path):
    site = install_wheels(tmp_path, "triton==3.6.0")
    done = subprocess.run(
        [sys.executable, "-c", f"import envbuild.probe.untuned\n{TUNING}"],
        env={**os.environ, "PYTHONPATH": f"{site}:{shipped_root()}"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [
        "32:64",
        "32:32",
        "32:32",
        "64:64",
        "64:64",
        "8:64",
        "8:32",
        "8:16",
        "8:64",
    ]
    assert "OutOfResources" in done.stderr.splitlines()[-1]
