"""Runs the shell blocks of docs/guides/ as written. Only the first, with the settings, is replaced."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
from envbuild.progress import SILENT
from tests.support.cli import envbuild
from tests.support.deploy import free_port, program
from tests.support.osv import entry, write_records
from tests.support.registry import LocalRegistry
from tests.support.slurm import slurm

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "docs/guides"

pytestmark = pytest.mark.large


def run(script, folder, variables, prefix=()):
    program("jq")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    subprocess.run([*prefix, "bash", "-euo", "pipefail", "-c", script], cwd=folder, env=env, check=True)


def steps_of(guide, settings):
    first, *steps = re.findall(r"^```sh\n(.*?)^```", (GUIDES / f"{guide}.md").read_text(), re.M | re.S)
    assert set(re.findall(r"^(\w+)=", first, re.M)) == set(settings)
    return steps


def follow(guide, folder, env=None, **settings):
    run("".join(steps_of(guide, settings)), folder, settings | (env or {}))


def level_reached(folder):
    (report,) = (folder / "reports").rglob("*.json")
    return json.loads(report.read_text())["levels"]


@pytest.fixture
def osv(tmp_path):
    return write_records(tmp_path / "osv", entry("PYSEC-0000-1", "numpy", "introduced 0", "fixed 1.0"))


@pytest.mark.container
def test_serve_a_model(mlx_stack, base_image, tmp_path):
    follow("serve-a-model", tmp_path, MODEL=str(PINNED_EXAMPLE), GPU="cpu", BASE=base_image, PORT=free_port())
    assert json.loads((tmp_path / "answer.json").read_text())["choices"][0]["message"]["content"]


@pytest.mark.container
def test_adopt_a_project(base_image, tmp_path):
    project, private = tmp_path / "chat", tmp_path / "plugin"
    (project / "app").mkdir(parents=True)
    (project / "app/main.py").write_text("import our_plugin\n")
    (project / "requirements.txt").write_text("mlx-lm\nour-plugin>=1\n")
    private.mkdir()
    (private / "our_plugin.py").write_text("")
    (private / "pyproject.toml").write_text('[project]\nname = "our-plugin"\nversion = "1.0"\n')
    follow("adopt-a-project", tmp_path, PROJECT=project, PRIVATE=private, GPU="cpu", BASE=base_image)
    (lock,) = project.glob("lockfiles/mlx-*.txt")
    assert "our-plugin==1.0 \\\n    --hash=sha256:" in lock.read_text()
    assert len(json.loads((project / "images/index.json").read_text())["manifests"]) == 1


@pytest.mark.container
def test_release_gate(mlx_stack, base_image, osv, tmp_path):
    with LocalRegistry(tmp_path / "registry") as registry:
        settings = {"GPU": "cpu", "DRIVER": 580, "ENGINE": "mlx", "REGISTRY": f"{registry.host}/serving"}
        follow("release-gate", tmp_path, BASE=base_image, OSV=osv, **settings)
        assert [tag for tag in registry.get("serving/tags/list").json()["tags"] if tag.startswith("mlx-")]
    assert level_reached(tmp_path) == {"cpu": "served"}


def test_monthly_upgrade(osv, tmp_path):
    repository = tmp_path / "serving"
    repository.mkdir()
    (repository / "envbuild.toml").write_text('gpus = "cpu"\nengines = "mlx<0.30"\n')
    assert envbuild("make", cwd=repository).code == 0
    (repository / "envbuild.toml").write_text('gpus = "cpu"\n')
    git = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    run("git init --quiet && git add . && git commit --quiet --message Start", repository, git)
    follow("monthly-upgrade", tmp_path, git, REPOSITORY=repository, OSV=osv)
    assert re.search(r"mlx.*0\.29\.\d+.*\d", (tmp_path / "upgrade.md").read_text())
    assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=repository)


@pytest.mark.container
def test_air_gapped(mlx_stack, base_image, tmp_path):
    model = PINNED_EXAMPLE.name
    settings = {"GPU": "cpu", "MODEL": model, "BASE": f"docker-daemon:{base_image}", "ENVBUILD": ROOT}
    outside, inside = steps_of("air-gapped", settings)
    run(outside, tmp_path, settings)
    run(inside, tmp_path, {"ENVBUILD_CACHE_DIR": tmp_path / "empty"}, prefix=["unshare", "--net"])
    assert level_reached(tmp_path / "bundle") == {"cpu": "served"}


@pytest.mark.tools
def test_slurm(tmp_path):
    model, glibc = fetch_model(PINNED_EXAMPLE, SILENT).folder, os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    with slurm(tmp_path / "slurm") as variables:
        settings = {"GLIBC": glibc, "VENV": tmp_path / "shared", "MODEL": model, "NODE": "--partition test"}
        follow("slurm", tmp_path, variables, GPU="cpu", **settings)
    assert level_reached(tmp_path) == {"cpu": "served"}
