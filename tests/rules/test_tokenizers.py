"""Some releases of transformers replace a byte-level tokenizer that is labelled as Llama's."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace
from uv import find_uv_bin

from envbuild.catalog.conditions import version_matches
from envbuild.findings import errors
from envbuild.models.knowledge import ModelKnowledge
from envbuild.paths import shipped_root
from envbuild.rules.models.case import ModelCase
from envbuild.rules.models.judge import judge_model
from envbuild.rules.models.transformers import better_transformers
from envbuild.rules.subject import Subject
from envbuild.stack.store import read_stack, stacks_in
from tests.support import tokenizer_check
from tests.support.cli import envbuild
from tests.support.models import described

RIGHT = {"read": tokenizer_check.TEXT, "written": tokenizer_check.TEXT}
RECORDS = [read_stack(path).record for path in stacks_in(shipped_root())]
LOADERS = {
    "vllm": "vllm.tokenizers:get_tokenizer",
    "sglang": "sglang.srt.utils.hf_transformers_utils:get_tokenizer",
}


@pytest.fixture(scope="module")
def faulty(catalog):
    (ranges,) = {a.when.packages["transformers"] for a in catalog.advisories if "llama-tokenizer" in a.id}
    return lambda version: version_matches(ranges, version)


def through(python, loader):
    command = [python, "-I", tokenizer_check.__file__, loader]
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_no_shipped_stack_has_such_a_release_but_sglangs_which_repairs_it(faulty):
    exposed = [record for record in RECORDS if record.engine != "sglang"]
    assert exposed and not [record.name for record in exposed if faulty(record.versions["transformers"])]


@pytest.mark.large
@pytest.mark.parametrize("version", ["5.2.0", "5.3.0", "5.21.1", "5.22.0"])
def test_the_range_has_the_real_releases_ends(faulty, tmp_path, version):
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, tmp_path], check=True)
    install = [find_uv_bin(), "pip", "install", "-q", "-p", tmp_path, f"transformers=={version}"]
    subprocess.run(install, check=True)
    found = through(tmp_path / "bin/python", "transformers:AutoTokenizer.from_pretrained")
    assert found == ({"read": "helloworld", "written": "helloĠworld"} if faulty(version) else RIGHT)


@pytest.mark.large
@pytest.mark.parametrize("name", [r.name for r in RECORDS if r.engine in LOADERS and r.platform == "x86_64"])
def test_the_engines_own_loader_is_right_where_a_cure_is_relied_on(faulty, tmp_path, name):
    record = next(record for record in RECORDS if record.name == name)
    is_pinned = any("llama-tokenizer" in advisory.id for advisory in record.advisories)
    if not (is_pinned or faulty(record.versions["transformers"])):
        pytest.skip("its transformers is sound as it came")
    run = envbuild(
        "install", shipped_root() / "lockfiles" / f"{name}.toml", "--to", tmp_path / "env", timeout=3600
    )
    assert run.code == 0, run.stderr
    assert through(tmp_path / "env/bin/python", LOADERS[record.engine]) == RIGHT
    shutil.rmtree(tmp_path / "env")


@pytest.mark.parametrize(
    ("package", "version", "model_type", "is_mislabelled", "locked", "is_refused", "better"),
    [
        ("vllm", "0.30.0", "llama", True, "5.16.1", True, ">=5.22.0"),
        ("vllm", "0.30.0", "llama", False, "5.16.1", False, None),
        ("lmdeploy", "0.16.0", "llama", True, "5.16.1", True, ">=5.22.0"),
        ("sglang", "0.5.23", "llama", True, "5.19.0", False, None),
        ("vllm", "0.19.1", "llama", True, "5.22.2", False, None),
        ("vllm", "0.19.1", "mistral3", False, "5.22.2", True, "<=5.16.1"),
    ],
)
def test_a_model_gets_a_transformers_that_reads_it(
    catalog, package, version, model_type, is_mislabelled, locked, is_refused, better
):
    model = described("Qwen3-8B-AWQ", architectures=["LlamaForCausalLM"], model_type=model_type)
    model = replace(model, has_mislabelled_tokenizer=is_mislabelled)
    subject = Subject({}, {package: version, "transformers": locked}, engine=catalog.engine(package))
    case = ModelCase(model, subject.engine, subject, ModelKnowledge(catalog))
    findings = judge_model(model, subject, [], case.knowledge).findings
    assert any(finding.advisory for finding in errors(findings)) == is_refused
    constraint = better_transformers(case)
    assert better in constraint if better else constraint is None


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("vllm==0.19.1 transformers==5.6.2", ["vllm-llama-tokenizer"]),
        ("vllm==0.28.0 transformers==5.16.1", ["llama-tokenizer"]),
        ("sglang==0.5.12 transformers==5.6.0", []),
    ],
)
def test_doctor_knows_it(pins, expected):
    run = envbuild("doctor", "-", "--gpu", "A100", "--offline", "--json", stdin=pins.replace(" ", "\n"))
    assert [f["advisory"] for f in run.json["findings"] if "Llama" in f["message"]] == expected
