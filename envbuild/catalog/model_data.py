"""What is written down about an engine and models: the schema of matrices/models/<package>.toml.

It is apart from the engine's own file because it decides no ladder, and only `--model` needs it.

An overlay's file replaces the shipped one. Only a change to `read` or `since` calls for a `refresh`.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, ValidationError, convert
from msgspec.structs import replace

from envbuild.catalog.conditions import check_ranges, check_requirements, version_matches
from envbuild.catalog.engine import Alternative, Ranged, Variable
from envbuild.catalog.migration import ServingFlags
from envbuild.catalog.model_reading import Reading
from envbuild.catalog.weight_files import WeightFiles
from envbuild.formats import Model

Scheme = Literal["int4", "int8", "w8a8", "fp8", "fp8-block", "mxfp4", "nvfp4", "other"]
"""The number format, whichever tool wrote it. `int4` and `int8` quantise the weights alone."""
Packing = Literal["act-order", "asymmetric", "sparse", "mixed"]
"""Ways of storing quantised weights that an engine may refuse although it has the method."""
Modality = Literal["text", "image", "video", "audio"]
Task = Literal["generate", "embed", "rerank", "classify", "transcribe"]
DraftKind = Literal["draft-model", "eagle", "eagle3", "draft-head"]
"""A `draft-model` is a small model of its own. A `draft-head` is any other that reads the target's state."""
Usage = Task | Literal["adapters", "draft"]
Structure = Literal[
    "dense",
    "moe",
    "quantized",
    "unquantized",
    "latent-attention",
    "linear-attention",
    "sparse-attention",
    "sliding-window",
    "wide-heads",
    "alibi",
]
"""`wide-heads` are over 256 wide."""
Parallelism = Literal["expert", "data", "pipeline"]
Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=0)]
Step = Annotated[int, Meta(gt=0)]

_TRAITS = (
    *get_args(Scheme),
    *get_args(Packing),
    *get_args(Modality),
    *get_args(Structure),
    *get_args(Task),
    *get_args(DraftKind),
    "generative",
    "adapters",
    "dora",
    "saved-modules",
    "adapter-bias",
    "mislabelled-tokenizer",
    "quantized-cache",
    "fp4-experts",
)
"""The words by which an entry picks models.

A `generative` architecture writes text. A `mislabelled-tokenizer` is byte-level and labelled as Llama's.
`mixed` weights have a format for each layer. A checkpoint with a `quantized-cache` asks for one.
"""


class ForModels(Ranged, frozen=True, kw_only=True):
    """An entry for the models with all of `traits`, and one value of each other list.

    `a|b` is either trait, and `!a|b` neither. `types` are model types; `methods` and `groups` are the
    quantisation's method and group size.
    """

    traits: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for trait in (word for choice in self.traits for word in choice.removeprefix("!").split("|")):
            if trait not in _TRAITS:
                raise ValueError(f"`traits` has {trait!r}, which is none of {', '.join(_TRAITS)}")


class Kernels(ForModels, frozen=True, kw_only=True):
    """Native code that only some models launch. `models` says which, in words."""

    name: str
    models: str
    paths: tuple[str, ...]
    with_ptx: tuple[Annotated[str, Meta(pattern=r"\A\d+\Z")], ...] = ()
    """They are the files that carry PTX for one of these targets; by default, the library's general set."""
    is_default: bool = True
    """If not, a flag must ask for them, and no model is refused for their sake."""


class ModelNeed(ForModels, frozen=True, kw_only=True):
    """What such models need beside the engine's stack."""

    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    serve_args: tuple[str, ...] = ()
    """Each replaces the same flag of the stack, or of an earlier entry."""
    with_expert_parallel: bool = False
    """Whether its flags and variables are only for a layout with expert parallelism."""
    drops: tuple[str, ...] = ()
    """Flags of the stack that do not suit them."""
    env: dict[Variable, str] = {}
    nvcc_for: str | None = None
    """The kernels that the engine compiles for them."""
    without_nvcc: Alternative | None = None
    download: str | None = None
    """A file that the server fetches when it starts, which no lock pins."""
    staging: str = ""
    """How to supply that file with no network."""
    not_judged: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_requirements("requirements", self.requirements)


class Serves(ForModels, frozen=True, kw_only=True):
    """A way to serve such models for a task, with adapters or with a draft. The first that holds counts."""

    use: Usage
    serve_args: tuple[str, ...] = ()
    with_flag: str | None = None
    """It holds only beside this flag of the user's own."""
    warning: str | None = None
    request_name: str = "{name}"
    """What a request calls an adapter. `{model}` is the base's name."""
    takes_padding: bool = False
    """Whether a draft's vocabulary may be padded to another size than the model's."""


class Limit(ForModels, frozen=True, kw_only=True):
    """Such models do not run, although the engine's own tables admit them."""

    code: Literal["model-unsupported", "quantization-unsupported"]
    severity: Literal["error", "warning"] = "error"
    reason: str
    remedy: str


