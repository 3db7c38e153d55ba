"""Wrappers, markup and missing versions change nothing."""

import json

import pytest

from envbuild.doctor.diagnose import diagnose
from envbuild.doctor.pasted import plain_text, read_environment
from tests.support.index import LocalIndex
from tests.support.wheel import build_wheel

LINES = [
    "| NVIDIA-SMI 570.86.10    Driver Version: 570.86.10    CUDA Version: 12.8 |",
    "|   0  NVIDIA L4     On  |   00000000:08:00.0 Off |    0 |",
    "Package   Version",
    "torch     2.7.0",
    "vllm      0.9.2",
    "",
    '  File "/v/site-packages/vllm/x.py", line 1, in f',
    "KeyError: 'gate'",
]


def each(template):
    return "".join(template.replace("{}", line) + "\n" for line in LINES)


def records(key, **more):
    return "".join(json.dumps({key: f"{line}\n", **more}) + "\n" for line in LINES)


NOTEBOOK = {"cells": [{"outputs": [{"text": [f"{line}\n" for line in LINES]}]}], "nbformat": 4}
WRAPPED = {
    "journal": each("Mar  3 09:15:02 node7 docker[4410]: {}"),
    "journal-iso": each("2026-03-03T09:15:02+0100 node7 serve.sh[12]: {}"),
    "kubectl": each("[pod/llm-0/server] 2026-03-03T09:15:02.123456789Z {}"),
    "containerd": each("2026-03-03T09:15:02.123456789Z stderr F {}"),
    "slurm": each(" 12: {}"),
    "mpirun": each("[1,3]<stderr>:{}"),
    "torchrun": each("[rank0]: {}"),
    "compose": each("llm-server-1  | {}"),
    "buildkit": each("#12 3.456 {}"),
    "ray": each("\x1b[36m(RayWorkerWrapper pid=91, ip=10.0.0.2)\x1b[0m {}"),
    "docker-json": records("log", stream="stderr"),
    "journal-json": records("MESSAGE"),
    "notebook": json.dumps(NOTEBOOK, indent=1),
    "notebook-on-one-line": json.dumps(NOTEBOOK),
}


@pytest.fixture
def read(catalog):
    return lambda text: read_environment(plain_text(text), catalog)


@pytest.mark.parametrize("wrapper", WRAPPED)
def test_a_wrapper_changes_nothing(wrapper, read):
    assert read(WRAPPED[wrapper]) == read(each("{}"))
    assert "\nKeyError: 'gate'\n" in plain_text(WRAPPED[wrapper])


@pytest.mark.parametrize(
    "row",
    ["| **{}** | {} |", "| `{}` | `{}` |", "- **{}:** {}", "* *{}*: `{}`", "__{}__: {}", "1. <b>{}</b>: {}"],
)
def test_markup_changes_nothing(row, read):
    pairs = {"Driver": "575.57.08", "Architecture": "aarch64", "sgl-kernel": "0.3.21", "torch": "2.9.1"}
    found = read("\n".join(row.format(*pair) for pair in pairs.items()))
    assert (found.driver, found.platform) == ("575.57.08", "aarch64")
    assert found.packages == {"sgl-kernel": "0.3.21", "torch": "2.9.1"}
    assert "torch" in found.assumed


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        ("image: lmsysorg/sglang:latest", "sglang"),
        ('File "/w/python/sglang/srt/a.py", line 1\nFile "/v/site-packages/vllm/b.py", line 2', "sglang"),
        ("[TM][INFO] loaded", "lmdeploy"),
        ("INFO Automatically detected platform cuda.", "vllm"),
        ("Our LMDeploy server hangs.", "lmdeploy"),
        ("As https://site.invalid/vllm/issues says, SGLang hangs.", "sglang"),
        ("It is fine in vLLM.\nlmdeploy==0.9.0", None),
    ],
)
def test_an_engine_needs_no_version(text, engine, read):
    assert read(text).engine == engine


def test_a_bare_version_is_the_engines(read):
    assert read("I am on v0.10.1.\nlmdeploy serve api_server a/b").packages == {"lmdeploy": "0.10.1"}
    assert read("I am on v0.10.1.").packages == {}


def test_the_model_and_options_come_from_the_log_too(read):
    found = read("INFO non-default args: {'model': 'org/name', 'tensor_parallel_size': 4}")
    assert (found.engine, found.model, found.serve_args) == (
        "vllm",
        "org/name",
        ("--tensor-parallel-size", "4"),
    )
    assert read("image: vllm/vllm-openai\nargs:\n  - --model\n  - org/name").model == "org/name"


@pytest.mark.parametrize(
    "text",
    [
        "vllm[audio]>=0.9.0,<0.10  # serving\ntransformers==4.54.1\nrich\n",
        '[project]\ndependencies = ["rich", "vllm[audio] >=0.9.0, <0.10", "transformers==4.54.1"]\n',
        "[project]\ndependencies = [\n  # serving\n  'vllm[audio]~=0.9.0; os_name == \"posix\"',\n"
        '  "transformers==4.54.1",\n]\n',
        '[tool.poetry.dependencies]\nvllm = {version = "^0.9.0", extras = ["audio"]}\n'
        'transformers = "4.54.1"\n',
    ],
)
def test_ranges_are_judged_by_what_they_resolve_to(text):
    diagnosis = diagnose(text, gpus=["A100"], offline=True)
    assert diagnosis.environment.packages["vllm"] == "0.9.2"
    assert "range" in diagnosis.environment.inferred["vllm"]
    assert diagnosis.findings[0].advisory == "vllm-aimv2"
    assert "--with 'vllm[audio]'" in diagnosis.prescription.command


def test_online_the_index_resolves_them(tmp_path):
    with LocalIndex() as index:
        index.add(build_wheel(tmp_path, "vllm", "0.0.8", {}, ["numpy<3"]))
        for version in ("1.26.4", "2.1.0", "3.0.0"):
            index.add(build_wheel(tmp_path, "numpy", version, {}))
        diagnosis = diagnose("vllm<0.1\n", index_url=index.url)
        assert (diagnosis.environment.packages["numpy"], diagnosis.findings[0].advisory) == (
            "2.1.0",
            "vllm-numpy-2",
        )
        assert diagnose("vllm<0.1\nnumpy>=3\n", index_url=index.url).findings[0].code == "unresolvable"


def test_a_range_says_nothing_of_what_crashed():
    diagnosis = diagnose("vllm>=0.9\nKeyError: 1", gpus=["A100"], driver="535", offline=True)
    assert ([finding.code for finding in diagnosis.findings], diagnosis.engines) == (
        ["unexplained"],
        ("vllm",),
    )
