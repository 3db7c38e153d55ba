"""What is written down about an engine: the schema of matrices/engines/<name>.toml."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta

from envbuild.catalog.conditions import arch_matches, check_ranges, check_requirements, version_matches
from envbuild.formats import Model
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpu import check_patterns

Name = Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9._-]*\Z")]
Variable = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
Compiler = Literal["c", "nvcc"]
Occasion = Literal["own-model", "cut-model", "several-gpus", "image", "audio"]
Figure = Literal["weights", "cache", "cached_tokens"]


class Ranged(Model, frozen=True, kw_only=True):
    """An entry that holds for some of the engine's versions and some GPUs; by default, for all."""

    versions: str = ""
    gpus: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_ranges("versions", self.versions)
        check_ranges("gpus", *self.gpus)

    def holds(self, version: str, arch: Arch | None = None) -> bool:
        """With no `arch`, whether it holds for this version on at least one GPU."""
        return version_matches(self.versions, version) and (arch is None or arch_matches(self.gpus, arch))


class RequiredLibrary(Ranged, frozen=True, kw_only=True):
    """Native libraries without which the engine does not serve, as globs on installed paths.

    Every library that matches is required, and a whole stack must have at least one.
    """

    paths: tuple[str, ...]


class Serve(Ranged, frozen=True, kw_only=True):
    """How the server starts. `{model}` in `model_args` stands for a hub id or a folder."""

    command: tuple[str, ...]
    model_args: tuple[str, ...] = ("{model}",)
    port: int = 8000
    health: str = "/health"


class Metrics(Ranged, frozen=True, kw_only=True):
    """Where the server has Prometheus metrics, and the `flag` without which it has none."""

    path: str = "/metrics"
    flag: str | None = None


class Alternative(Model, frozen=True):
    """Flags and variables that let the engine serve without a tool."""

    serve_args: tuple[str, ...] = ()
    env: dict[Variable, str] = {}


class Need(Ranged, frozen=True, kw_only=True):
    """What the engine needs beside its own wheel. Every entry that holds is applied."""

    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    compilers: tuple[Compiler, ...] = ()
    without_nvcc: Alternative | None = None
    """For CUDA 12, where no wheel supplies nvcc. Without this, nvcc is copied from an nvidia/cuda image."""
    apt: tuple[str, ...] = ()
    env: dict[Variable, str] = {}
    serve_args: tuple[str, ...] = ()
    smoke_args: tuple[str, ...] = ()
    """Flags that keep `verify`'s own small model small."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_requirements("requirements", self.requirements)
        if self.gpus and (self.shapes_wheels or self.apt):
            raise ValueError("one image serves many GPUs, so `gpus` goes only with flags and variables")

    @property
    def shapes_wheels(self) -> bool:
        return bool(self.extras or self.requirements or self.compilers)


class Build(Model, frozen=True, kw_only=True):
    """Python that makes `package`, in `versions`, compile with nvcc for a GPU that is not there.

    In `env`, `{capability}` stands for that GPU's, such as 12.0.
    """

    name: Name
    package: Name
    versions: str = ""
    gpus: tuple[str, ...] = ()
    env: dict[Variable, str] = {}
    code: str

    def __post_init__(self) -> None:
        check_ranges("versions", self.versions)
        check_ranges("gpus", *self.gpus)


class Probe(Model, frozen=True):
    """How `verify` exercises the engine without a GPU."""

    imports: tuple[str, ...] = ()
    """Modules that must import with no GPU."""
    env: dict[Variable, str] = {}
    """Variables that let the engine get as far as its argument parser with no GPU."""
    cpu_args: tuple[str, ...] | None = None
    """Flags with which a CUDA image serves on a CPU, for `verify --gpu cpu`. That counts for no GPU."""
    builds: tuple[Build, ...] = ()


class Switch(Ranged, frozen=True, kw_only=True):
    """The engine's own flags and variables that keep a rehearsal away from a limit of the simulator."""

    reason: str
    when: Occasion | None = None
    makes_weights: bool = False
    """With it, the engine makes up a model's weights, and needs no file of them."""
    serve_args: tuple[str, ...] = ()
    env: dict[Variable, str] = {}

    def describe(self) -> str:
        words = [*(f"{name}={value}" for name, value in self.env.items()), *self.serve_args]
        return f"started with {' '.join(words)}: {self.reason}" if words else self.reason


