"""`make --model`: on the shipped matrix, and on a toy index where the stack must change."""

import json
import re
import shlex

import pytest
from packaging.version import Version

from envbuild import api
from envbuild.errors import InputError
from envbuild.findings import errors
from envbuild.fleet.plan import Planner
from envbuild.make.kernel_warning import is_kernel_warning
from tests.support.cli import envbuild
from tests.support.models import CONFIGS, model_folder
from tests.support.toy import EVERY_GPU, TAG, pins
from tests.support.wheel import container, shared_library

DENSE = "Qwen3-8B-AWQ"
DEPRECATED = "--allow-deprecated-quantization"
OWN_CODE = dict.fromkeys(["configuration_internvl_chat.py", "modeling_internvl_chat.py"], "import torch\n")
TOY_DATA = """
format = 1
serving = { split = "heads", split_flag = "--tp" }
read = [
  { fact = "architectures", files = 'toy/models\\.py', take = "keys", name = "MODELS" },
  { fact = "requires", files = '.*/METADATA', take = "requirements", name = "transformers" },
]
need = [{ traits = ["audio"], extras = ["audio"] }]
"""


def shipped(gpu, model, **options):
    folder = CONFIGS / model if model else None
    return api.make([gpu], model=folder, offline=True, write=False, **options)


def refusal(gpu, model, **options):
    with pytest.raises(api.NoSoundStack) as raised:
        shipped(gpu, model, **options)
    return raised.value


@pytest.mark.parametrize(
    ("model", "engine", "gpu", "driver", "flags"),
    [
        ("InternVL3_5-4B", "lmdeploy", "RTX 5090", None, "--trust-remote-code"),
        ("InternVL2_5-8B", "lmdeploy", "H100", None, "--trust-remote-code"),
        ("Llama-3.1-405B-Instruct-FP8", "vllm", "8x H20", "535", f"--tensor-parallel-size 8 {DEPRECATED}"),
        ("Mini-InternVL-Chat-2B-V1-5-AWQ", "lmdeploy", "A100", None, "--dtype float16 --trust-remote-code"),
        ("Qwen1.5-110B-Chat-AWQ", "lmdeploy", "4x RTX 2080 Ti 22GB", None, "--dtype float16 --tp 4"),
    ],
)
def test_the_founding_five_get_the_plain_stack_and_their_flags(model, engine, gpu, driver, flags):
    outcome = shipped(gpu, model, engine=engine, driver=driver, trust_remote_code="trust" in flags)
    assert not outcome.model.launch.lacks_consent
    assert outcome.stack.record == shipped(gpu, None, engine=engine, driver=driver).stack.record
    assert " ".join(outcome.model.serve_args) == flags
    assert not errors(outcome.findings)


def test_the_founding_refusals(tmp_path):
    small = refusal("4x RTX 2080 Ti", "Qwen1.5-110B-Chat-AWQ", engine="lmdeploy")
    assert small.code == "does-not-fit" and "--gpu-count 8" in small.nearest
    tuned = model_folder(tmp_path, "InternVL2_5-8B", {"model.safetensors": "0"})
    without_code = refusal("H100", tuned, engine="lmdeploy")
    assert without_code.code == "checkpoint" and "Copy the .py files" in without_code.nearest
    whole = model_folder(tmp_path, "InternVL2_5-8B", OWN_CODE)
    assert shipped("H100", whole, engine="lmdeploy").model.runs_own_code


def test_a_refusal_says_what_would_work(tmp_path):
    assert "sm_80" in refusal("V100", "gpt-oss-20b").nearest
    new = model_folder(
        tmp_path, DENSE, architectures=["Qwen3_5ForConditionalGeneration"], model_type="qwen3_5"
    )
    held_back = refusal("RTX 5090", new, driver="570")
    assert held_back.code == "model-unsupported" and "With driver 575" in held_back.nearest
    assert "lacks Qwen3_5ForConditionalGeneration, which is in vllm 0.17.0" in held_back.message


def test_a_dropped_architecture_gets_an_older_release_or_the_reason_why_none_serves(tmp_path):
    dropped = {"architectures": ["BaichuanForCausalLM"], "model_type": "baichuan"}
    without_class = refusal("H100", model_folder(tmp_path, DENSE, **dropped), engine="vllm")
    assert "0.24.0 has it, but fails here" in without_class.nearest
    assert "no config class" in without_class.nearest and "Use vllm" not in without_class.nearest
    whole = model_folder(tmp_path, DENSE, **dropped, auto_map={"AutoConfig": "own.Config"})
    assert Version(shipped("H100", whole, engine="vllm").stack.record.version) <= Version("0.24.0")


def test_without_a_model_an_old_release_says_how_many_it_lacks():
    assert re.search(r"lacks \d{3} of the \d+ arch", shipped("RTX 5090", None, driver="570").not_judged[0])
    assert "lacks" not in shipped("H100", None).not_judged[0]


