"""A kind of model: what decides an engine's path through its code, and none of what only decides a size."""

from __future__ import annotations

import hashlib

import msgspec

from envbuild.models.config import WIDTH_KEYS, Config
from envbuild.models.description import ModelDescription, Shape
from envbuild.models.standin.cut import TOWER_KEYS

_TILE = 128
"""Quantised kernels pad a matrix whose sides are no multiples of this, or give way to others."""
_HEAD_KEYS = (
    *("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"),
    *("linear_key_head_dim", "linear_value_head_dim", "mamba_head_dim", "ssm_state_size", "mamba_d_state"),
)
_FEATURE_KEYS = (
    *("q_lora_rank", "indexer_types", "moe_latent_size", "routed_expert_hidden_size"),
    *("dual_chunk_attention_config", "hidden_size_per_layer_input", "num_kv_shared_layers"),
)
"""Each turns on code of its own, whatever its size. In a list, each name does."""
_UNNAMED_TRAITS = {
    *("text", "generate", "generative", "dense", "quantized", "unquantized", "mislabelled-tokenizer"),
    "quantized-cache",  # It is among the settings of the quantisation.
}


def kind_of(model: ModelDescription) -> str:
    """The main features in words, and then a digest of them all. Shipped trials are stored under it."""
    config = Config(model.config, model.name)
    traits = sorted(model.traits - _UNNAMED_TRAITS)
    words = [model.architecture or model.model_type, model.dtype, *traits]
    # A config by itself is tried with the key supplied, which says nothing of a checkpoint that lacks it.
    if model.lacks_producer and not model.is_config_only:
        words.append("no-producer")
    features = [
        words,
        config.language.text("model_type"),
        _quantization(model),
        model.shape and _layers(model.shape, config.language),
        [_head_size(tower) for key, tower in config.nested() if key in TOWER_KEYS],
    ]
    digest = hashlib.sha256(msgspec.json.encode(features)).hexdigest()[:8]
    return " ".join(filter(None, [*words, digest]))


def _quantization(model: ModelDescription) -> object:
    if (stored := model.quantization) is None:
        return None
    shape = model.shape
    widths = (shape.hidden, shape.dense_width, shape.expert_width) if shape else ()
    return [
        [stored.method, stored.bits, stored.group_size, stored.attention_bits, stored.expert_bits],
        sorted(stored.layer_algorithms),
        model.quantization_settings,
        all(width % _TILE == 0 for width in filter(None, widths)),
    ]


def _layers(shape: Shape, config: Config) -> object:
    return [
        sorted({(layer.has_experts, layer.compression) for layer in shape.layers}),
        shape.latent or [shape.head_dim, shape.attention("full")[1], shape.kv_heads < shape.heads],
        [shape.index_dim, *map(config.number, _HEAD_KEYS)],
        [bool(shape.shared_width), (config.number("n_group") or 1) > 1],
        {key: sorted(set(map(str, config.items(key)))) for key in _FEATURE_KEYS if config.values.get(key)},
    ]


def _head_size(tower: Config) -> int | None:
    width, heads = tower.number("embed_dim", *WIDTH_KEYS), tower.number("num_attention_heads", "num_heads")
    return width // heads if width and heads else None
