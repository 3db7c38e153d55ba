"""What makes two models one kind, and what a cut keeps of a quantised one."""

import pytest

from envbuild.models.kind import kind_of
from envbuild.models.standin.cut import cut_config
from tests.support.models import config_of, described

FP8 = config_of("Qwen3-8B-FP8")["quantization_config"]


@pytest.mark.parametrize(
    "change",
    [
        {"num_hidden_layers": 64},
        {"hidden_size": 5120, "num_attention_heads": 64},
        {"vocab_size": 32000, "max_position_embeddings": 4096},
        {"transformers_version": "9.9"},
    ],
)
def test_sizes_leave_the_kind_alone(change):
    assert kind_of(described("Qwen3-8B-FP8", **change)) == kind_of(described("Qwen3-8B-FP8"))


@pytest.mark.parametrize(
    "change",
    [
        {"architectures": ["LlamaForCausalLM"]},
        {"head_dim": 64},
        {"torch_dtype": "float16"},
        {"sliding_window": 1024, "use_sliding_window": True},
        {"intermediate_size": 12300},
        {"quantization_config": None},
        {"quantization_config": FP8 | {"activation_scheme": "static"}},
        {"quantization_config": FP8 | {"kv_cache_scheme": {"num_bits": 8}}},
        {"vision_config": {"hidden_size": 1024, "num_heads": 16}},
    ],
)
def test_what_chooses_other_code_makes_another_kind(change):
    assert kind_of(described("Qwen3-8B-FP8", **change)) != kind_of(described("Qwen3-8B-FP8"))


def test_the_digest_stays_since_shipped_trials_are_stored_under_it():
    assert kind_of(described("Qwen3-30B-A3B")) == "Qwen3MoeForCausalLM bfloat16 moe bdc4e242"


@pytest.mark.parametrize(
    ("model", "spared", "kept"),
    [
        ("Qwen3-8B-FP8", [], (0,)),
        ("Qwen3-8B-FP8", [0, 1, 35], (0, 1, 2)),
        ("DeepSeek-V3", [], (0, 3)),
        ("DeepSeek-V3", [0, 1, 2], (0, 1, 2, 3)),
    ],
)
def test_a_cut_keeps_a_layer_that_is_quantised(model, spared, kept):
    quantization = FP8 | {"modules_to_not_convert": [f"model.layers.{number}.mlp" for number in spared]}
    assert cut_config(config_of(model, quantization_config=quantization), "x").language.kept == kept