def test_kernels_whose_models_are_unknown_stay_a_warning():
    outcome = shipped("H100", "Qwen3-30B-A3B-AWQ", driver="550")
    (warning,) = (f for f in outcome.findings if is_kernel_warning(f, outcome.stack.record))
    assert "is not known" in warning.message and "rehearse your model" in warning.remedy


def test_a_flag_that_the_model_replaces_is_not_called_applied(tmp_path):
    gemma = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "quantization_config": None}
    folder = model_folder(tmp_path, DENSE, **gemma)
    printed = envbuild("make", "--gpu", "T4", "--model", folder, "--offline", "--out", tmp_path).stdout
    assert "--dtype float32" in printed and "--dtype half" not in printed


def test_a_model_that_needs_newer_kernels_steps_back_or_raises_the_driver():
    plain = shipped("B200", None, driver="580")
    warning = next((f for f in plain.findings if is_kernel_warning(f, plain.stack.record)), None)
    if warning is None:
        pytest.skip("the newest vLLM has all its kernels under that driver")
    stepped = shipped("B200", DENSE, driver="580")
    assert "INT4" in warning.message and stepped.stack.record.name in warning.remedy
    assert stepped.passed_over[0].finding.code == "driver-too-old"
    assert shipped("B200", DENSE).min_driver == warning.needs_driver


@pytest.mark.parametrize(
    ("gpu", "model", "count"),
    [("H100", None, 2), ("H100", DENSE, 0), ("4x H100", DENSE, 2), ("cpu", DENSE, 1)],
)
def test_a_count_that_makes_no_sense(gpu, model, count):
    with pytest.raises(InputError, match="--gpu-count"):
        shipped(gpu, model, gpu_count=count)


def test_the_json_and_the_docker_line(tmp_path):
    folder = model_folder(tmp_path / "my model", "Qwen1.5-110B-Chat-AWQ")
    run = envbuild(
        *("make", "--gpu", "A100 40GB", "--gpu-count", "2", "--offline", "--json"),
        "--model",
        folder,
        "--out",
        tmp_path,
    )
    model = run.json["model"]
    assert (model["architecture"], model["quantization"], model["gpus_needed"]) == (
        "Qwen2ForCausalLM",
        "awq",
        2,
    )
    words = shlex.split(model["docker_run"])
    assert f"type=bind,source={folder},destination=/models/my model,readonly" in words
    assert words[words.index("/models/my model") + 1 :] == model["serve_args"]
    assert model["serve_args"][:2] == ["--tensor-parallel-size", "2"]
    assert run.json["not_judged"]


def test_a_fleet_shares_a_stack_only_if_it_serves_each_pools_models(tmp_path, catalog):
    model_folder(tmp_path / "new", DENSE, index_skip_topk_offset=3)
    old = '[[pool]]\ngpus = ["A100"]\ndrivers = [535]\n'
    new = '[[pool]]\ngpus = ["2x A100"]\ndrivers = [595]\n'
    (tmp_path / "envbuild.toml").write_text(old + new)
    assert len(Planner(tmp_path, catalog).plan()) == 1
    (tmp_path / "envbuild.toml").write_text(f'{old}{new}models = "new"\n')
    planner = Planner(tmp_path, catalog)
    without, with_model = map(planner.write, planner.plan())
    assert without.model is None and with_model.model.gpus_used == 2
    assert without.stack.record.version != with_model.stack.record.version


def test_on_an_index_it_steps_back_lifts_transformers_and_adds_extras(toy):
    toy.write("models/toy.toml", TOY_DATA)
    toy.torch()
    toy.add("soundfile", "1.0")
    for version, day in (("4.57.3", 1), ("5.2.0", 10), ("5.3.0", 11)):
        toy.add("transformers", version, day=day)
    for version, day, names in (("1.0", 2, ["Kept", "Dropped"]), ("2.0", 3, ["Kept"])):
        library = shared_library(container(EVERY_GPU), needs=["libcudart.so.12"])
        files = {"toy/_C.so": library, "toy/models.py": f"MODELS = {names}"}
        requires = ["torch", "transformers>=4.57", "soundfile; extra == 'audio'"]
        toy.add(
            "toy", version, day, files=files, tag=TAG, requires=requires, metadata=["Provides-Extra: audio"]
        )
    changes = {"architectures": ["Dropped"], "model_type": "qwen3_5", "audio_config": {}}
    folder = model_folder(toy.folder / "model", DENSE, quantization_config=None, **changes)

    result = toy.make("--model", folder, "--gpu-count", "2")
    assert {"toy": "1.0", "transformers": "5.2.0", "soundfile": "1.0"}.items() <= pins(result).items()
    assert result["passed_over"][0]["finding"]["code"] == "model-unsupported"
    assert result["model"]["serve_args"] == ["--tp", "2"]
    assert "toy==1.0" in json.dumps(toy.make("--model", folder, engine="toy==2.0", code=1))
