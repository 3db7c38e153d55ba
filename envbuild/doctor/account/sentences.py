"""Whether a sentence only describes a set-up, asks about one, or says that it works.

There is no end to the ways of telling of a failure, so none is looked for. A sentence passes if it is made of
names, numbers and the words in matrices/doctor.toml, and any other may be a complaint.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum

from envbuild.doctor.vocabulary import Prose

_CLAUSE_END = re.compile(r"[,;!?:|](?: |$)|\. |[\u3002\u3001]|[,;](?!\d)| and | - ")
_TOKEN = re.compile(r"[A-Za-z0-9_][\w.:/@+=~\\'-]*(?<![.:'-])|--?[A-Za-z][\w.=/-]*|[^\x00-\x7f]", re.ASCII)
_NAME = re.compile(r"-|.*(?:[\d_/\\@=]|[a-z]\.[a-z])")
_ENDING = re.compile(r"(?:'s|'m|'re|'ve|'d|'ll|s|es|d|ed|ing)$")
_VERSION = re.compile(r"v?\d+\.\d+\.\w|\d+\.\d+$")
_SIZE = re.compile(r"(?i)\d ?[GM]i?B?(?: of)?(?: GPU)? (?:memory|V?RAM)|(?:memory|V?RAM):? \d+ ?[GM]i?B?")
_MARKS_ALONE = re.compile(
    r"[\u2581\ufffd]|<0x\w\w>|([!?\u3002,.0])(?: ?\1){7}|<\|?[a-z_]{3,20}\d{0,4}\|>|<(?:pad|unk|unused)"
)


class Reading(IntEnum):
    """How far a piece of text is understood. A line is as its worst part."""

    UNDERSTOOD = 0
    UNCLEAR = 1
    """Not understood, but what stands around it says that nothing failed."""
    UNREAD = 2


class Sentences:
    """`names` are those of packages, which count as words."""

    def __init__(self, prose: Prose, names: Iterable[str]) -> None:
        self._subjects = frozenset(" ".join(prose.subjects).split()) | frozenset(names)
        self._words = self._subjects | frozenset(" ".join(prose.words).split())
        self._ideographs = _any_of(
            sorted((re.escape(word) for word in self._words if not word.isascii()), key=len, reverse=True)
        )
        self._well, self._all_well, self._asks = map(_any_of, (prose.well, prose.all_well, prose.asks))
        self._doubt, self._qualm, self._denied = map(_any_of, (prose.doubts, prose.qualms, prose.denials))

    def read(self, line: str) -> Reading:
        if _MARKS_ALONE.search(line):
            return Reading.UNREAD
        clauses = _CLAUSE_END.split(self._all_well.sub(" ok ", self._denied.sub(" ok ", _plain(line))))
        return max(map(self._read_clause, clauses))

    def says_all_is_well(self, line: str) -> bool:
        """Whether it speaks of the whole set-up, and makes no exception."""
        return bool(self._all_well.search(_plain(line))) and not self.has_doubt(line)

    def has_doubt(self, line: str) -> bool:
        """Whether it denies, limits or contrasts something other than a failure."""
        return bool(self._doubt.search(self._all_well.sub(" ", self.without_denials(line))))

    def may_qualify(self, line: str) -> bool:
        """Whether it may take back what another line says of the whole set-up."""
        return self.has_doubt(line) or bool(self._qualm.search(self._well.sub(" ", line)))

    def without_denials(self, line: str) -> str:
        return self._denied.sub(" ", _plain(line))

    def is_on_the_subject(self, line: str) -> bool:
        words = (word.lower() for word in _TOKEN.findall(line))
        ideographs = self._ideographs.findall(line)
        if self.has_doubt(line) or _MARKS_ALONE.search(line.replace("\ufffd", "")):
            return True
        return any(_is_among(word, self._subjects) for word in (*words, *ideographs))

    def _read_clause(self, clause: str) -> Reading:
        rest = self._ideographs.sub(" ", _SIZE.sub("1", self._well.sub(" ", clause)))
        tokens = _TOKEN.findall(rest)
        is_a_title = sum(token.istitle() for token in tokens) > max(len(tokens) / 2, 1)
        following = [*tokens[1:], ""]
        strange = [
            token
            for at, token in enumerate(tokens)
            if not self._is_known(token, following[at]) and not (at and token.istitle() and not is_a_title)
        ]
        if self._doubt.search(rest):
            return Reading.UNREAD
        if not strange:
            return Reading.UNDERSTOOD
        return Reading.UNCLEAR if self._well.search(clause) or self._asks.search(clause) else Reading.UNREAD

    def _is_known(self, token: str, following: str) -> bool:
        if not token.isascii():
            return not token.isalpha()
        word = token.lower()
        if len(word) == 1 or _NAME.match(word) or _VERSION.match(following) or word in self._words:
            return True
        return all(_is_among(part, self._words) for part in word.split("-"))


def _is_among(word: str, words: frozenset[str]) -> bool:
    stem = _ENDING.sub("", word)
    return not words.isdisjoint((word, word.removesuffix("s"), stem, f"{stem}e"))


def _plain(line: str) -> str:
    return line.replace("\u2019", "'")


def _any_of(patterns: Sequence[str]) -> re.Pattern[str]:
    """Whole words, though not parts of a name. Chinese puts no space around a word."""
    either = "|".join(each for each in patterns if each.isascii()) or "(?!)"
    ideographs = "".join(f"|{each}" for each in patterns if not each.isascii())
    return re.compile(rf"(?<![\w/.-])(?:{either})(?![\w/-]){ideographs}", re.IGNORECASE | re.ASCII)
