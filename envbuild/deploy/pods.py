"""What the verifying Job and the serving Deployment share: where a pod runs, and with what."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpus import Gpu
from envbuild.image.daemon import DOCKER_PLATFORMS
from envbuild.models.ref import MODELS, ModelRef
from envbuild.stack.record import Record

Document = dict[str, Any]
Volumes = Mapping[str, tuple[str, Document]]
"""By name: where each is mounted, and its source."""

_GPU = "nvidia.com/gpu"
# GPU Feature Discovery has renamed this label, and clusters run either version.
_DRIVER_LABELS = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")
_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_LONGEST_NAME = 253
_REQUESTED_CPUS, _MOST_CPUS = 2, 8
_REQUESTED_GIB, _MOST_GIB = 8, 32


class Cluster(Struct, frozen=True):
    """The size of a pod, and the names of things in the user's cluster. `memory` is in GiB."""

    gpu_count: int | None = None
    runtime_class: str | None = None
    pull_secret: str | None = None
    env_secret: str | None = None
    model_claim: str | None = None
    cache_claim: str | None = None
    cpus: int | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        for field in ("gpu_count", "cpus", "memory"):
            if (count := getattr(self, field)) is not None and count < 1:
                raise InputError("usage", f"--{field.replace('_', '-')} must be 1 or more.")
        for field in ("runtime_class", "pull_secret", "env_secret", "model_claim", "cache_claim"):
            name = getattr(self, field)
            if name is not None and not (len(name) <= _LONGEST_NAME and _OBJECT_NAME.fullmatch(name)):
                # The value is not repeated: it may be the secret itself.
                raise InputError(
                    "usage",
                    f"--{field.replace('_', '-')} takes the name of an object in the cluster: "
                    "lower-case letters, digits, dashes and dots.",
                )

    def requested(self, gpus: int) -> tuple[int, int]:
        """The CPUs and GiB that are set aside for a pod. By default, few enough for a small GPU node."""
        shares = max(gpus, 1)
        return self.cpus or _REQUESTED_CPUS * shares, self.memory or _REQUESTED_GIB * shares

    def limited(self, gpus: int) -> tuple[int, int]:
        """The most CPUs and GiB that it may use."""
        shares = max(gpus, 1)
        return self.cpus or _MOST_CPUS * shares, self.memory or _MOST_GIB * shares

    def resources(self, gpus: int) -> Document:
        """A ResourceQuota admits no pod that leaves out a request or a limit which it counts."""
        limits = _quantities(*self.limited(gpus))
        if gpus:
            limits[_GPU] = str(gpus)
        return {"requests": _quantities(*self.requested(gpus)), "limits": limits}


def _quantities(cpus: int, memory: int) -> Document:
    return {"cpu": str(cpus), "memory": f"{memory}Gi"}


def model_in_pod(model: str | None, cluster: Cluster) -> ModelRef | None:
    """A model on a claim is named by its path in the pod."""
    if cluster.model_claim is not None:
        return ModelRef(str(PurePosixPath(MODELS, (model or "").lstrip("/"))))
    ref = None if model is None else ModelRef.parse(model, elsewhere=True)
    if ref and ref.folder:
        raise InputError(
            "usage", "A pod cannot see this machine's folders. Name a hub id, or add --model-claim."
        )
    return ref


def smallest_card(arch: str, named: Iterable[Gpu], cluster: Cluster, catalog: Catalog) -> Gpu:
    """A file is for an architecture, so what it starts must fit the smallest machine that was named."""
    cards = [replace(gpu, count=cluster.gpu_count or gpu.count) for gpu in named if str(gpu.arch) == arch]
    sized = [card for card in cards if card.memory_mib] or cards
    whole = replace(catalog.gpus.of_arch(Arch.named(arch)), count=cluster.gpu_count)
    return min(sized, key=lambda card: (card.memory_mib or 0, card.count or 0), default=whole)


def _placement(record: Record, arch: Arch, min_driver: int) -> Document:
    selector = {"kubernetes.io/arch": DOCKER_PLATFORMS[record.platform].removeprefix("linux/")}
    if arch.is_cpu:
        return {"nodeSelector": selector}
    major, minor = arch.capability.split(".")
    placement: Document = {
        "nodeSelector": {**selector, f"{_GPU}.compute.major": major, f"{_GPU}.compute.minor": minor},
        "tolerations": [{"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}],
    }
    support = record.archs[str(arch)]
    bounds = {}
    if least := max(support.min_driver or 0, min_driver):
        bounds["Gt"] = least - 1
    if support.max_driver:
        bounds["Lt"] = support.max_driver + 1
    if bounds:
        choices = [_within(label, bounds) for label in _DRIVER_LABELS]
        # A node's labels tell its architecture, so only branches that suit all of its cards count.
        if (
            older := record.compat
            and least <= record.compat.stands_for
            and record.compat.drivers.get(str(arch))
        ):
            branches = list(map(str, older))
            choices += [[{"key": label, "operator": "In", "values": branches}] for label in _DRIVER_LABELS]
        terms = [{"matchExpressions": expressions} for expressions in choices]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        placement["affinity"] = {"nodeAffinity": required}
    return placement


def _within(label: str, bounds: Mapping[str, int]) -> list[Document]:
    return [
        {"key": label, "operator": operator, "values": [str(bound)]} for operator, bound in bounds.items()
    ]


def pod(
    record: Record,
    node: Arch,
    own: Document,
    own_volumes: Volumes,
    cluster: Cluster,
    gpus: int,
    min_driver: int = 0,
) -> Document:
    """A pod that the `restricted` policy admits, around the container `own`, for a node of that kind."""
    volumes = {**own_volumes, "shm": ("/dev/shm", {"emptyDir": {"medium": "Memory"}})}
    if cluster.model_claim:
        claim = {"claimName": cluster.model_claim, "readOnly": True}
        volumes["models"] = (MODELS, {"persistentVolumeClaim": claim})
    container = {
        **own,
        "resources": cluster.resources(0 if node.is_cpu else gpus),
        "volumeMounts": [{"name": name, "mountPath": path} for name, (path, _) in volumes.items()],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    if cluster.env_secret:
        container["envFrom"] = [{"secretRef": {"name": cluster.env_secret}}]
    spec = {
        **_placement(record, node, min_driver),
        "automountServiceAccountToken": False,
        # A Service named vllm would otherwise set VLLM_PORT to a URL, which stops the server.
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": name, **source} for name, (_, source) in volumes.items()],
    }
    if cluster.runtime_class:
        spec["runtimeClassName"] = cluster.runtime_class
    if cluster.pull_secret:
        spec["imagePullSecrets"] = [{"name": cluster.pull_secret}]
    return spec


class _Dumper(yaml.SafeDumper):
    """Go's YAML readers take `y` for true and `1e3` for a number. PyYAML does not, and leaves them bare."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_bare = re.fullmatch(r"(--|[A-Za-z/])[\w./@:=-]+", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_bare else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(documents: Iterable[Document]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=200)
