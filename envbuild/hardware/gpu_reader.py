"""Reads the cards in a text, each with its edition, count and memory. Every word must be accounted for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from envbuild.hardware.arch import CPU, Arch
from envbuild.hardware.gpu import Gpu, GpuFile, Size
from envbuild.hardware.gpu_text import Word, name_words, phrases

MOST_WORDS_IN_A_NAME = 5


class _Mention(Struct):
    """A card in a text, with what has been said of it so far."""

    gpu: Gpu
    count: int | None = None
    size: Word | None = None
    editions: list[str] = []
    form: str = ""
    """An edition of this card alone, such as PCIe. Any other edition says more."""


class LeftOver(Exception):
    """A word that is neither a card nor about one."""


class GpuReader:
    """`cards` and `editions` are keyed by the words of their names; `archs` has each architecture whole."""

    def __init__(
        self,
        files: Sequence[GpuFile],
        cards: Mapping[tuple[str, ...], Gpu],
        editions: Mapping[tuple[str, ...], str],
        archs: Mapping[Arch, Gpu],
    ) -> None:
        self._cards, self._editions, self._archs = cards, editions, archs
        self._groups = [group for file in files for group in file.gpu]
        self._memory = {name_words(name): sizes for file in files for name, sizes in file.memory.items()}
        self._spellings = {name_words(name): name for file in files for name in file.memory}
        self._descriptions = [pattern for file in files for pattern in file.descriptions]

    def read(self, text: str) -> list[Gpu]:
        return [self._sized(mention) for words in phrases(text) for mention in self._mentions(words)]

    def _mentions(self, words: Sequence[Word]) -> list[_Mention]:
        """A count may stand before its card. All else that is said of a card follows it."""
        only_numbers = all(Arch.parse(word.text) for word in words)
        mentions: list[_Mention] = []
        count: Word | None = None
        position = 0
        while position < len(words):
            word = words[position]
            gpu, length = self._gpu_at(words[position:], only_numbers)
            if gpu:
                mentions.append(_Mention(gpu, _count(count) if count else None))
                count = None
            elif count is None and (word.kind == "count_before" or (position == 0 and word.is_number)):
                count = word
            elif mentions and (described := self._describe(mentions[-1], words[position:])):
                length = described
            elif not self._is_description(word):
                raise LeftOver(word.text)
            position += length
        if count and mentions and mentions[-1].count is None:
            mentions[-1].count = _count(count)
        elif count or not mentions:
            raise LeftOver((count or words[0]).text)
        return mentions

    def _gpu_at(self, words: Sequence[Word], only_numbers: bool) -> tuple[Gpu | None, int]:
        """The GPU that `words` start with, and how many of them name it. In `H100 80`, 80 is no GPU."""
        first = words[0]
        if first.text == "CPU":
            return Gpu(CPU), 1
        if first.kind == "arch" or (first.kind == "name" and only_numbers):
            arch = Arch.parse(first.text)
            if arch is not None and arch in self._archs:
                return self._archs[arch], 1
        for name in _openings(words):
            for spelling in (name, ("RTX", *name), ("GTX", *name)):
                if spelling in self._cards:
                    return self._cards[spelling], len(name)
        return None, 1

    def _describe(self, mention: _Mention, words: Sequence[Word]) -> int:
        """Note what the first words say of the card, and return how many they are."""
        word = words[0]
        if word.kind == "count_after" and mention.count is None:
            mention.count = _count(word)
            return 1
        if word.kind in ("gb", "mib", "slice") and int(word.text):
            # A slice or a figure in MiB is what there really is, whatever size the name has.
            if mention.size and word.kind == "gb":
                return 0
            mention.size = word
            return 1
        for name in _openings(words):
            if name in self._editions:
                mention.editions.append(self._editions[name])
                return len(name)
            if sold_as := self._spellings.get((*name_words(mention.gpu.label), *name)):
                mention.form = sold_as.removeprefix(mention.gpu.label).strip()
                return len(name)
        generations = [g.generation for g in self._groups if Arch.named(g.arch) == mention.gpu.arch]
        return int(word.text in name_words(" ".join(generations)))

    def _is_description(self, word: Word) -> bool:
        return word.kind == "name" and any(
            re.fullmatch(pattern, word.text, re.IGNORECASE) for pattern in self._descriptions
        )

    def _sized(self, mention: _Mention) -> Gpu:
        gpu = replace(mention.gpu, edition=" ".join(mention.editions) or mention.form, count=mention.count)
        sold = self._memory.get(name_words(gpu.label), ())
        sizes = dict((size.gb, size.mib) if isinstance(size, Size) else (size, size << 10) for size in sold)
        if mention.size is None:
            smallest = min(sizes.values(), default=None)
            larger = tuple(gb for gb, mib in sizes.items() if mib != smallest)
            return replace(gpu, memory_mib=smallest, larger_gb=larger)
        number = int(mention.size.text)
        if mention.size.kind == "mib":
            return replace(gpu, memory_mib=number)
        return replace(gpu, memory_mib=sizes.get(number, number << 10))


def _openings(words: Sequence[Word]) -> list[tuple[str, ...]]:
    """The runs of plain words that `words` start with, the longest first."""
    names = [word.text for word in takewhile(lambda word: word.kind == "name", words[:MOST_WORDS_IN_A_NAME])]
    return [tuple(names[:length]) for length in range(len(names), 0, -1)]


def _count(word: Word) -> int:
    if not 0 < int(word.text) < 100:
        raise LeftOver(word.text)
    return int(word.text)
