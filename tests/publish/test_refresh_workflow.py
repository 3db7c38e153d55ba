"""The step of refresh.yml that opens the pull request, with a local remote and a `gh` that only records."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from envbuild.paths import shipped_root
from envbuild.stack.store import stacks_in

WORKFLOW = Path(__file__).parents[2] / ".github/workflows/refresh.yml"


@pytest.mark.parametrize(("open_requests", "action"), [(0, "create"), (1, "edit")])
def test_the_pull_request_carries_the_diff(tmp_path, open_requests, action):
    checkout = tmp_path / "checkout"
    for folder in ("lockfiles", "matrices", "dockerfiles", "docs"):
        (checkout / folder).mkdir(parents=True)
        (checkout / folder / "matrix.md").touch()
    (checkout / "README.md").touch()
    *_, old, new = (path for path in stacks_in(shipped_root()) if path.match("vllm-*-x86_64.toml"))
    for file in (old, old.with_suffix(".txt")):
        shutil.copy(file, checkout / "lockfiles")
    before = f"""
        git init -q --bare ../origin; git init -q; git remote add origin ../origin
        git add .; git -c user.name=test -c user.email=test@example.com commit -qm Before
        rm lockfiles/vllm-*; cp "{new}" "{new.with_suffix(".txt")}" lockfiles
        envbuild() {{ "{sys.executable}" -m envbuild "$@"; }}
        gh() {{ case $2 in list) echo {open_requests} ;; {action}) cp "${{@: -1}}" ../sent.md ;; esac; }}
    """
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["refresh"]["steps"]
    env = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "outputs")}
    subprocess.run(["bash", "-ec", before + steps[-1]["run"]], cwd=checkout, env=os.environ | env, check=True)
    sent = (tmp_path / "sent.md").read_text()
    assert old.name.split("-")[1] in sent
    assert new.name.split("-")[1] in sent
    assert (tmp_path / "outputs").read_text() == "branch=refresh\n"
