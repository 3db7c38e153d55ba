"""mypy holds each call to the declared causes. These tests hold the docs to them."""

import os
import re
import subprocess
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from envbuild.errors import InputError, Refusal, SurroundingsError, known_on_failure
from envbuild.findings import Code
from tests.support.cli import COMMAND, envbuild

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("kind", [Refusal, InputError, SurroundingsError])
def test_the_docs_list_each_cause_under_its_exit_code(kind):
    page = (DOCS / "reference/errors.md").read_text()
    section = page.partition(f"\n## Exit {kind.exit_code}:")[2].partition("\n## ")[0]
    listed = re.findall(r"(?m)^\| `([\w-]+)` \| \S", section)
    assert listed == sorted(get_args(get_type_hints(kind.__init__)["code"]))
    assert listed


def test_the_docs_name_each_finding_code():
    page = (DOCS / "rules.md").read_text()
    assert [code for code in get_args(Code) if f"`{code}`" not in page] == []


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
