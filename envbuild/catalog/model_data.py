"""What is written down about an engine and models: the schema of matrices/models/<package>.toml.

It is apart from the engine's own file because it decides no ladder, and only `--model` needs it.
"""

from __future__ import annotations

from typing import Annotated, Literal, get_args

from msgspec import Meta

from envbuild.catalog.conditions import check_ranges, check_requirements, version_matches
from envbuild.catalog.engine import Alternative, Ranged, Variable
from envbuild.catalog.migration import ServingFlags
from envbuild.catalog.model_reading import Reading
from envbuild.catalog.weight_files import WeightFiles
from envbuild.formats import Model

Scheme = Literal["int4", "int8", "w8a8", "fp8", "fp8-block", "mxfp4", "nvfp4", "other"]
"""The number format, whichever tool wrote it. `int4` and `int8` quantise the weights alone."""
Packing = Literal["act-order", "asymmetric", "sparse"]
"""Ways of storing quantised weights that an engine may refuse although it has the method."""
Modality = Literal["text", "image", "video", "audio"]
Structure = Literal[
    "dense",
    "moe",
    "quantized",
    "unquantized",
    "latent-attention",
    "linear-attention",
    "sliding-window",
    "alibi",
]
Share = Annotated[float, Meta(gt=0, le=1)]

_TRAITS = (
    *get_args(Scheme),
    *get_args(Packing),
    *get_args(Modality),
    *get_args(Structure),
    "mislabelled-tokenizer",
)


class ForModels(Ranged, frozen=True, kw_only=True):
    """An entry for the models with all of `traits` (`a|b` is either), and one value of each other list.

    `types` are model types; `methods` and `groups` are the quantisation's method and group size.
    """

    traits: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for trait in (word for choice in self.traits for word in choice.split("|")):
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
    memory_share: Share
    reserve_mib: Annotated[int, Meta(ge=0)]


class Serving(ServingFlags, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the engine spends its GPUs' memory."""

    split: Literal["heads", "heads-by-two", "layers", "none"] = "none"
    """How it shares a model among GPUs. With `heads-by-two`, their number is a power of two."""
    float32_args: tuple[str, ...] = ()
    keeps_float32: bool = False
    """Whether it serves a float32 checkpoint as it is, and not in 16 bits."""
    memory_share: Share = 1.0
    cache_share: Share = 1.0
    """Of what the weights and the reserve leave."""
    reserve_mib: Annotated[int, Meta(ge=0)] = 0
    """For activations, CUDA graphs and the CUDA context."""
    tight: Tight | None = None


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
