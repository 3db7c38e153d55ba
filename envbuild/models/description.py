"""A model as its files describe it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from envbuild.catalog.model_data import Modality, Packing, Scheme
from envbuild.models.ref import ModelRef

Mixer = Literal["full", "sliding", "linear", "none", "unknown"]
"""How a layer mixes tokens. `linear` keeps a state of fixed size; `none` is a feed-forward layer alone."""

HALF_BYTES = 2


class Quantization(Struct, frozen=True):
    """`method` is the checkpoint's `quant_method`. `bits` is None where the config does not say."""

    method: str
    scheme: Scheme
    bits: int | None
    group_size: int | None = None
    keeps_attention: bool = False
    """The attention weights stay in 16 bits."""
    packing: frozenset[Packing] = frozenset()


class Layer(Struct, frozen=True):
    mixer: Mixer
    has_experts: bool = False


class Shape(Struct, frozen=True):
    """The language model's dimensions."""

    layers: tuple[Layer, ...]
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    latent: int | None = None
    """With latent attention, the numbers that a layer caches for a token."""
    window: int | None = None
    experts: int = 0
    linear_heads: int | None = None
    dense_width: int | None = None
    expert_width: int | None = None
    """The inner widths of the feed-forward layers, where there are such."""
    has_alibi: bool = False
    full_kv_heads: int | None = None
    full_head_dim: int | None = None
    """Those of the layers with full attention, where they differ from the sliding ones'."""
    borrowing_layers: int = 0
    """So many of the last layers read an earlier one's cache."""

    def kv_bytes_per_token(self, gpus: int = 1) -> int:
        """On each GPU, with a 16-bit cache, for a token that is inside every window."""
        return self.kv_bytes(1, gpus)

    def kv_bytes(self, context: int, gpus: int = 1) -> int:
        """On each GPU, for one sequence. A latent cache is copied to every GPU, and a head is never split."""
        in_window = min(context, self.window or context)
        tokens = {"full": context, "unknown": context, "sliding": in_window}
        mixers = Counter(layer.mixer for layer in self.layers[: len(self.layers) - self.borrowing_layers])
        numbers = (
            count * tokens.get(mixer, 0) * self._cached(mixer, gpus) for mixer, count in mixers.items()
        )
        return HALF_BYTES * sum(numbers)

    def attention(self, mixer: Mixer) -> tuple[int, int]:
        """The number of heads for the cache in such a layer, and their width."""
        if mixer == "full":
            return self.full_kv_heads or self.kv_heads, self.full_head_dim or self.head_dim
        return self.kv_heads, self.head_dim

    def _cached(self, mixer: Mixer, gpus: int) -> int:
        kv_heads, head_dim = self.attention(mixer)
        return self.latent or 2 * head_dim * -(-kv_heads // gpus)

    def splits_over(self, gpus: int) -> bool:
        """Whether tensor parallelism can share out the heads."""
        shares_kv = self.latent is not None or self.kv_heads % gpus == 0 or gpus % self.kv_heads == 0
        return self.heads % gpus == 0 and shares_kv and (self.linear_heads or gpus) % gpus == 0

    def has(self, mixer: Mixer) -> bool:
        return any(layer.mixer == mixer for layer in self.layers)


class WeightSize(Struct, frozen=True):
    """From the weight `files`, from the config's `dimensions`, or a `lower-bound` from some of those."""

    bytes: int
    basis: Literal["files", "dimensions", "lower-bound"]


class Import(Struct, frozen=True):
    """An import that the model's own code cannot do without. `name` is None for `import module`."""

    file: str
    module: str
    name: str | None
    only_for_network: bool
    """Only the network's classes need it, which an engine with its own implementation never loads."""


class OwnCode(Struct, frozen=True):
    """What `auto_map` names. `classes` are its keys, such as AutoConfig."""

    classes: frozenset[str] = frozenset()
    imports: tuple[Import, ...] = ()
    missing: tuple[str, ...] = ()
    missing_for_network: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """Files that are in another repository, or that this Python cannot parse."""


@dataclass(frozen=True)
class ModelDescription:
    """`name` is the hub id or the folder. What the config does not state is None."""

    name: str
    architectures: tuple[str, ...]
    model_type: str | None
    dtype: str | None = None
    quantization: Quantization | None = None
    modalities: tuple[Modality, ...] = ("text",)
    shape: Shape | None = None
    context: int | None = None
    weights: WeightSize | None = None
    language_architecture: str | None = None
    """That of the language model inside a multimodal one."""
    inner_types: tuple[str, ...] = ()
    """The model types of the configs nested in this one."""
    has_only_rope_parameters: bool = False
    """The config has no `rope_theta` beside them, which is how transformers 5 saves it."""
    has_mislabelled_tokenizer: bool = False
    """Its tokenizer is byte-level, and names the class of Llama's SentencePiece one."""
    in_float32: bool = False
    """An engine loads it so. `weights` and `shape` count 16 bits a number."""
    code: OwnCode = field(default_factory=OwnCode)
    is_config_only: bool = True
    """No weights or tokenizer were seen, so the absence of a file says nothing about the model."""
    folder: Path | None = None
    revision: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def ref(self) -> ModelRef:
        return ModelRef(self.name, self.revision, self.folder)

    @property
    def architecture(self) -> str | None:
        return next(iter(self.architectures), None)

    @property
    def types(self) -> tuple[str, ...]:
        return (self.model_type, *self.inner_types) if self.model_type else self.inner_types

    @property
    def widening(self) -> int:
        return 2 if self.in_float32 else 1

    @property
    def weight_bytes(self) -> int | None:
        return self.weights.bytes * self.widening if self.weights else None

    @property
    def kv_bytes_per_token(self) -> int | None:
        return self.shape.kv_bytes_per_token() * self.widening if self.shape else None

    @property
    def traits(self) -> frozenset[str]:
        """The words by which engine data picks out kinds of model; docs/models.md lists them."""
        found: set[str] = {*self.modalities}
        if self.quantization:
            found |= {"quantized", self.quantization.scheme, *self.quantization.packing}
        else:
            found.add("unquantized")
        if self.has_mislabelled_tokenizer:
            found.add("mislabelled-tokenizer")
        if shape := self.shape:
            found.add("moe" if shape.experts else "dense")
            if shape.latent:
                found.add("latent-attention")
            if shape.has("linear"):
                found.add("linear-attention")
            if shape.has("sliding"):
                found.add("sliding-window")
            if shape.has_alibi:
                found.add("alibi")
        return frozenset(found)
