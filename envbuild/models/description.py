"""A model as its files describe it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from envbuild.catalog.model_data import DraftKind, Modality, Packing, Scheme, Task
from envbuild.models.adapter import Adapter
from envbuild.models.config import Config
from envbuild.models.draft import draft_kind
from envbuild.models.ref import ModelRef
from envbuild.models.task import Basis, generates
from envbuild.models.use import Use, short_name

Mixer = Literal["full", "sliding", "linear", "none", "unknown"]
"""How a layer mixes tokens. `linear` keeps a state of fixed size; `none` is a feed-forward layer alone."""

HALF_BYTES = 2
_WIDEST_USUAL_HEAD = 256


class Quantization(Struct, frozen=True):
    """`method` is the checkpoint's `quant_method`. `bits` is None where the config does not say."""

    method: str
    scheme: Scheme
    bits: int | None
    group_size: int | None = None
    attention_bits: int | None = None
    expert_bits: int | None = None
    """Those of the attention weights and of the routed experts, where they differ from the rest."""
    packing: frozenset[Packing] = frozenset()
    layer_algorithms: frozenset[str] = frozenset()
    """ModelOpt's names for the formats of a checkpoint that states one for each layer."""


class Layer(Struct, frozen=True):
    mixer: Mixer
    has_experts: bool = False
    width: int | None = None
    """The inner width of its feed-forward part, where each layer states its own."""
    compression: int = 1
    """So many tokens share an entry of its cache."""


