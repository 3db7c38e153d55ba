"""The options of each command but `make`: groups that it shares, and its own."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from envbuild.api import groups
from envbuild.api.groups import Branch, Builder, Building, General, Gpus, Indexes, Text, Texts, build, machine
from envbuild.api.keywords import Flag

own = partial(Flag, "Options")
pod = partial(Flag, "Cluster")
signing = partial(Flag, "Signatures")
trials = partial(Flag, "Trials")

Words = Annotated[Texts, own()]
StandInBase = Annotated[Text, build("--base-image REF", "Another Debian or Ubuntu base, or oci:DIR[:NAME].")]
SimulatedDriver = Annotated[
    str | int | None, machine("--driver VERSION", "The driver to simulate. Default: the stack's minimum.")
]
OneEngine = Annotated[Text, own("--engine NAME", "Only this engine.")]
PlainHttp = Annotated[bool, own("--plain-http", "Allow a registry that has no TLS.")]
Services = Annotated[Texts, own("--service NAME", "Only this [[service]] of the fleet. May be repeated.")]
Catalogue = Annotated[Path | None, own("--catalogue FILE", "Default: catalogue.json under --out.")]


class ServerCheck(TypedDict, total=False):
    gpus: Gpus
    model: groups.Model
    timeout: groups.Timeout


class Start(ServerCheck, total=False):
    """How an engine is started, to check it or to warm it."""

    driver: SimulatedDriver
    gpu_count: groups.GpuCount
    serve_args: groups.ServeArgs


class Pod(TypedDict, total=False):
    cpus: Annotated[int | None, pod("--cpus N", "CPUs for each server.")]
    memory: Annotated[int | None, pod("--memory GIB", "Host memory for each server.")]
    model_claim: Annotated[Text, pod("--model-claim NAME", "A volume claim; --model is then a path on it.")]
    env_secret: Annotated[Text, pod("--env-secret NAME", "A Secret of variables, such as HF_TOKEN.")]
    pull_secret: Annotated[Text, pod("--pull-secret NAME", "A Secret with the registry's login.")]
    runtime_class: Annotated[Text, pod("--runtime-class NAME", "Where NVIDIA's is not the default.")]
    namespace: Annotated[Text, pod("--namespace NAME", "Default: the one that kubectl is set to.")]
    node_selectors: Annotated[
        Texts, pod("--node-selector K=V", "A node's label, in place of NVIDIA's. May be repeated.")
    ]
    tolerations: Annotated[Texts, pod("--toleration KEY[=V][:EFFECT]", "A further taint. May be repeated.")]


class Init(groups.Wanted, groups.Using, General, total=False):
    model: groups.Model
    service: Annotated[
        Text, groups.model("--service NAME", "The name of its [[service]]. Default: the model's.")
    ]
    serve_args: groups.ServeArgs
    env: Annotated[Texts, groups.model("--env K=V", "A variable for the server.")]
    trust_remote_code: groups.TrustRemoteCode
    try_model: Annotated[bool, groups.model("--try", "Let the upgrade workflow try the models.")]
    find_links: Annotated[Texts, groups.search("--find-links DIR|URL", "A folder or page of wheels.")]
    offline: groups.Offline
    to: Annotated[Text, own("--to REGISTRY/REPO", "Where the images are published.")]
    source: Annotated[
        Text, own("--source URL", "What runners install as envbuild. Default: this one's origin.")
    ]
    force: Annotated[bool, own("--force", "Overwrite a fleet file or workflow that is there.")]


class Outdated(Indexes, General):
    pass


class Serve(groups.Wanted, groups.Using, groups.Choosing, Builder, total=False):
    gpus: Gpus
    port: Annotated[int, own("--port N", "The port on 127.0.0.1.", 8000)]
    venv: Annotated[bool, own("--venv", "Use a virtual environment, and no container.")]
    timeout: Annotated[float | None, own("--timeout S", "Seconds to turn healthy. Default: any.")]
    allow_origins: Annotated[Texts, own("--allow-origin URL", "Let this site's pages call the server.")]


class Inspect(Branch, Indexes, General, total=False):
    platform: groups.Platform
    python: groups.Python
    offline: groups.Offline
    keep: Annotated[Path | None, own("--keep DIR", "Keep the wheel here.")]


class Matrix(Branch, General, total=False):
    engine: OneEngine
    platform: groups.Platform


class MatrixOfModel(Matrix, total=False):
    model: Annotated[str | Path | None, own("--model ID|DIR", "Show this model on each card and driver.")]


class CiJobs(Matrix, total=False):
    to: Annotated[Text, own("--to REGISTRY/REPO", "github, bake: the images' repository.")]
    build_runner: Annotated[Text, own("--build-runner LABEL", "github: the runners that build.")]
    page: Annotated[int | None, own("--page N", "github: which run, when there are over 256 jobs.")]


class MatrixAny(CiJobs, MatrixOfModel):
    pass


class Doctor(Branch, Indexes, General, total=False):
    gpus: Gpus
    model: Annotated[str | Path | None, own("--model ID|DIR", "Judge this model too, and check its files.")]
    python: Annotated[Path | None, own("--python PATH", "Another interpreter or environment to read.")]
    image: Annotated[
        str | None, own("--image REF", "An image to read: a registry's, Docker's, oci:DIR[:NAME].")
    ]
    platform: groups.Platform
    try_model: Annotated[bool, own("--try", "Start the set-up, and then its cure, on a simulated GPU.")]
    offline: groups.Offline


class Build(Building, Start, Indexes, General, total=False):
    base_image: StandInBase
    push: groups.Push
    oci: Annotated[Path | None, build("--oci DIR", "Write the image to an OCI folder, and not to Docker.")]
    check_reproducible: Annotated[bool, build("--check-reproducible", "Build twice anew, and compare.")]
    warm: Annotated[bool, build("--warm", "Add what the engine compiles at its first start as a last layer.")]


class Install(Indexes, General, total=False):
    to: Annotated[Path | None, own("--to DIR", "Default: venvs/STACK under --out. For a fleet, DIR/STACK.")]
    python: Annotated[str | Path | None, own("--python PATH", "The interpreter. Default: uv finds one.")]
    wheels: groups.Wheels
    force: Annotated[bool, own("--force", "Install again what is there already.")]


class Download(Indexes, General):
    pass


class VerifyUrl(ServerCheck, General, total=False):
    task: groups.Task


class VerifyVenv(Start, groups.Using, General, total=False):
    require: groups.Require
    env: groups.Env


class VerifyImage(VerifyVenv, Indexes):
    pass


class Verify(VerifyVenv, Building, Indexes, total=False):
    service: Services
    image: Annotated[
        Text, own("--image REF", "Verify this image and build nothing. With no STACK, anyone's.")
    ]
    base_image: StandInBase


class Job(VerifyVenv, Pod, total=False):
    plain_http: PlainHttp


class Publish(General, total=False):
    to: Annotated[Text, own("--to REGISTRY/REPO", "Default: `registry` in envbuild.toml.")]
    gpus: Gpus
    image: Annotated[Text, own("--image REF", "Promote this pushed candidate, or local image.")]
    require: groups.Require
    reports: Annotated[Sequence[Path], groups.check("--report FILE", "Go by these reports, not by reports/.")]
    tags: Annotated[Texts, own("--tag TAG", "A further tag.")]
    force: Annotated[bool, own("--force", "Move a tag that names other content.")]
    catalogue: Catalogue
    plain_http: PlainHttp
    sign: Annotated[bool, signing("--sign", "Sign the image, and attest its SBOM and reports, with cosign.")]
    key: Annotated[str | Path | None, signing("--key KEY", "cosign's key file or KMS URI. Default: keyless.")]
    transparency_log: Annotated[bool, signing("--transparency-log", "With --key: use the public log too.")]


class Audit(Indexes, General, total=False):
    osv: Annotated[
        str | Path | None, own("--osv DIR|ZIP|URL", "OSV records, or a server. Default: OSV's own.")
    ]
    ignore: Annotated[Texts, own("--ignore ID", "Accept this id or alias. May be repeated.")]
    gpus: Gpus
    driver: groups.Driver
    resolve: Annotated[bool, own("--resolve", "Ask the index about fixes that no shipped stack has.")]


class Export(Pod, groups.Using, Indexes, General, total=False):
    format: Annotated[
        Literal["pylock", "venv", "cyclonedx", "compose", "kubernetes", "helm", "apptainer"],
        own("--format", "For pip or uv; an SBOM; or a service, by the image's digest.", "pylock"),
    ]
    force: Annotated[bool, own("--force", "Overwrite a file that differs.")]
    image: Annotated[Text, own("--image REF", "Default: the published image, else Docker's.")]
    catalogue: Catalogue
    plain_http: PlainHttp
    service: Services
    name: Annotated[Text, own("--name NAME", "The service's name.")]
    port: Annotated[int | None, own("--port N", "The port for the service's clients.")]
    gpus: Gpus
    gpu_count: groups.GpuCount
    model: groups.Model
    serve_args: groups.ServeArgs
    env: groups.Env
    trust_remote_code: groups.TrustRemoteCode
    cache_claim: Annotated[Text, pod("--cache-claim NAME", "A volume claim that keeps downloaded models.")]
    rdma: Annotated[
        Text, pod("--rdma NAME[=N]", "For several machines, the resource with InfiniBand devices.")
    ]
    replicas: Annotated[int | None, pod("--replicas N", "How many servers share the clients.")]


class Refresh(Indexes, General, total=False):
    check: Annotated[bool, own("--check", "Fail if generated files disagree with the data. Offline.")]
    render: Annotated[bool, own("--render", "Write the stacks' files again from their pins. Offline.")]
    upgrade: Annotated[bool, own("--upgrade", "Let existing pins move.")]
    keep_releases: Annotated[bool, own("--keep-releases", "Apply changed data, but take in no newer engine.")]
    force: groups.Force
    engines: Annotated[Texts, own("--engine NAME", "Only this engine. May be repeated.")]


class Rehearsing(Indexes, General, total=False):
    gpus: Gpus
    engine: OneEngine
    platform: groups.Platform
    only_list: Annotated[bool, own("--list", "Say what is pending, and run nothing.")]
    again: Annotated[
        Texts,
        own("--again RESULT", "Repeat what was failed, inconclusive, rehearsed, built, or on a stand-in."),
    ]
    timeout: groups.Timeout


class Rehearse(Builder, Rehearsing, total=False):
    keep: Annotated[bool, own("--keep", "Leave the images and their volumes in Docker.")]
    base_image: StandInBase


class OfTrials(TypedDict, total=False):
    configs: Annotated[
        Path | None, trials("--configs DIR", "Its folders OWNER--MODEL have configs. Default: the hub.")
    ]
    models: Annotated[Texts, trials("--model ID", "Only this model of kinds.toml. May be repeated.")]
    kinds: Annotated[int | None, trials("--kinds N", "Only the first N kinds on each architecture.")]
    limit: Annotated[int | None, trials("--limit N", "Stop after N set-ups.")]


class RehearseTrials(Rehearsing, OfTrials):
    pass


class RehearseAny(Rehearse, OfTrials, total=False):
    of_models: Annotated[bool, trials("--trials", "Try the models of kinds.toml, in place of the cells.")]