class SteeringKernel(Ranged, frozen=True, kw_only=True):
    """A kernel whose result steers the engine, as C for the host. `pattern` fits its mangled name.

    `code` runs in the kernel's place, only where the engine runs. In it, `ARG(type, n)` is argument n.
    """

    pattern: str
    code: str


class Rehearsing(Model, frozen=True):
    """The engine on the simulated GPU. In `backends`, a pattern's group finds a choice that it made.

    This is read at each rehearsal, so it applies to stacks that were made earlier too.
    """

    backends: dict[str, str] = {}
    sizes: dict[Figure, str] = {}
    """Patterns whose group finds a figure for one GPU in the log: a size with its unit, or a count."""
    switch: tuple[Switch, ...] = ()
    kernel: tuple[SteeringKernel, ...] = ()
    idle: tuple[RequiredLibrary, ...] = ()
    """Required because the engine must load them, though a dense model launches none of their kernels."""

    def __post_init__(self) -> None:
        check_patterns([*self.backends.values(), *self.sizes.values()], one_group=True)

    def switches(self, version: str, arch: Arch, occasions: Collection[Occasion] = ()) -> list[Switch]:
        return [
            switch
            for switch in self.switch
            if switch.holds(version, arch) and switch.when in (None, *occasions)
        ]


class Variant(Ranged, frozen=True, kw_only=True):
    """A vendor's build for another CUDA version. `indexes` maps packages to the index that has them.

    `files` gives one wheel's URL in place of an index. In both, {version}, {python} (312) and {platform}
    are filled in. Each listed package comes from its source alone, and no other package does.
    """

    name: Name
    cuda: str
    indexes: dict[str, str] = {}
    files: dict[str, str] = {}


class Mentions(Model, frozen=True, kw_only=True):
    """How the engine names itself in the text that `doctor` reads."""

    banners: tuple[Annotated[str, Meta(pattern=r"\S.*\{version\}")], ...] = ()
    """Literal text of its start-up log, with `{version}` where the version stands."""
    report_key: str | None = None
    """The key of its version in its own environment report. Other engines' reports spell it otherwise."""
    commit_follows: bool = False
    """After that key's version, `+` starts a git hash unless it starts a CUDA tag."""
    untagged_keys: tuple[str, ...] = ()
    """Keys whose value is the same for the index's build and for a vendor's variant."""
    subcommands: tuple[str, ...] = ()
    """Words that may stand between `serve` or `chat` and the arguments."""


class Engine(Model, frozen=True):
    """An engine. `kernel_packages` hold its native code where its own wheel does not."""

    format: int
    name: Name
    package: Name
    oldest: str
    """Where the search stops, unless `--engine` allows only older releases."""
    serve: Annotated[tuple[Serve, ...], Meta(min_length=1)]
    device: Literal["cuda", "cpu"] = "cuda"
    kernel_packages: tuple[Name, ...] = ()
    metrics: tuple[Metrics, ...] = ()
    probe: Probe = Probe()
    rehearsal: Rehearsing = Rehearsing()
    triton_gpus: tuple[str, ...] = ()
    """Where it may compile with Triton, if the stack has that; by default, everywhere."""
    library: tuple[RequiredLibrary, ...] = ()
    need: tuple[Need, ...] = ()
    variant: tuple[Variant, ...] = ()
    mentions: Mentions = Mentions()

    def __post_init__(self) -> None:
        check_ranges("oldest", f">={self.oldest}")

    @property
    def own_packages(self) -> tuple[str, ...]:
        return (self.package, *self.kernel_packages)

    def needs(self, version: str) -> list[Need]:
        """The entries that hold for this version on every GPU."""
        return [need for need in self.need if need.holds(version) and not need.gpus]
