"""From what people call a GPU to its architecture."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envbuild.errors import InputError, did_you_mean
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpu import Gpu, GpuFile, GpuGroup, Platform
from envbuild.hardware.gpu_reader import MOST_WORDS_IN_A_NAME, GpuReader, LeftOver
from envbuild.hardware.gpu_text import name_words, phrases

__all__ = ["Gpu", "GpuTable", "Platform"]

LONGEST_TEXT = 1000


class GpuTable:
    """The known cards. Names match by whole words, so A10 is never A100 and H20 is never H200."""

    def __init__(self, files: Sequence[GpuFile]) -> None:
        self.groups = groups = [group for file in files for group in file.gpu]
        self._cards = {
            name_words(name): Gpu(
                Arch.named(g.arch),
                name,
                g.platform,
                g.first_driver,
                g.last_driver,
                has_own_memory=not g.host_share,
            )
            for g in groups
            for name in g.names
        }
        self._editions = {name_words(edition): edition for file in files for edition in file.editions}
        self._vendors = [vendor for file in files for vendor in file.vendor]
        self.first_cuda = {Arch.named(g.arch): g.first_cuda for g in groups if g.first_cuda}
        self.own_cubins_before = {
            Arch.named(g.arch): g.own_cubins_before for g in groups if g.own_cubins_before
        }
        self.archs = sorted({Arch.named(group.arch) for group in groups})
        self._reader = GpuReader(
            files, self._cards, self._editions, {arch: self.of_arch(arch) for arch in self.archs}
        )

    @property
    def cards(self) -> list[Gpu]:
        return list(self._cards.values())

    def of_arch(self, arch: Arch) -> Gpu:
        """An architecture as a whole: its widest driver range, and its platform if it has only one."""
        groups = [group for group in self.groups if Arch.named(group.arch) == arch]
        arm_only = bool(groups) and all(group.platform == "aarch64" for group in groups)
        return Gpu(
            arch,
            platform="aarch64" if arm_only else None,
            first_driver=min((g.first_driver for g in groups if g.first_driver), default=None),
            last_driver=max((g.last_driver for g in groups if g.last_driver), default=None),
        )

    def group_of(self, gpu: Gpu) -> GpuGroup:
        """The last that names the card. For an architecture as a whole, its first."""
        groups = [group for group in self.groups if Arch.named(group.arch) == gpu.arch]
        named = [group for group in groups if gpu.name in group.names]
        group = next(iter(named[::-1] or groups), GpuGroup(str(gpu.arch), ()))
        return replace(group, per_machine=gpu.per_machine or group.per_machine)

    def find(self, text: str) -> Gpu | None:
        """The card whose name stands in `text`, the longest such name winning. `5090` alone counts.

        Other words are passed over, as befits a log. What a user asks for goes through `parse_all`.
        """
        words = name_words(text)
        candidates = [
            words[start : start + length]
            for start in range(len(words))
            for length in range(1, MOST_WORDS_IN_A_NAME + 1)
        ]
        candidates += [(series, *words[:1]) for series in ("RTX", "GTX") if len(words) < 3]
        best = max((tokens for tokens in candidates if tokens in self._cards), key=len, default=None)
        return self._cards[best] if best else None

    def edition_in(self, text: str, card: Gpu) -> str:
        """The edition that follows the card's name in `text`, such as `Ti SUPER`; empty if none does."""
        words, last = name_words(text), name_words(card.label)[-1]
        after = words[words.index(last) + 1 :]
        names = []
        while key := next((key for key in self._editions if after[: len(key)] == key), None):
            names.append(self._editions[key])
            after = after[len(key) :]
        return " ".join(names)

    def vendor_of_library(self, soname: str) -> str | None:
        """The other maker whose runtime this is, also under the hashed name of a bundled copy."""
        stem = re.sub(r"(-[0-9a-f]{8})?\.so.*", "", soname)
        return next((vendor.name for vendor in self._vendors if stem in vendor.libraries), None)

    def other_vendor(self, text: str) -> tuple[str, str] | None:
        """The maker and the name of an accelerator in `text` that is not NVIDIA's. CPUs do not count."""
        for vendor in self._vendors:
            if found := re.search(rf"\b(?:{'|'.join(vendor.cards)})\b", text, re.IGNORECASE):
                return vendor.name, found[0]
        return None

    def parse_all(self, texts: Iterable[str]) -> tuple[Gpu, ...]:
        """Every card that the values of `--gpu` name, each once. A word that is left over is an error."""
        return tuple(dict.fromkeys(gpu for text in texts for gpu in self._parse_text(text)))

    def parse(self, text: str) -> Gpu:
        """The card of a text that must name only one."""
        first, *others = self.parse_all([text])
        if others:
            named = " and ".join(gpu.label for gpu in (first, *others))
            raise InputError("bad-gpu", f"{text!r} names {named}. Name one GPU at a time here.")
        return first

    def _parse_text(self, text: str) -> list[Gpu]:
        if len(text) > LONGEST_TEXT:
            raise InputError("unknown-gpu", f"A text that names GPUs has at most {LONGEST_TEXT} characters.")
        try:
            gpus = self._reader.read(text)
        except LeftOver as error:
            raise self._unknown(text, str(error)) from None
        if not gpus:
            raise self._unknown(text, "")
        # In "RTX 5090 (sm_120)" the architecture only repeats the card.
        repeated = {self.of_arch(gpu.arch) for gpu in gpus if gpu.name}
        return [gpu for gpu in gpus if gpu not in repeated]

    def _unknown(self, text: str, left_over: str) -> InputError:
        if vendor := self._vendor_named(text):
            return InputError(
                "unknown-gpu",
                f"{text!r} names an accelerator from {vendor}, which envbuild does not support. "
                "It makes stacks for NVIDIA GPUs, and for the CPU with --gpu cpu.",
            )
        if left_over and (card := self.find(text)):
            return InputError(
                "unknown-gpu",
                f"{text!r} names {card.name}, and {left_over!r} is left over: it is no known GPU, and no "
                "count or memory size of one. Write GPUs such as '4x A100 40GB, RTX 5090'.",
            )
        choices = [*(card.label for card in self.cards), *map(str, self.archs), "cpu"]
        return InputError(
            "unknown-gpu",
            f"Unknown GPU {text!r}.{did_you_mean(text, choices)} For any card, pass what "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` prints, such as --gpu 12.0.",
        )

    def _vendor_named(self, text: str) -> str | None:
        words = [word.text for phrase in phrases(text) for word in phrase]
        if found := self.other_vendor(" ".join(words)):
            return found[0]
        # Beside one of NVIDIA's cards, a maker's name is more likely the CPU's.
        if self.find(text):
            return None
        return next((v.name for v in self._vendors if any(word.upper() in words for word in v.words)), None)
