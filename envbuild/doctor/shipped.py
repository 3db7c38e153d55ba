"""The shipped trials of the report's model and card. They show the engine's path, and nothing of sizes."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from envbuild.doctor.make_line import MakeLine
from envbuild.matrix.tried import current_trials
from envbuild.models.kind import kind_of
from envbuild.stack.record import Record
from envbuild.trial.result import Trial, for_driver
from envbuild.trial.shipped import as_trial

_ALIKE = 0.7
"""The share of a trial's sentence that a report's message must have, to be the same failure."""


class Tried(Struct, frozen=True):
    """One start: as the report has it, or as it is prescribed."""

    of: Literal["report", "prescription"]
    serve_args: tuple[str, ...]
    trial: Trial
    env: Mapping[str, str] = {}

    @property
    def setup(self) -> str:
        variables = (f"{name}={value}" for name, value in self.env.items())
        return shlex.join([*variables, *self.serve_args]) or "no flags"


def shipped_starts(record: Record, line: MakeLine) -> list[Tried]:
    """In the order in which they were tried. A model that was not read is found by its hub id."""
    case, driver = line.case, line.case.environment.branch
    archs = {str(gpu.arch) for gpu in case.environment.gpus}
    if len(archs) != 1 or not (case.model or line.model):
        return []
    kind, name = case.model and kind_of(case.model), (line.model or "").casefold()
    by_line: dict[str, list[Trial]] = {}
    for each in sorted(current_trials(record, case.catalog), key=lambda each: (each.step, each.driver)):
        if each.gpu in archs and (each.kind == kind if kind else each.model.casefold() == name):
            trial = as_trial(each, record.name)
            # The report's driver may be one that avoids the stop.
            if driver or not trial.depends_on_driver:
                by_line.setdefault(each.line, []).append(trial)
    held = ((words, for_driver(trials, driver)) for words, trials in by_line.items())
    return [_start(shlex.split(words), trial) for words, trial in held if trial]


def _start(words: Sequence[str], trial: Trial) -> Tried:
    variables = [word.partition("=") for word in takewhile(lambda word: not word.startswith("-"), words)]
    env = {name: value for name, _, value in variables}
    return Tried("prescription", tuple(words[len(variables) :]), trial, env)


def is_known_to_stop(record: Record, line: MakeLine) -> bool:
    """For a model that was not read. With one that was, `make` steps over such a stack itself."""
    starts = [] if line.case.model else shipped_starts(record, line)
    return bool(starts) and all(start.trial.result == "failed" for start in starts)


def is_the_same_stop(trial: Trial, messages: Sequence[str]) -> bool:
    """Sizes, paths and a log's prefix differ between two runs, so only the words are compared."""
    sentence = [word for word in (trial.detail or "").split() if word.strip(".,:").isalpha()]
    matchers = (SequenceMatcher(None, sentence, message.split(), autojunk=False) for message in messages)
    shared = (sum(block.size for block in each.get_matching_blocks()) for each in matchers)
    return bool(sentence) and max(shared, default=0) >= _ALIKE * len(sentence)
