"""Which architectures of a stack a command is about, and which of them this machine can serve on."""

from __future__ import annotations

from collections.abc import Sequence

from envbuild.errors import Refusal
from envbuild.hardware.arch import Arch
from envbuild.hardware.detect import LocalGpu
from envbuild.hardware.gpus import GpuTable
from envbuild.stack.record import Record
from envbuild.stack.serves import through_compat


def choose_archs(
    record: Record, asked: Sequence[str], local: Sequence[LocalGpu], table: GpuTable
) -> list[str]:
    """Those asked for; else the detected ones that the stack covers; else all that it covers."""
    detected = [str(card.gpu.arch) for card in local if str(card.gpu.arch) in record.archs]
    archs = [str(gpu.arch) for gpu in table.parse_all(asked)] or detected or list(record.archs)
    for arch in archs:
        if arch not in record.archs and (arch != "cpu" or record.runtime.probe.cpu_args is None):
            raise Refusal(
                "no-kernel",
                f"{record.name} does not run on {arch}; it covers {', '.join(record.archs)}. "
                f"`envbuild make --gpu {arch}` finds a stack that does.",
                {"stack": record.name},
            )
    return sorted(set(archs), key=Arch.named)


def cards_for(arch: str, local: Sequence[LocalGpu]) -> list[LocalGpu]:
    return [card for card in local if str(card.gpu.arch) == arch]


def why_not_here(record: Record, arch: str, local: Sequence[LocalGpu], count: int = 1) -> str | None:
    """What keeps this machine from serving on `arch`; None if nothing does."""
    if arch == "cpu":
        return None
    cards = cards_for(arch, local)
    if not cards:
        found = ", ".join(dict.fromkeys(f"{card.name} ({card.gpu.arch})" for card in local))
        return f"this machine has only {found}" if found else "this machine has no NVIDIA GPU"
    if len(cards) < count:
        return f"this machine has {len(cards)} of the {count} cards"
    least = record.archs[arch].min_driver
    if least and through_compat(record, cards[0].gpu, cards[0].branch) < least:
        return f"this machine has driver {cards[0].driver}, and the stack needs {least} or newer"
    return None
