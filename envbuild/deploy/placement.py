"""The nodes that a pod may run on.

By default their labels must show the card's compute capability, at least 93% of its memory, and a driver
in the stack's range.
"""

from __future__ import annotations

from envbuild.deploy.cluster import GPU, Cluster
from envbuild.deploy.documents import Document
from envbuild.deploy.labels import parse_selectors, parse_tolerations
from envbuild.hardware.gpus import Gpu
from envbuild.image.daemon import DOCKER_PLATFORMS
from envbuild.stack.record import Record

Term = list[Document]
"""Rules about a node's labels, all of which must hold."""

# GPU Feature Discovery has renamed this label, and clusters run either version.
_DRIVER_LABELS = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")
# With error correction on, the very card that was named reports a sixteenth less.
_LEAST_SHARE_OF_MEMORY = 0.93


def placement(record: Record, card: Gpu, min_driver: int, cluster: Cluster) -> Document:
    """The keys of a pod's spec. The user's labels replace those of GPU Feature Discovery."""
    labels = {"kubernetes.io/arch": [DOCKER_PLATFORMS[record.platform].removeprefix("linux/")]}
    labels |= parse_selectors(cluster.node_selectors)
    terms = [[rule(key, "In", *values) for key, values in labels.items() if len(values) > 1]]
    if not (card.arch.is_cpu or cluster.node_selectors):
        major, minor = card.arch.capability.split(".")
        labels |= {f"{GPU}.compute.major": [major], f"{GPU}.compute.minor": [minor]}
        terms = [[*driver, *_memory(card)] for driver in _drivers(record, str(card.arch), min_driver)]
    spec: Document = {"nodeSelector": {key: values[0] for key, values in labels.items() if len(values) == 1}}
    tolerations = [] if card.arch.is_cpu else [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
    if tolerations := tolerations + parse_tolerations(cluster.tolerations):
        spec["tolerations"] = tolerations
    if any(terms):
        required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return spec


def rule(label: str, operator: str, *values: object) -> Document:
    return {"key": label, "operator": operator, "values": list(map(str, values))}


def _memory(card: Gpu) -> Term:
    """The driver reports no memory for a card that shares the host's."""
    if not (card.memory_mib and card.has_own_memory):
        return []
    return [rule(f"{GPU}.memory", "Gt", int(card.memory_mib * _LEAST_SHARE_OF_MEMORY))]


def _drivers(record: Record, arch: str, min_driver: int) -> list[Term]:
    """Any one of these is enough."""
    support = record.archs[arch]
    bounds = {}
    if least := max(support.min_driver or 0, min_driver):
        bounds["Gt"] = least - 1
    if support.max_driver:
        bounds["Lt"] = support.max_driver + 1
    if not bounds:
        return [[]]
    terms = [[rule(label, *bound) for bound in bounds.items()] for label in _DRIVER_LABELS]
    # A node's labels tell its architecture, so only branches that suit all of its cards count.
    if older := record.compat and least <= record.compat.stands_for and record.compat.drivers.get(arch):
        terms += [[rule(label, "In", *older)] for label in _DRIVER_LABELS]
    return terms
