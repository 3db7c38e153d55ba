"""A config.json, whose families spell the same dimension in many ways."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from envbuild.errors import InputError

LANGUAGE_KEYS = ("text_config", "llm_config", "language_config", "thinker_config")
"""Where a multimodal model nests its language model."""
LAYER_COUNT_KEYS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers", "depth", "encoder_layers")
WIDTH_KEYS = ("hidden_size", "n_embd", "d_model", "embed_dim")
VOCABULARY_KEYS = ("vocab_size", "padded_vocab_size")
INNER_KEYS = ("intermediate_size", "ffn_hidden_size", "n_inner", "ffn_dim", "encoder_ffn_dim")

_LARGEST = 1 << 40
_DEEPEST = 4
_LONGEST_TEXT = 1000


class Config(Struct, frozen=True):
    """One table of the file. `source` names the file in errors."""

    values: Mapping[str, Any]
    source: str

    def number(self, *keys: str) -> int | None:
        """The first of these keys that holds a count. Zero, -1 and a list of counts all mean "not one"."""
        for key in keys:
            value = self.values.get(key)
            if value is None or isinstance(value, (bool, list, dict)):
                continue
            if isinstance(value, str) or not abs(value) < _LARGEST or value != int(value):
                raise self.wrong(key, "a whole number")
            if value > 0:
                return int(value)
        return None

    def text(self, *keys: str) -> str | None:
        for key in keys:
            value = self.values.get(key)
            if isinstance(value, str) and value:
                if not value.isprintable() or len(value) > _LONGEST_TEXT:
                    raise self.wrong(key, "a name")
                return value
        return None

    def items(self, *keys: str) -> list[Any]:
        found = (self.values.get(key) for key in keys)
        return next((value for value in found if isinstance(value, list)), [])

    def numbers(self, key: str) -> list[int]:
        """A list of counts, with 0 for whatever is none."""
        return [Config({key: item}, self.source).number(key) or 0 for item in self.items(key)]

    def table(self, *keys: str) -> Config | None:
        found = (self.values.get(key) for key in keys)
        return next((Config(value, self.source) for value in found if isinstance(value, dict)), None)

    def nested(self, depth: int = _DEEPEST) -> Iterator[tuple[str, Config]]:
        """Each config inside this one, with its key."""
        for key in self.values if depth else ():
            if key.endswith("_config") and (inner := self.table(key)):
                yield key, inner
                yield from inner.nested(depth - 1)

    @property
    def language(self) -> Config:
        """The language model's config: this one, unless it nests another."""
        found = self
        while inner := found.table(*LANGUAGE_KEYS):
            found = inner
        return found

    def wrong(self, key: str, expected: str) -> InputError:
        value = ascii(self.values[key])[:60]
        return InputError("bad-model", f"{self.source}: `{key}` is {value}, not {expected}.")