class Renamed(ForModels, frozen=True, kw_only=True):
    """Another name under which the engine loads a checkpoint's quantisation method."""

    to: str


class Tight(Model, frozen=True, kw_only=True):
    """Flags that leave the most memory to the model, for one that does not fit otherwise."""

    serve_args: tuple[str, ...]
    memory_share: Share | None = None
    reserve_mib: Count | None = None
    """The figures with those flags, where options.toml does not tell what the flags do."""


class ServingCase(Ranged, frozen=True, kw_only=True):
    """Keys of `[serving]` that have other values in some releases, or on some cards."""

    set: dict[str, Any]
    from_gib: Count = 0
    except_cards: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            self.applied_to(Serving())
        except ValidationError as error:
            raise ValueError(f"`set` is not a part of [serving]: {error}") from None

    def applied_to(self, serving: Serving) -> Serving:
        changes = convert(self.set, Serving)
        return replace(serving, **{key: getattr(changes, key) for key in self.set})


class Serving(ServingFlags, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the engine spends its GPUs' memory."""

    split: Literal["heads", "heads-by-two", "layers", "none"] = "none"
    """How it shares a model among GPUs. With `heads-by-two`, their number is a power of two."""
    parallelism: tuple[Parallelism, ...] = ()
    """What envbuild may add to that split. The release must also have the option."""
    copies_share_experts: bool = False
    """Whether data-parallel copies have one set of experts between them."""
    splits_across_machines: bool = False
    """Whether one split over all machines is preferred to a pipeline stage on each."""
    float32_args: tuple[str, ...] = ()
    """For a family that overflows in float16, on a GPU with no bfloat16."""
    keeps_float32: bool = False
    """Whether it serves a float32 checkpoint as it is, and not in 16 bits."""
    memory_share: Share = 1.0
    """The part of a card that the engine takes by default."""
    cache_share: Share = 1.0
    """Of what the weights and the reserve leave."""
    reserve_mib: Count = 0
    """What it always takes out of its share, beside all that the other keys count."""
    context_mib: Count = 0
    margin_mib: Count = 0
    margin_share: Annotated[float, Meta(ge=0, le=10)] = 0
    """Whatever its share, it leaves the CUDA context, and a margin: this much, or this part of its peak."""
    sequences: Count = 0
    batch_tokens: Count = 0
    """The default batch, with which it measures its peak."""
    logit_bytes: Count = 0
    """What its sampler takes for each sequence and word of the vocabulary."""
    encoder_mib: Count = 0
    encoded_mib: Count = 0
    """The peak of an image or audio encoder, and what it keeps of the results."""
    graphs_mib: Count = 0
    """What its CUDA graphs take."""
    nccl_mib: Count = 0
    """What NCCL's buffers take on each of several cards."""
    keeps_rotary_table: bool = False
    """Whether each GPU holds the rotary angles of every position that the model has."""
    mxfp4_padding: tuple[Step, Step] | None = None
    """It pads such experts' outer and inner widths to multiples of these."""
    adapter_ranks: tuple[Step, ...] = ()
    """The only ranks for which it keeps room, if not any."""
    adapter_slots: tuple[Step, Step] = (1, 8)
    spare_adapter_slots: Count = 0
    """It has room for each adapter and for these more, within those bounds."""
    auto_context: str | None = None
    """The context with which it takes the longest that fits."""
    tight: Tight | None = None
    when: tuple[ServingCase, ...] = ()
    """Where several hold, the later one wins."""


class ModelData(Model, frozen=True, kw_only=True):
    """Releases are read from `since` on."""

    format: int
    since: str = "0"
    chooses_by: Literal["architecture", "model_type"] = "architecture"
    has_fallback: bool = False
    """Whether it tries Transformers' class, or the model's own, for an architecture that it lacks."""
    needs_config_class: bool = True
    """Whether it fails on a model type that neither it, transformers nor the model's code defines."""
    own_quantizations: tuple[str, ...] = ()
    """Methods that it loads, although no table in its source names them."""
    other_backend: str | None = None
    """What serves the architectures that are not among `preferred_architectures`."""
    runs_network_code: str | None = None
    """Releases that load a multimodal model's own network classes, although they have the architecture."""
    serving: Serving = Serving()
    weights: tuple[WeightFiles, ...] = ()
    read: tuple[Reading, ...] = ()
    renamed: tuple[Renamed, ...] = ()
    kernels: tuple[Kernels, ...] = ()
    serves: tuple[Serves, ...] = ()
    need: tuple[ModelNeed, ...] = ()
    limit: tuple[Limit, ...] = ()
    packages: dict[str, str] = {}
    """Modules that models' code imports, each with the requirement that supplies it."""

    def __post_init__(self) -> None:
        check_ranges("since", f">={self.since}")
        check_ranges("runs_network_code", self.runs_network_code or "")
        check_requirements("packages", self.packages.values())

    def weight_files(self, version: str | None) -> list[WeightFiles]:
        """With no version, any release's."""
        return [
            entry for entry in self.weights if version is None or version_matches(entry.versions, version)
        ]
