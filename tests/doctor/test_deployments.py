"""Compose, Kubernetes, Helm values and Dockerfiles are read by their structure."""

import pytest

from envbuild import api
from envbuild.doctor.diagnose import diagnose
from envbuild.findings import errors

COMPOSE = """\
x-base: &base
  image: vllm/vllm-openai:${TAG:-v0.19.1}
services:
  web:
    image: nginx:1.27
    # It once stopped with "FATAL ERROR: out of memory"
  llm:
    <<: *base
    environment: [VLLM_USE_V1=0, HF_TOKEN=hf_secret]
    command: >
      --model a/b --task=embed
      --tensor-parallel-size 2
    deploy:
      resources: {reservations: {devices: [{device_ids: ["0"]}]}}
"""
POD = """\
apiVersion: v1
kind: Pod
spec:
  containers:
  - image: vllm/vllm-openai:v0.19.1
    command: [sh, -c]
    args: ["vllm serve a/b --task embed --tensor-parallel-size 2 2>&1 | tee log"]
    env: [{name: VLLM_USE_V1, value: "0"}]
    resources: {limits: {nvidia.com/gpu: 1}}
"""
VALUES = """\
image:
  repository: vllm/vllm-openai
  tag: v0.19.1
extraArgs: [--model, a/b, --task, embed, --tensor-parallel-size=2]
env: {VLLM_USE_V1: "0"}
resources:
  limits:
    nvidia.com/gpu: 1
"""
DOCKERFILE = """\
ARG PYTHON=3.12
FROM python:${PYTHON}-slim-buster AS base
# RuntimeError: CUDA error: no kernel image is available
RUN apt-get update && \\
    pip install --index-url https://example.invalid/simple \\
    'vllm[audio]==NEWEST'
FROM base
CMD ["vllm", "serve", "/model", "--max-model-len", "8192"]
"""


def run(text):
    return diagnose(text, offline=True)


@pytest.mark.parametrize("text", [COMPOSE, POD, VALUES])
def test_each_kind_of_file_gives_the_release_the_arguments_and_the_variables(text):
    diagnosis = run(text)
    assert (diagnosis.environment.packages["vllm"], diagnosis.environment.model) == ("0.19.1", "a/b")
    flag, split = errors(diagnosis.findings)
    assert ("--runner pooling" in flag.remedy, split.code) == (True, "tensor-parallel")
    assert any("VLLM_USE_V1" in finding.message for finding in diagnosis.findings)
    assert "hf_secret" not in repr(diagnosis.findings)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: "".join(f"> {line}\n" for line in text.splitlines()),
        lambda text: f"Our file:\n```yaml\n{text.replace(' ', chr(0xA0))}```\nThanks.",
    ],
)
def test_a_file_reads_alike_however_it_was_saved(saved):
    assert run(saved(COMPOSE)).findings == run(COMPOSE).findings


def test_a_log_below_the_file_is_read_and_keeps_its_line_numbers():
    diagnosis = run(COMPOSE + "vllm: error: unrecognized arguments: --task=embed\n")
    assert [match.number for match in diagnosis.evidence] == [COMPOSE.count("\n") + 1]
    assert sum("--task" in finding.message for finding in diagnosis.findings) == 1


def test_a_dockerfile_gives_its_base_and_what_it_installs():
    newest = api.make(["H100"], offline=True, write=False).stack.record.version
    diagnosis = run(DOCKERFILE.replace("NEWEST", newest))
    environment = diagnosis.environment
    assert (environment.python, environment.glibc, environment.extras) == (
        "3.12",
        "2.28",
        {"vllm": ("audio",)},
    )
    codes = {finding.code for finding in diagnosis.findings}
    assert ("glibc-too-old" in codes, "no-kernel" in codes) == (True, False)


def test_a_tag_that_is_no_release_and_a_broken_file_are_said_to_be_not_judged():
    moving = run(POD.replace("v0.19.1", "nightly"))
    assert "vllm" not in moving.environment.packages
    assert any("tag names no release" in sentence for sentence in moving.unknown)
    broken = run(COMPOSE.replace("nginx:1.27", "[nginx"))
    assert any("not valid YAML" in sentence for sentence in broken.unknown)
    assert errors(broken.findings) == []


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_comment_that_quotes_a_failure_or_a_release_says_nothing(line_end):
    compose = """services:
  llm:
    # It once died with "FATAL ERROR: out of memory", on vLLM 0.25.0.
    image: vllm/vllm-openai:nightly
"""
    diagnosis = diagnose(compose.replace("\n", line_end), offline=True)
    assert (diagnosis.findings, diagnosis.engines, diagnosis.environment.packages) == ((), ("vllm",), {})
