"""Cuts a config to the fewest layers that keep every kind of layer."""

from __future__ import annotations

import copy
import json
import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from envbuild.models.config import LAYER_COUNT_KEYS, Config
from envbuild.models.description import ModelDescription
from envbuild.models.quantization import own_table
from envbuild.models.shape import read_shape

TOWER_KEYS = ("vision_config", "audio_config")

_NAMES_LAYERS = re.compile(r"(layers|_indexes|_indices|layer_ids|layer_idx)$")
_NAMED_LAYER = re.compile(r'"([\w.:*]{0,200}?)layers\.(\d{1,5})([^"]*"(?:: \{[^{}]*\})?)')
_OTHER_NETWORK = re.compile(r"vis|audio|mtp")
_PATTERN_KEY = "hybrid_override_pattern"
_LEADING_DENSE_KEYS = ("first_k_dense_replace", "num_dense_layers")
_FEATURE_KEYS = ("vision_feature_layer", "select_layer", "mm_vision_select_layer")
_LONGEST_UNSTATED_PATTERN = 6
_MOST_QUICK_LAYERS = 64
_MOST_QUICK_BYTES = 20 << 30


class Part(Struct, frozen=True):
    """The language model or a tower: which of its `count` layers stay, by their old indexes."""

    kept: tuple[int, ...]
    count: int


class Cut(Struct, frozen=True):
    """`language` is None where the config does not show the kinds of its layers, which then all stay."""

    config: dict[str, Any]
    language: Part | None
    towers: dict[str, Part]


def is_quick_whole(model: ModelDescription, cards: int, card_bytes: int, reads_weights: bool) -> bool:
    """Each card is a process of its own, which traces, compiles and captures every layer."""
    layers, weights = len(model.shape.layers) if model.shape else 0, model.weight_bytes or 0
    if reads_weights and weights > _MOST_QUICK_BYTES:
        return False
    return layers * max(cards, math.ceil(weights / card_bytes)) <= _MOST_QUICK_LAYERS


def cut_config(values: Mapping[str, Any], source: str, modelopt: object = None) -> Cut:
    """`modelopt` is what hf_quant_config.json holds."""
    cut = copy.deepcopy(dict(values))
    config = Config(cut, source)
    towers = {
        key: part
        for key, tower in config.nested()
        if key in TOWER_KEYS and (part := _cut_tower(tower, _least_for_features(config)))
    }
    table = own_table(config)
    return Cut(cut, _cut_language(config.language, [table and table.values, modelopt]), towers)


def describe_cut(cut: Cut) -> str:
    parts = [
        f"{len(cut.language.kept)} of its {cut.language.count} layers" if cut.language else "all its layers"
    ]
    for key, tower in cut.towers.items():
        parts.append(f"{len(tower.kept)} of the {tower.count} in its {key.removesuffix('_config')} encoder")
    return " and ".join(parts)


def _cut_language(config: Config, quantization: object) -> Part | None:
    shape = read_shape(config)
    # Layers that read another layer's cache are counted from the end.
    if shape is None or config.number("num_kv_shared_layers"):
        return None
    count = len(shape.layers)
    kinds = list(zip(shape.layers, _listed_kinds(config, count), strict=True))
    formats = _formats(quantization, count)
    length = max(_first_usual(kind, kinds, formats) for kind in set(kinds)) + 1
    if shape.has("unknown"):
        length = max(length, min(count, _LONGEST_UNSTATED_PATTERN))
    # DeepSeek-V4 routes its first layers by a table, and the others by their scores.
    length = max(length, min(count, (config.number("num_hash_layers") or 0) + 1))
    # Families find a layer's kind from its index, so only the last layers go, and leading dense ones.
    dense = config.number(*_LEADING_DENSE_KEYS) or 0
    alike = 1 < dense < length and len(set(kinds[:dense])) == len(set(kinds[dense:])) == 1
    # A quantisation names layers by their numbers, which must then keep their meaning.
    alike = alike and length == dense + 1 and formats[1] == formats[dense]
    kept = (0, dense) if alike else tuple(range(length))
    values = _editable(config)
    if alike:
        values.update({key: 1 for key in _LEADING_DENSE_KEYS if key in values})
    _keep(config, kept, count)
    return Part(kept, count)


def _formats(quantization: object, count: int) -> list[frozenset[str]]:
    """What the quantisation says of each layer by its number."""
    said: list[set[str]] = [set() for _ in range(count)]
    for before, number, after in _NAMED_LAYER.findall(json.dumps(quantization)):
        if int(number) < count and not _OTHER_NETWORK.search(before):
            said[int(number)].add(after)
    return [frozenset(each) for each in said]


def _first_usual(kind: Hashable, kinds: Sequence[Hashable], formats: Sequence[Hashable]) -> int:
    """Checkpoints spare their first layers, and those would not show the quantised kernels."""
    layers = list(zip(kinds, formats, strict=True))
    return layers.index(Counter(layer for layer in layers if layer[0] == kind).most_common(1)[0][0])


def _cut_tower(config: Config, least: int) -> Part | None:
    count = config.number(*LAYER_COUNT_KEYS)
    if count is None or not least < count <= 1000:
        return None
    kept = tuple(range(max(least, _shortest_start(_listed_kinds(config, count)))))
    _keep(config, kept, count)
    return Part(kept, count)


def _least_for_features(config: Config) -> int:
    """A projector may read a tower's layer by its number, from either end."""
    given = [config.values.get(key) for key in _FEATURE_KEYS]
    numbers = [number for value in given for number in (value if isinstance(value, list) else [value])]
    return max((abs(number) for number in numbers if isinstance(number, int)), default=1) or 1


def _shortest_start(kinds: Sequence[Hashable]) -> int:
    return max(kinds.index(kind) for kind in set(kinds)) + 1


def _per_layer(config: Config, count: int) -> dict[str, Sequence[Any]]:
    """The lists that have an entry for each layer."""
    return {
        key: value
        for key, value in config.values.items()
        if (isinstance(value, list) or (key == _PATTERN_KEY and isinstance(value, str)))
        and len(value) == count > 1
        and not key.endswith(("token_id", "architectures"))
    }


def _index_lists(config: Config, count: int) -> dict[str, list[int]]:
    """The lists that name some of the layers."""
    return {
        key: value
        for key, value in config.values.items()
        if _NAMES_LAYERS.search(key)
        and isinstance(value, list)
        and len(value) < count
        and all(isinstance(index, int) for index in value)
    }


def _listed_kinds(config: Config, count: int) -> list[Hashable]:
    entries, named = _per_layer(config, count).values(), _index_lists(config, count).values()
    return [
        (*(repr(values[index]) for values in entries), *(index in indexes for indexes in named))
        for index in range(count)
    ]


def _keep(config: Config, kept: Sequence[int], count: int) -> None:
    values = _editable(config)
    for key, indexes in _index_lists(config, count).items():
        values[key] = [new for new, old in enumerate(kept) if old in indexes]
    for key, entries in _per_layer(config, count).items():
        chosen = [entries[index] for index in kept]
        values[key] = "".join(chosen) if isinstance(entries, str) else chosen
    values.update({key: len(kept) for key in LAYER_COUNT_KEYS if values.get(key) == count})


def _editable(config: Config) -> dict[str, Any]:
    assert isinstance(config.values, dict)
    return config.values
