"""Sizes from a config alone, for networks that are no plain stack of layers. Each has a published size."""

import pytest

from envbuild.models.load import describe_config
from tests.support.models import described

COMMON = {"model_type": "any", "tie_word_embeddings": False}
LATENT_EXPERTS = {
    "hybrid_override_pattern": "ME" * 40 + "*" * 8,
    "hidden_size": 4096,
    "vocab_size": 131072,
    "num_attention_heads": 32,
    "num_key_value_heads": 2,
    "mlp_hidden_act": "relu2",
    "n_routed_experts": 512,
    "moe_intermediate_size": 2688,
    "moe_shared_expert_intermediate_size": 5376,
    "mamba_num_heads": 128,
    "mamba_head_dim": 64,
    "ssm_state_size": 128,
    "n_groups": 8,
}
COMPRESSED = {
    "num_hidden_layers": 43,
    "hidden_size": 4096,
    "vocab_size": 129280,
    "hidden_act": "silu",
    "num_attention_heads": 64,
    "num_key_value_heads": 1,
    "head_dim": 512,
    "q_lora_rank": 1024,
    "o_lora_rank": 1024,
    "o_groups": 8,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "sliding_window": 128,
    "compress_ratios": [0, 0, *[4, 128] * 20, 4],
}
WITHOUT_DEFAULTS = {
    "num_hidden_layers": 62,
    "hidden_size": 5376,
    "intermediate_size": 21504,
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "head_dim": 128,
}


def model(values, **changes):
    return describe_config("model", COMMON | values | changes)


@pytest.mark.parametrize("key", ["moe_latent_size", "routed_expert_hidden_size"])
def test_experts_that_work_on_a_narrower_projection(key):
    weights = model(LATENT_EXPERTS, **{key: 1024}).weights
    assert weights.basis == "dimensions" and weights.bytes / 2e9 == pytest.approx(120.6, rel=0.01)


def test_experts_with_fewer_bits_than_the_rest():
    assert model(COMPRESSED).weight_bytes / 2e9 == pytest.approx(284, rel=0.01)
    fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    saved = model(COMPRESSED | fp8).weight_bytes - model(COMPRESSED | fp8, expert_dtype="fp4").weight_bytes
    assert saved == pytest.approx(43 * 256 * 3 * 4096 * 2048 * (8 - 4.25) / 8)


def test_a_compressed_cache():
    entries = 2 * 128 + 21 * 1024 // 4 + 20 * 1024 // 128
    assert model(COMPRESSED).shape.kv_bytes(1024, gpus=4) == entries * 512 * 2


def test_a_config_that_leaves_its_activation_and_vocabulary_to_its_class():
    whole = {"model_type": "any", "image_token_index": 262144, "text_config": WITHOUT_DEFAULTS}
    weights = describe_config("model", whole).weights
    assert weights.basis == "lower-bound" and weights.bytes / 2e9 == pytest.approx(27.0, rel=0.01)


def test_layers_that_each_have_their_own_size():
    whole = {"attention": {"n_heads_in_group": 8}, "ffn": {"ffn_mult": 5.25}}
    pruned = {"attention": {"n_heads_in_group": None, "no_op": True}, "ffn": {"ffn_mult": 1.3125}}
    sizes = {"num_hidden_layers": 2, "hidden_size": 8192, "num_attention_heads": 64, "hidden_act": "silu"}
    found = model(sizes, block_configs=[whole, pruned])
    assert found.kv_bytes_per_token == 2 * 8 * 128 * 2
    assert found.weight_bytes == 2 * 8192 * (2 * (64 + 8) * 128 + 3 * (28672 + 7168))


@pytest.mark.parametrize(
    ("ignored", "bits"),
    [
        (["re:.*self_attn.*"], 16),
        ([f"model.layers.{index}.self_attn*" for index in range(36)], 16),
        (["model.layers.0.self_attn*", "model.layers.35.self_attn*"], None),
        ([f"vision_model.layers.{index}.self_attn.q_proj" for index in range(36)], None),
    ],
)
def test_attention_that_is_not_quantised(ignored, bits):
    table = {"quant_algo": "NVFP4", "ignore": ignored}
    assert described("Qwen3-8B-AWQ", quantization_config=table).quantization.attention_bits == bits


def test_a_format_for_each_layer():
    layers = {"0.self_attn.q_proj": {"quant_algo": "FP8"}, "0.mlp.up_proj": {"quant_algo": "W4A16_NVFP4"}}
    table = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    found = described("Qwen3-8B-AWQ", quantization_config=table).quantization
    assert (found.scheme, found.attention_bits, found.layer_algorithms) == (
        "nvfp4",
        8,
        {"FP8", "W4A16_NVFP4"},
    )


def test_the_state_of_a_sequence():
    shape = described("Qwen3-Next-80B-A3B-Instruct").shape
    assert shape.state_bytes(2) == 36 * (32 * 128 * 128 * 4 + 3 * 8192 * 2) // 2
    assert described("Qwen3-8B-AWQ").shape.state_bytes() == 0
