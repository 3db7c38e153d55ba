"""The GitHub matrices, the workflows that use them, and the bake file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from envbuild import api
from envbuild.errors import InputError
from envbuild.fleet.fanout import bake_file, github_matrices
from envbuild.fleet.work import Build, Work
from envbuild.hardware.arch import Arch
from envbuild.stack.context import STACK_ID_LABEL, seal
from envbuild.stack.record import Stack
from envbuild.stack.store import find_stack, write_stack
from tests.support.cli import envbuild
from tests.support.demo_matrix import MIDDLE, NEW, OLD, write_matrix, write_report
from tests.support.registry import LocalRegistry, push_small_image

GITHUB = Path(__file__).parents[2] / ".github"
HOSTILE = '${HOME} %{if x} ${{ secrets.A }} $(id) "\n'


@pytest.fixture(scope="module")
def overlay(tmp_path_factory):
    return write_matrix(tmp_path_factory.mktemp("demo"))


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def baked(text, folder):
    (folder / "bake.json").write_text(text)
    command = [program("docker-buildx"), "bake", "--file", "bake.json", "--print"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # It prints what it has read as a bake file again, so literal text comes out escaped.
    return json.loads(done.stdout.replace("$${", "${").replace("%%{", "%{"))["target"]


def test_one_build_per_stack_and_one_verification_per_gpu(overlay, tmp_path):
    plan = envbuild(
        "matrix", "--format", "github", "--engine", "demo", "--matrices", overlay, cwd=tmp_path
    ).json
    assert sorted(build["stack"] for build in plan["build"]["include"]) == [OLD, MIDDLE, NEW]
    assert sorted((check["stack"], check["gpu"]) for check in plan["verify"]["include"]) == [
        (OLD, "sm_120"),
        (OLD, "sm_70"),
        (MIDDLE, "sm_120"),
        (MIDDLE, "sm_80"),
        (NEW, "sm_120"),
        (NEW, "sm_80"),
    ]


def test_a_fleet_chooses_stacks_and_runners(overlay, tmp_path):
    (tmp_path / "envbuild.toml").write_text(
        'gpus = ["A100", "sm_120", "P40"]\nengines = ["demo"]\nregistry = "r.example/serving"\n'
        f'builders.x86_64 = "big"\nrunners.A100 = ["self-hosted", {json.dumps(HOSTILE)}]'
    )
    run = envbuild("matrix", "--format", "github", "--matrices", overlay, cwd=tmp_path)
    assert run.stdout.count("\n") == 1
    assert run.json["build"] == {"include": [{"stack": NEW, "gpus": "sm_80 sm_120", "runner": "big"}]}
    runners = [check["runner"] for check in run.json["verify"]["include"]]
    assert runners == [["self-hosted", HOSTILE], "envbuild-sm_120-x86_64"]
    assert run.json["repository"] == "r.example/serving"
    assert "P40" in run.json["uncovered"][0]


@pytest.mark.parametrize(
    ("asked", "builder"),
    [
        ({}, "ubuntu-latest"),
        ({"apt": ["git"]}, "envbuild-build-x86_64"),
        ({"base_image": "ubuntu:24.04"}, "envbuild-build-x86_64"),
        ({"engine": "sglang", "driver": "570"}, "envbuild-build-x86_64"),
    ],
)
def test_only_a_cuda_image_that_is_unpacked_needs_more_than_a_hosted_runner(tmp_path, asked, builder):
    stack = api.make(["A100"], offline=True, write=False, out=tmp_path, **asked).stack
    plan = github_matrices(Work((Build(stack, (Arch(80),)),)), None, None)
    assert plan["build"]["include"][0]["runner"] == builder
    assert plan["verify"]["include"][0]["build_runner"] == "envbuild-build-x86_64"


def test_no_run_has_more_than_256_jobs(overlay):
    stack = find_stack(NEW, overlay.parent)
    stacks = [Stack(replace(stack.record, name=f"stack{number}"), stack.root) for number in range(200)]
    work = Work(tuple(Build(each, (Arch(80), Arch(120))) for each in stacks))
    for page in (None, 0, 4):
        with pytest.raises(InputError, match="--page 1 to 3"):
            github_matrices(work, None, page)
    built = []
    for page in (1, 2, 3):
        plan = github_matrices(work, None, page)
        builds, checks = plan["build"]["include"], plan["verify"]["include"]
        assert len(builds) + len(checks) + 2 <= 256
        assert {check["stack"] for check in checks} == {build["stack"] for build in builds}
        built += [build["stack"] for build in builds]
    assert built == [each.record.name for each in stacks]


def test_bake_reads_the_shipped_matrix(tmp_path):
    cells = envbuild("matrix", "--json", cwd=tmp_path).json["cells"]
    targets = baked(envbuild("matrix", "--format", "bake", cwd=tmp_path).stdout, tmp_path).values()
    assert sorted(Path(target["context"]).name for target in targets) == sorted(
        {c["stack"] for c in cells} - {None}
    )
    assert all((Path(target["context"]) / "Dockerfile").is_file() for target in targets)


def test_text_stays_text_in_the_bake_file(overlay, tmp_path):
    record = find_stack(NEW, overlay.parent).record
    written = [write_stack(seal(replace(record, name=name)), tmp_path / "${HOME}") for name in ("a.b", "a_b")]
    stacks = [Stack(replace(stack.record, base_image=HOSTILE), stack.root) for stack in written]
    work = Work(tuple(Build(stack, ()) for stack in stacks), "r.example/serving")
    targets = list(baked(json.dumps(bake_file(work, tmp_path)), tmp_path).values())
    assert {target["args"]["BASE"] for target in targets} == {HOSTILE}
    assert sorted(target["context"] for target in targets) == [str(stack.context) for stack in stacks]


def test_bake_refuses_an_edited_dockerfile(overlay, tmp_path):
    shutil.copytree(overlay.parent, tmp_path, dirs_exist_ok=True)
    stack = find_stack(NEW, tmp_path)
    stack.dockerfile.write_text(stack.dockerfile.read_text() + "RUN true\n")
    with pytest.raises(InputError, match="was edited"):
        bake_file(Work((Build(stack, ()),)), tmp_path)


def test_actionlint_passes_the_workflows():
    program("shellcheck")
    files = sorted((GITHUB / "workflows").glob("*.yml"))
    done = subprocess.run([program("actionlint"), *files], cwd=GITHUB.parent, capture_output=True, text=True)
    assert (len(files), done.returncode, done.stdout) == (4, 0, "")


def run_step(job, name, folder, **env):
    """One of images.yml's scripts, in the shell that GitHub gives it."""
    program("jq")
    steps = yaml.safe_load((GITHUB / "workflows" / "images.yml").read_text())["jobs"][job]["steps"]
    [script] = (step["run"] for step in steps if step.get("name") == name)
    script = f'envbuild() {{ "{sys.executable}" -m envbuild "$@"; }}\n{script}'
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def test_the_workflow_plans_and_publishes_past_a_failed_build(tmp_path):
    with LocalRegistry(tmp_path / "registry") as registry:
        (tmp_path / "envbuild.toml").write_text(
            f'gpus = ["cpu", "A100", "H100"]\nregistry = "{registry.host}/a"'
        )
        run_step("plan", "Plan", tmp_path, GITHUB_OUTPUT="outputs", BUILD_RUNNER="$(touch ran) b")
        outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
        unbuilt, built = json.loads(outputs["build"])["include"]
        assert (unbuilt["gpus"], built["gpus"], built["runner"]) == ("cpu", "sm_80 sm_90", "$(touch ran) b")

        record = find_stack(built["stack"], tmp_path).record
        image = push_small_image(f"{registry.host}/a-candidates", "c", {STACK_ID_LABEL: record.stack_id})
        (tmp_path / "candidates").mkdir()
        reference = {"reference": f"{registry.host}/a-candidates@{image.digest}"}
        (tmp_path / "candidates" / f"{record.name}.json").write_text(json.dumps(reference))
        write_report(tmp_path, record, {"sm_80": "served", "sm_90": "served"}, image.body.config.digest)
        env = {
            "BUILDS": outputs["build"],
            "UNCOVERED": outputs["uncovered"],
            "REPOSITORY": outputs["repository"],
        }
        done = run_step("publish", "Publish", tmp_path, REQUIRE="served", **env)
    assert done.returncode == 1
    assert f"Published {registry.host}/a@{image.digest}" in done.stdout, done.stderr


def test_no_expression_becomes_script_text():
    documents = [yaml.safe_load(path.read_text()) for path in GITHUB.rglob("*.yml")]
    jobs = [job for d in documents for job in (d["jobs"].values() if "jobs" in d else [d["runs"]])]
    scripts = [step["run"] for job in jobs for step in job.get("steps", ()) if "run" in step]
    assert scripts
    assert [script for script in scripts if "${{" in script] == []
