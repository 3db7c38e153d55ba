"""The fleet's runs."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from envbuild import api
from envbuild.stack.store import find_stack
from tests.support.cli import envbuild
from tests.support.deploy import list_as_published
from tests.support.models import model_folder

FLEET = """
prefer = "newest"

[[pool]]
gpus = "8x H100"
drivers = 595
models = ["models/large", "./models/small"]

[[pool]]
gpus = "2x A100"
drivers = 580
apt = "jq"
models = "models/small"

[[pool]]
gpus = "RTX 5090"
drivers = 595
"""


@pytest.fixture
def out(tmp_path):
    """Not the current folder, so that a model's path is seen to start at the fleet file."""
    out = tmp_path / "deploy"
    large = {"quantization_config": None, "max_position_embeddings": 1 << 22}
    model_folder(out / "models/large", "Qwen1.5-110B-Chat-AWQ", **large)
    model_folder(out / "models/small", "Qwen3-30B-A3B", max_position_embeddings=1 << 22)
    (out / "envbuild.toml").write_text(FLEET)
    return out


@pytest.fixture
def printed(out):
    """By stack and service, the arguments that `make` printed. Each stack is then listed as published."""
    made = envbuild("make", "--offline", "--json", "--out", out)
    assert made.code == 0, made.stderr
    arguments = {}
    for result in made.json["results"]:
        record = find_stack(result["stack"], out).record
        list_as_published(out, record, **dict.fromkeys(result["gpus"], "served"))
        for model in result["models"]:
            words = shlex.split(model["docker_run"])
            image = next(word for word in words if word.startswith("localhost/"))
            name = f"vllm-{Path(model['name']).name}-{'sm90' if 'H100' in model['gpu'] else 'sm80'}"
            arguments[result["stack"], name] = words[words.index(image) + 1 :]
    return arguments


def exported(out, **options):
    fleet = api.export_fleet(format="compose", out=out, **options)
    assert [run.error for run in fleet.runs if run.error] == []
    files = [(run.result.stack, path) for run in fleet.runs for path in run.result.files]
    return {(stack, path.name.partition(".")[0]): command_in(path) for stack, path in files}


def command_in(path):
    return yaml.safe_load(path.read_text())["services"]["server"]["command"]


@pytest.mark.parametrize("plan_format", [1, 2, 3])
def test_each_service_has_the_arguments_that_make_printed(out, printed, plan_format):
    path = out / "lockfiles/fleet.json"
    plan = json.loads(path.read_text())
    for entry in plan["stacks"] if plan_format < 3 else ():
        del entry["with_models"]
    path.write_text(json.dumps({**plan, "format": plan_format}))

    services = exported(out)
    assert len(printed) == 3 and len({stack for stack, _ in printed}) == 2
    assert all("--tensor-parallel-size" in arguments for arguments in printed.values())
    assert {key: services.pop(key) for key in printed} == printed
    assert [name for _, name in services] == ["vllm-sm120"]


def test_a_named_model_replaces_the_pools_and_keeps_their_cards(out, printed):
    (out / "envbuild.toml").write_text(FLEET.partition('[[pool]]\ngpus = "RTX')[0])
    assert api.make_fleet(offline=True, out=out).exit_code == 0
    small = {
        (stack, name.replace("-small", "")): line
        for (stack, name), line in printed.items()
        if "small" in name
    }
    assert exported(out, model=out / "models/small") == small


def test_pools_that_differ_only_in_their_models_keep_them_apart(tmp_path):
    for name in "ab":
        model_folder(tmp_path / name, "Qwen3-30B-A3B")
    pool = '[[pool]]\ngpus = "2x H100"\nmodels = "{}"\napt = {}\n'.format
    (tmp_path / "envbuild.toml").write_text(pool("a", []) + pool("b", ["jq"]))
    for run in api.make_fleet(offline=True, out=tmp_path).runs:
        list_as_published(tmp_path, run.result.stack.record, sm_90="served")
    assert [name for _, name in exported(tmp_path)] == ["vllm-a-sm90", "vllm-b-sm90"]


def test_a_failure_is_one_runs_result_and_the_others_go_on(tmp_path):
    class Listener(api.Progress):
        results = []

        def result(self, result):
            self.results.append(result)

    (tmp_path / "envbuild.toml").write_text('gpus = ["RTX 5090", "cpu"]\ndrivers = 535')
    fleet = api.make_fleet(offline=True, out=tmp_path, progress=Listener())
    made, failed = sorted(fleet.runs, key=lambda run: run.result is None)
    assert (fleet.exit_code, failed.planned.archs, type(failed.error)) == (1, ("sm_120",), api.Refusal)
    assert made.result.stack.lockfile.is_file()
    assert Listener.results[-1] is made.result
    with pytest.raises(api.InputError, match="no --gpu"):
        api.export_fleet(gpus="H100", out=tmp_path)