class LinearState(Struct, frozen=True):
    """What a linear or state-space layer keeps for one sequence: a matrix, and its convolution's input."""

    recurrent: int
    convolved: int

    @property
    def bytes(self) -> int:
        """The matrix is counted in float32, which most such models ask for."""
        return 2 * HALF_BYTES * self.recurrent + HALF_BYTES * self.convolved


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
    vocabulary: int = 0
    experts_per_token: int = 0
    index_dim: int | None = None
    """With sparse attention, the width of the keys by which a layer picks its tokens. Each takes a byte."""
    state: LinearState | None = None
    shared_width: int = 0
    """The inner width of the experts that every token goes through, all together."""

    def kv_bytes_per_token(self, gpus: int = 1) -> int:
        """On each GPU, with a 16-bit cache, for a token that is inside every window."""
        return self.kv_bytes(1, gpus)

    def kv_bytes(self, context: int, gpus: int = 1, step: int = 0) -> int:
        """On each GPU, for one sequence, of which `step` tokens are computed at once.

        A latent cache is copied to every GPU, and a head is never split.
        """
        in_window = min(context, (self.window or context) + step)
        tokens = {"full": context, "unknown": context, "sliding": in_window}
        layers = Counter(self.layers[: len(self.layers) - self.borrowing_layers])
        return sum(
            count * tokens.get(layer.mixer, 0) * self._cached(layer.mixer, gpus) // layer.compression
            for layer, count in layers.items()
        )

    def state_bytes(self, gpus: int = 1) -> int:
        """On each GPU, for one sequence. With no layer of their own, the states are beside the attention."""
        count = sum(layer.mixer == "linear" for layer in self.layers) or len(self.layers)
        return count * self.state.bytes // gpus if self.state else 0

    def attention(self, mixer: Mixer) -> tuple[int, int]:
        """The number of heads for the cache in such a layer, and their width."""
        if mixer == "full":
            return self.full_kv_heads or self.kv_heads, self.full_head_dim or self.head_dim
        return self.kv_heads, self.head_dim

    def _cached(self, mixer: Mixer, gpus: int) -> int:
        kv_heads, head_dim = self.attention(mixer)
        return HALF_BYTES * (self.latent or 2 * head_dim * -(-kv_heads // gpus)) + (self.index_dim or 0)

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


class Draft(Struct, frozen=True):
    """`model` is None if it was not read."""

    ref: ModelRef
    kind: DraftKind
    model: ModelDescription | None = None


class Chat(Struct, frozen=True):
    """What decides how a reply is parsed. `tokens` are the tokenizer's added ones, or None if unknown."""

    template: str | None = None
    tokens: frozenset[str] | None = None
    files: frozenset[str] = frozenset()


class ModelDescription(Struct, frozen=True):
    """`name` is the hub id or the folder. What the config does not state is None."""

    name: str
    architectures: tuple[str, ...]
    model_type: str | None
    dtype: str | None = None
    quantization: Quantization | None = None
    quantization_settings: tuple[str, ...] = ()
    """What else of it chooses kernels, such as the format of the activations and of the cache."""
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
    code: OwnCode = OwnCode()
    chat: Chat = Chat()
    is_config_only: bool = True
    """No weights or tokenizer were seen, so the absence of a file says nothing about the model."""
    folder: Path | None = None
    revision: str | None = None
    config_keys: frozenset[str] = frozenset()
    """Those that the config or one inside it sets to something."""
    config: Mapping[str, Any] = {}
    modelopt: Mapping[str, Any] = {}
    """What hf_quant_config.json holds."""
    task: Task = "generate"
    task_basis: Basis = "files"
    adapters: tuple[Adapter, ...] = ()
    draft: Draft | None = None
    """What is served with it."""

    def __hash__(self) -> int:
        return hash((self.name, self.revision))

    @property
    def ref(self) -> ModelRef:
        return ModelRef(self.name, self.revision, self.folder)

    @property
    def use(self) -> Use:
        task = self.task if self.task_basis == "asked" else None
        return Use(task, tuple(each.given for each in self.adapters), self.draft.ref if self.draft else None)

    @property
    def architecture(self) -> str | None:
        return next(iter(self.architectures), None)

    @property
    def types(self) -> tuple[str, ...]:
        return (self.model_type, *self.inner_types) if self.model_type else self.inner_types

    @property
    def lacks_producer(self) -> bool:
        """ModelOpt always writes that key, and without it vLLM overlooks the quantisation."""
        return bool(self.modelopt) and "producer" not in self.modelopt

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
        """The words by which engine data picks out kinds of model; catalog/model_data.py lists them."""
        found: set[str] = {*self.modalities, self.task}
        if self.architecture and generates(self.architecture):
            found.add("generative")
        for adapter in self.adapters:
            found |= {"adapters", *adapter.traits}
        if self.draft:
            found.add(self.draft.kind)
        if self.quantization:
            found |= {"quantized", self.quantization.scheme, *self.quantization.packing}
            if self.quantization.expert_bits == 4:
                found.add("fp4-experts")
        else:
            found.add("unquantized")
        if "cache" in self.quantization_settings:
            found.add("quantized-cache")
        if self.has_mislabelled_tokenizer:
            found.add("mislabelled-tokenizer")
        if shape := self.shape:
            found.add("moe" if shape.experts else "dense")
            layers = {
                "latent-attention": shape.latent,
                "linear-attention": shape.has("linear"),
                "sparse-attention": shape.index_dim,
                "sliding-window": shape.has("sliding") or (shape.window and shape.has("unknown")),
                "wide-heads": not shape.latent and shape.attention("full")[1] > _WIDEST_USUAL_HEAD,
                "alibi": shape.has_alibi,
            }
            found |= {trait for trait, holds in layers.items() if holds}
        return frozenset(found)


def unread(model: ModelRef, use: Use) -> ModelDescription:
    """All that is known of a model whose files were not seen."""
    draft = Draft(use.draft, draft_kind(short_name(use.draft), Config({}, ""))) if use.draft else None
    adapters = tuple(map(Adapter, use.adapters))
    return ModelDescription(
        model.name,
        (),
        None,
        folder=model.folder,
        revision=model.revision,
        task=use.task or "generate",
        task_basis="asked" if use.task else "files",
        adapters=adapters,
        draft=draft,
    )
