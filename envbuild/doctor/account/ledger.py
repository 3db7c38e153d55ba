"""Goes through a report's lines, and keeps those that neither their shape nor their words account for."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.doctor.account import shapes
from envbuild.doctor.account.sentences import Reading, Sentences
from envbuild.doctor.markup import without_markup
from envbuild.doctor.readers.claims import watched
from envbuild.doctor.vocabulary import load_vocabulary

_LINE = re.compile(r"\n*([^\n]+)")
_LONGEST_LINE = 2000
_MOST_LINES = 150_000
_MOST_SENTENCES = 2000
"""What follows this many lines, or this many of no known shape, is left unclear."""


class Remainder(Struct, frozen=True):
    """The numbers of the lines that were not understood. Those in `unread` may well tell of a failure."""

    unread: tuple[int, ...] = ()
    unclear: tuple[int, ...] = ()
    words: str = ""
    """Those lines, each at its own number, less the failures that they deny."""
    is_on_the_subject: bool = False
    """They have to do with serving a model, or with something that went wrong."""
    is_log_unfinished: bool = False
    """There is a log, and it does not show a server that came up."""

    @property
    def lines(self) -> list[int]:
        return sorted((*self.unread, *self.unclear))


def remainder(text: str, catalog: Catalog) -> Remainder:
    """What is left of normalised text once all that is understood has been taken out."""
    vocabulary = load_vocabulary(catalog)
    names = {*watched(catalog), *vocabulary.optional, *vocabulary.gpu_code, *vocabulary.modules.values()}
    ledger = _Ledger(Sentences(vocabulary.prose, names))
    number, lines = 1, _LINE.finditer(text.rstrip("\n"))
    for found in islice(lines, _MOST_LINES):
        number += found.start(1) - found.start()
        ledger.read(number, found[1])
        if ledger.sentences_read > _MOST_SENTENCES:
            break
    if found_more := next(lines, None):
        ledger.left[number + found_more.start(1) - found_more.start()] = (Reading.UNCLEAR, "")
    return ledger.close()


class _Ledger:
    def __init__(self, sentences: Sentences) -> None:
        self.left: dict[int, tuple[Reading, str]] = {}
        self.sentences_read = 0
        self._sentences = sentences
        self._judge = lru_cache(maxsize=None)(self._judge_anew)
        self._all_is_well = self._has_log = self._came_up = False
        self._last, self._above = 0, ""
        self._in_log = self._in_listing = self._in_file = self._in_yaml = False
        self._of_the_log: list[int] = []
        """The lines left since the log began. Whether a program printed them shows later."""
        self._unsettled: list[int] = []
        """The lines left since the last that was understood, in a log or in a listing."""
        self._beside_a_file: list[int] = []
        """Comments and bare names, which belong to a file if one follows."""

    def read(self, number: int, whole: str) -> None:
        line = whole[:_LONGEST_LINE]
        is_apart = number > self._last + 1
        is_continued = not is_apart and (self._above.endswith(" \\") or line.startswith("--hash"))
        is_source = not is_apart and self._above.startswith('File "') and not shapes.SENTENCE.match(line)
        is_yaml = self._in_yaml and shapes.IN_YAML.match(line)
        self._in_yaml = bool(is_yaml or shapes.OPENS_YAML.match(line))
        self._last, self._above = number, whole
        if shapes.LOGGED.match(line):
            self._read_logged(line)
        elif shapes.LAYOUT.match(line):
            if line.startswith("```"):
                self._end_block()
        elif is_continued or is_source or shapes.PINNED.match(line):
            self._read_of_a_file()
        elif shapes.OPENS_A_LISTING.match(line):
            self._in_listing = True
        elif self._in_file and not is_apart and (line.startswith("#") or shapes.BARE_NAME.match(line)):
            return
        else:
            if self._in_listing and not self._goes_on_listing(line, is_apart):
                self._end_block()
            self._read_other(number, line, is_cut=len(whole) > len(line))

    def _goes_on_listing(self, line: str, is_apart: bool) -> bool:
        """After an empty line, a field or an item with words of its own is what a person added."""
        if "ERR!" in line or not shapes.IN_A_LISTING.match(line):
            return False
        if not is_apart or shapes.TOOLS_NOTE.match(line) or not re.search(r"^- |: \w", line):
            return True
        return self._judge(line, False)[0] is Reading.UNDERSTOOD

    def _read_logged(self, line: str) -> None:
        """What stands between a log's lines is the program's, and harmless if the server came up after it."""
        self._has_log = True
        self._came_up = self._came_up or bool(shapes.CAME_UP.search(line))
        if self._in_log:
            for number in self._unsettled:
                if not self._sentences.has_doubt(self.left[number][1]):
                    self.left[number] = (Reading.UNCLEAR, self.left[number][1])
            if self._of_the_log and shapes.CAME_UP.search(line) and "HTTP/" not in line:
                self._forget(self._of_the_log)
        self._unsettled.clear()
        self._in_log, self._in_listing, self._in_file = True, False, False

    def _read_of_a_file(self) -> None:
        self._forget(self._beside_a_file)
        if self._in_listing:
            self._forget(self._unsettled)
        self._in_file = True

    def _read_other(self, number: int, line: str, is_cut: bool) -> None:
        reading, is_code = self._judge(line, self._in_file)
        if self._in_yaml and not (shapes.SENTENCE.search(line) or self._sentences.has_doubt(line)):
            # A file that names no container, or that could not be parsed.
            reading = min(reading, Reading.UNCLEAR)
        if is_cut and not is_code:
            reading = max(reading, Reading.UNCLEAR)
        if is_code and reading is Reading.UNDERSTOOD:
            self._read_of_a_file()
            return
        self._in_file = False
        if not (line.startswith("# ") or line == "#" or shapes.BARE_NAME.match(line)):
            self._beside_a_file.clear()
        if self._in_listing and (reading is Reading.UNDERSTOOD or shapes.TOOLS_NOTE.match(line)):
            self._forget(self._unsettled)
        elif reading is not Reading.UNDERSTOOD:
            self._leave(number, line, reading)

    def _leave(self, number: int, line: str, reading: Reading) -> None:
        self.left[number] = (reading, line)
        if self._in_log or self._in_listing:
            self._unsettled.append(number)
        if self._in_log and not self._in_listing:
            self._of_the_log.append(number)
        if line.startswith("# ") or shapes.BARE_NAME.match(line):
            self._beside_a_file.append(number)

    def _judge_anew(self, line: str, is_in_a_file: bool) -> tuple[Reading, bool]:
        """The line's reading, and whether it is a command, code or data."""
        sentences = self._sentences
        is_command = bool(shapes.COMMAND.match(line))
        if shapes.ANSWER.search(line) and not is_command:
            is_asked = is_in_a_file and re.search("""["'](?:user|system)["']""", line)
            return (Reading.UNDERSTOOD, True) if is_asked else (Reading.UNREAD, False)
        if shapes.DATA.match(line):
            return Reading.UNDERSTOOD, True
        self.sentences_read += 1
        if is_command and self._is_only_a_command(line):
            return Reading.UNDERSTOOD, True
        self._all_is_well |= sentences.says_all_is_well(line)
        reading = sentences.read(without_markup(line))
        if reading and _is_figures(line) and not sentences.has_doubt(line):
            reading = Reading.UNDERSTOOD
        return reading, False

    def _is_only_a_command(self, line: str) -> bool:
        """A sentence may begin like one: "pip install vllm hangs"."""
        *others, last = line.split()
        if last.endswith(("s", "ed")) and last.isalpha() and others and self._sentences.has_doubt(last):
            return False
        return self._sentences.read(shapes.ARGUMENTS.sub("", line)) is Reading.UNDERSTOOD

    def _end_block(self) -> None:
        self._in_log = self._in_listing = self._in_file = False
        for numbers in (self._of_the_log, self._unsettled, self._beside_a_file):
            numbers.clear()

    def _forget(self, numbers: list[int]) -> None:
        if numbers:
            gone = set(numbers)
            for number in gone:
                self.left.pop(number, None)
            for held in (self._of_the_log, self._unsettled, self._beside_a_file):
                held[:] = (number for number in held if number not in gone)

    def close(self) -> Remainder:
        sentences = self._sentences
        unread = [number for number, (reading, _) in self.left.items() if reading is Reading.UNREAD]
        if self._all_is_well and not any(sentences.may_qualify(line) for _, line in self.left.values()):
            unread = []
        words, at = [], 1
        for number, (_, line) in self.left.items():
            words.append("\n" * (number - at) + sentences.without_denials(line))
            at = number
        return Remainder(
            tuple(unread),
            tuple(sorted(self.left.keys() - unread)),
            "".join(words),
            any(
                shapes.ANSWER.search(line) or sentences.is_on_the_subject(line)
                for _, line in self.left.values()
            ),
            self._has_log and not self._came_up,
        )


def _is_figures(line: str) -> bool:
    value = line if line.startswith("|") else line.partition(":")[2]
    return bool(shapes.FIGURES.match(line)) and not shapes.SENTENCE.search(value)
