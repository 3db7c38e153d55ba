"""What a failure carries, and how it is printed."""

import os
import subprocess

import pytest

from envbuild.errors import Refusal, known_on_failure
from tests.support.cli import COMMAND, envbuild


def test_a_failure_carries_the_keys_that_were_known_by_then():
    known = {"stack": "outer", "image": "outer"}
    with pytest.raises(Refusal) as caught, known_on_failure(known):
        known["size"] = 1
        raise Refusal("stale", "message", {"image": "inner"})
    assert caught.value.partial == {"stack": "outer", "image": "inner", "size": 1}


@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_full_disk_under_stdout_is_the_surroundings(tmp_path, flags):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "make", "--gpu", "cpu", "--out", tmp_path, *flags]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=env)
    assert (done.returncode, done.stderr) == (3, "envbuild: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
def test_any_text_can_be_printed_whatever_stdout_encodes(tmp_path, encoding):
    command, env = ("make", "--gpu", "cpu", "--out", tmp_path / "模型"), {"PYTHONIOENCODING": encoding}
    assert envbuild(*command, env=env).code == 0
    assert "模型" in envbuild(*command, "--json", env=env).json["lockfile"]
