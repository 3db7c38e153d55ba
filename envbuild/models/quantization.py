"""How a checkpoint is quantised, from the `quantization_config` that each tool writes in its own way."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envbuild.catalog.model_data import Packing, Scheme
from envbuild.models.config import Config
from envbuild.models.description import Quantization

_ATTENTION = re.compile(r"(?!.*(?:vis|audio|mtp)).*self_attn(?:[.*]*|\.[qkvo]_proj)$")
_EXCLUDING_KEYS = ("modules_to_not_convert", "ignore", "exclude_modules", "ignored_layers")
_SETTINGS = ("activation_scheme", "scale_fmt", "quant_algo", "moe_quant_algo", "checkpoint_format")
_FEW_LAYERS = 4
_MIXER = re.compile(r"attn|in_proj")
_BY_METHOD: dict[str, tuple[Scheme, int, int | None]] = {
    "fp8": ("fp8", 8, None),
    "fbgemm_fp8": ("fp8", 8, None),
    "smooth_quant": ("w8a8", 8, None),
    "mxfp4": ("mxfp4", 4, 32),
}


def read_quantization(config: Config, modelopt: Config | None = None) -> Quantization | None:
    """`modelopt` is hf_quant_config.json, which older ModelOpt checkpoints have instead."""
    if table := own_table(config):
        found = _from_table(config, table)
    elif modelopt and (table := modelopt.table("quantization")):
        found = _modelopt(table)
    else:
        return None
    return replace(
        found,
        packing=frozenset(_packing(table)),
        attention_bits=16 if _leaves_out_attention(table) else found.attention_bits,
        expert_bits=4 if config.language.text("expert_dtype") == "fp4" else None,
    )


def own_table(config: Config) -> Config | None:
    keys = ("quantization_config", "compression_config")
    return config.table(*keys) or config.language.table(*keys)


def quantization_settings(config: Config, modelopt: Config | None = None) -> tuple[str, ...]:
    tables = list(filter(None, [own_table(config), modelopt and modelopt.table("quantization")]))
    found = {f"{key}={value.lower()}" for table in tables for key in _SETTINGS if (value := table.text(key))}
    if any(table.values.get(key) for table in tables for key in ("kv_cache_scheme", "kv_cache_quant_algo")):
        found.add("cache")
    for table in tables:
        if table.text("quant_method") == "compressed-tensors":
            found.update(_of_group(group, weights) for group, weights in _groups(table))
    return tuple(sorted(found))


def _of_group(group: Config, weights: Config) -> str:
    parts = (part for part in (weights, group.table("input_activations")) if part)
    keys = ("num_bits", "type", "strategy", "dynamic", "symmetric")
    return "/".join(",".join(str(part.values.get(key)) for key in keys) for part in parts)


def _leaves_out_attention(table: Config) -> bool:
    """By a pattern, or layer by layer. Some checkpoints spare only their first and last layers."""
    names = [name for name in map(str, table.items(*_EXCLUDING_KEYS)) if _ATTENTION.match(name)]
    layers = {"".join(re.findall(r"\d+", name)) for name in names}
    return "" in layers or len(layers) > _FEW_LAYERS


def _packing(table: Config) -> Iterator[Packing]:
    if table.table("quantized_layers"):
        yield "mixed"
    # With one group for each channel, the order makes no difference.
    if table.values.get("desc_act") and table.number("group_size"):
        yield "act-order"
    if any(weights.values.get("actorder") in ("group", "dynamic", True) for _, weights in _groups(table)):
        yield "act-order"
    if table.values.get("sym") is False:
        yield "asymmetric"
    if (sparsity := table.table("sparsity_config")) and sparsity.items("targets"):
        yield "sparse"


def _from_table(config: Config, table: Config) -> Quantization:
    method = (table.text("quant_method") or _unnamed_method(config, table)).lower()
    if method.startswith("modelopt"):
        return _modelopt(table)
    if method == "compressed-tensors":
        return _compressed_tensors(table)
    if method == "bitsandbytes":
        return Quantization(method, "other", 4 if table.values.get("load_in_4bit") else 8)
    if method == "fp8" and table.items("weight_block_size"):
        return Quantization(method, "fp8-block", 8)
    if method in _BY_METHOD:
        return Quantization(method, *_BY_METHOD[method])
    bits = table.number("bits", "w_bit")
    scheme = _integer_scheme(bits) if method in ("awq", "gptq", "auto-round") else "other"
    return Quantization(method, scheme, bits, table.number("group_size", "q_group_size"))


def _unnamed_method(config: Config, table: Config) -> str:
    if "quant_algo" in table.values:
        return "modelopt"
    if "load_in_4bit" in table.values or "load_in_8bit" in table.values:
        return "bitsandbytes"
    return "mlx" if "quantization" in config.values else "unknown"


def _integer_scheme(bits: int | None) -> Scheme:
    schemes: dict[int | None, Scheme] = {4: "int4", 8: "int8"}
    return schemes.get(bits, "other")


def _modelopt(table: Config) -> Quantization:
    """Where each layer has its own format, the one with the fewest bits stands for the model."""
    layers = table.table("quantized_layers")
    if not layers:
        return _of_algorithm(_algorithm(table))
    by_layer = {name: _algorithm(layer) for name in layers.values if (layer := layers.table(name))}
    formats = {algorithm: _of_algorithm(algorithm) for algorithm in sorted(set(by_layer.values()))}
    of_attention = (formats[by_layer[name]].bits or 16 for name in by_layer if _MIXER.search(name))
    return replace(
        min(formats.values(), key=lambda q: q.bits or 16, default=_of_algorithm("")),
        attention_bits=max(of_attention, default=16),
        layer_algorithms=frozenset(formats),
    )


def _algorithm(table: Config) -> str:
    return (table.text("quant_algo") or "").upper()


def _of_algorithm(algorithm: str) -> Quantization:
    if algorithm.endswith("NVFP4"):
        return Quantization("modelopt", "nvfp4", 4, 16)
    if algorithm.startswith("FP8"):
        return Quantization("modelopt", "fp8", 8)
    return Quantization("modelopt", "other", 8 if algorithm == "MXFP8" else None)


def _compressed_tensors(table: Config) -> Quantization:
    """Of several groups of layers, the one with the fewest bits stands for the model."""
    found = [_group(group, weights) for group, weights in _groups(table)]
    return min(found, key=lambda q: q.bits or 16, default=Quantization("compressed-tensors", "other", None))


def _groups(table: Config) -> list[tuple[Config, Config]]:
    """Each of compressed-tensors' groups of layers, with its `weights`."""
    listed = table.table("config_groups")
    groups = [group for key in listed.values if (group := listed.table(key))] if listed else []
    return [(group, weights) for group in groups if (weights := group.table("weights"))]


def _group(group: Config, weights: Config) -> Quantization:
    bits, size = weights.number("num_bits"), weights.number("group_size")
    scheme: Scheme
    if weights.text("type") != "float":
        scheme = "w8a8" if bits == 8 and group.table("input_activations") else _integer_scheme(bits)
    elif bits == 4:
        scheme = "nvfp4" if size == 16 else "mxfp4"
    else:
        scheme = "fp8-block" if weights.text("strategy") == "block" else "fp8"
    return Quantization("compressed-tensors", scheme, bits, size)
