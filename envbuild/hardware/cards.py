"""What a card is made of: the schema of matrices/cards.toml."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from envbuild.formats import Model
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpu import Gpu, Positive


class Multiprocessor(Model, frozen=True):
    """The limits that all cards of some architectures share."""

    archs: tuple[str, ...]
    shared_kib: Positive
    shared_kib_per_block: Positive
    threads: Positive
    blocks: Positive

    def __post_init__(self) -> None:
        for arch in self.archs:
            Arch.named(arch)


class Card(Model, frozen=True):
    """`name` is as in gpus.toml, and `reported` is what the driver calls the card.

    `memory_mib` is nvidia-smi's figure. Engines go by CUDA's, `cuda_memory_mib`, which is lower.
    `nccl_mib` is what NCCL's buffers take where several such cards work together. NVLink makes it more.
    """

    name: str
    arch: str
    reported: Annotated[str, Meta(pattern=r"\A[ -~]{1,95}\Z")]
    memory_mib: Positive
    multiprocessors: Positive
    l2_kib: Positive
    cuda_memory_mib: Positive | None = None
    nccl_mib: Positive = 512

    def __post_init__(self) -> None:
        Arch.named(self.arch)
        if (self.cuda_memory_mib or 0) > self.memory_mib:
            raise ValueError("`cuda_memory_mib` is more than `memory_mib`")

    def cuda_memory_of(self, memory_mib: int) -> int:
        """CUDA's total for this card in that size. With no figure, a guess that is too low on known cards."""
        if self.cuda_memory_mib and memory_mib == self.memory_mib:
            return self.cuda_memory_mib
        return _guessed_cuda_memory(memory_mib)


def _guessed_cuda_memory(memory_mib: int) -> int:
    return max(memory_mib - 450 - memory_mib // 256, memory_mib // 2)


class CardFile(Model, frozen=True):
    format: int
    multiprocessor: tuple[Multiprocessor, ...] = ()
    card: tuple[Card, ...] = ()


class CardTable:
    """A later file's entry replaces an earlier one's."""

    def __init__(self, files: Sequence[CardFile]) -> None:
        self._cards = {card.name: card for file in files for card in file.card}
        self._multiprocessors = {
            Arch.named(arch): entry for file in files for entry in file.multiprocessor for arch in entry.archs
        }

    @property
    def known(self) -> list[Card]:
        return list(self._cards.values())

    def multiprocessor(self, arch: Arch) -> Multiprocessor | None:
        return self._multiprocessors.get(arch)

    def cuda_memory_mib(self, gpu: Gpu) -> int:
        """CUDA's total; 0 if the GPU's memory is unknown."""
        card, shown = self.nearest(gpu), gpu.memory_mib or 0
        return card.cuda_memory_of(shown) if card else _guessed_cuda_memory(shown)

    def nearest(self, gpu: Gpu) -> Card | None:
        """The card itself, else the one that it is an edition of, else the first of its architecture."""
        words = gpu.label.split()
        for length in range(len(words), 0, -1):
            card = self._cards.get(" ".join(words[:length]))
            if card and Arch.named(card.arch) == gpu.arch:
                return card
        return next((card for card in self._cards.values() if Arch.named(card.arch) == gpu.arch), None)
