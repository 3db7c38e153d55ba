"""`make --try` with the real engines. Each stack takes about 10 GB of the cache."""

import json
import shutil

import pytest

from envbuild import api
from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
from envbuild.progress import SILENT
from tests.support.adapters import adapter_folder
from tests.support.cli import envbuild
from tests.support.models import model_folder

pytestmark = pytest.mark.large


def tried(model, out, gpu="H100", **options):
    return api.make([gpu], **{"driver": "570", **options}, model=model, try_model=True, out=out)


@pytest.mark.parametrize(
    ("engine", "driver"), [pytest.param("vllm", "595", id="newest"), ("vllm", "570"), ("lmdeploy", "570")]
)
def test_a_real_model_starts_and_its_tokenizer_is_checked(tmp_path, engine, driver):
    arguments = ("make", "--gpu", "H100", "--driver", driver, "--engine", engine, "--model", PINNED_EXAMPLE)
    trial = envbuild(*arguments, "--try", "--json", "--out", tmp_path, timeout=3600).json["model"]["trial"]
    assert trial["result"] == "started", trial["detail"]
    assert not [limit for limit in trial["limits"] if "tokenizer" in limit]
    again = envbuild(*arguments, "--try", "--json", "--out", tmp_path / "other")
    assert again.json["model"]["trial"] == trial and "Trying" not in again.stderr


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "embed"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "rerank"),
        ("openai/whisper-tiny", "transcribe"),
    ],
)
def test_each_task_answers_at_its_route(tmp_path, model, task):
    plan = tried(model, tmp_path).model
    assert (plan.model.task, plan.trial.result) == (task, "started"), plan.trial.detail


def test_an_adapter_is_loaded_on_its_base(tmp_path):
    plan = tried(adapter_folder(tmp_path / "sql", PINNED_EXAMPLE.name, 576, 30, r=24), tmp_path).model
    assert plan.trial.result == "started", plan.trial.detail
    assert plan.trial.weight_bytes > 1.05 * plan.model.weight_bytes


def test_the_cache_is_what_the_whole_model_leaves(tmp_path):
    plan = tried(model_folder(tmp_path / "m", "Qwen3-8B-FP8"), tmp_path).model
    trial = plan.trial
    assert trial.weight_bytes == pytest.approx(plan.model.weight_bytes, rel=0.03)
    assert trial.kv_cache_bytes / trial.kv_tokens == pytest.approx(plan.model.kv_bytes_per_token, rel=0.01)
    assert 55 << 30 < trial.weight_bytes + trial.kv_cache_bytes < 79 << 30


def test_a_config_without_its_code_may_have_a_scaled_rope_and_a_table_for_each_layer(tmp_path):
    block = {"attention": {"no_op": False, "n_heads_in_group": 4}, "ffn": {"no_op": False, "ffn_mult": 1.0}}
    rope = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 4096}
    folder = model_folder(
        tmp_path / "m",
        "Qwen3-8B-AWQ",
        architectures=["DeciLMForCausalLM"],
        model_type="nemotron-nas",
        auto_map={"AutoConfig": "absent.Config"},
        quantization_config=None,
        rope_scaling=rope,
        num_hidden_layers=2,
        block_configs=[block, block],
    )
    trial = tried(folder, tmp_path, trust_remote_code=True).model.trial
    assert trial.result == "started", trial.detail


def test_a_broken_chat_template_is_the_models_failure(tmp_path):
    folder = shutil.copytree(fetch_model(PINNED_EXAMPLE, SILENT).folder, tmp_path / "m")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings["chat_template"] = "{{ raise_exception('this template takes no user') }}"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    version = api.make(["H100"], driver="570", write=False).stack.record.version
    with pytest.raises(api.NoSoundStack, match="takes no user") as refusal:
        tried(folder, tmp_path, engine=f"vllm=={version}")
    assert refusal.value.code == "model-fails"


def test_a_tokenizer_that_differs_from_the_models_file_is_a_failure(tmp_path):
    folder = shutil.copytree(fetch_model(PINNED_EXAMPLE, SILENT).folder, tmp_path / "m")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings["additional_special_tokens"] = ["world"]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    version = api.make(["H100"], driver="570", write=False).stack.record.version
    with pytest.raises(api.NoSoundStack, match="not those of tokenizer"):
        tried(folder, tmp_path, engine=f"vllm=={version}")
