"""Output that does not stop: repetition loops in any script, and leaked template tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

_TEMPLATE_TOKEN = re.compile(
    r"</?[|\uff5c]{1,2}[A-Za-z][\w\u2581]{0,40}[|\uff5c]{1,2}>|<(?:start|end)_of_turn>|\[/?INST\]"
    r"|<</?SYS>>|<eo[as]>|\[UNUSED_TOKEN_\d{1,4}\]"
)
LOG_LINE = re.compile(
    r"\b(?:INFO|DEBUG|WARN|WARNING|ERROR|Traceback)\b|\w(?:Warning|Error):|\d\d:\d\d:\d\d|\d%\||\d(?:it|B)/s|\ds/it"
    r'|File "|\.py:\d|\[rank\d|pid=\d'
)
_GIBBERISH = "!?\ufffd"
"""What a model repeats when its logits are NaN or its tokens are half characters."""

_PROBE = 16
_STRIDE = 32
_LONGEST_UNIT = 1000
_FEWEST_REPEATS = 4
_SHORTEST_LOOP = 64


class Loop(Struct, frozen=True):
    """`unit` stands `repeats` times in a row from offset `start`."""

    start: int
    unit: str
    repeats: int

    @property
    def has_template_token(self) -> bool:
        # The unit may begin in the middle of the token.
        return bool(_TEMPLATE_TOKEN.search(self.unit * 2))


def runaway(text: str) -> str | None:
    """What is wrong with a model's answer, or None if it reads like one that ended by itself."""
    if loop := next(loops(text), None):
        return f"{loop.unit.strip()[:60]!r} is repeated {loop.repeats} times in a row"
    if token := _TEMPLATE_TOKEN.search(text):
        return f"the template token {token[0]} leaked into the text"
    if "</s>" in text and "<s>" not in text:
        return "the template token </s> leaked into the text"
    return None


def loops(text: str) -> Iterator[Loop]:
    """Runs of repeated language. Rules, progress bars, numbers and log lines are not language."""
    at = 0
    while at < len(text) - _PROBE:
        # Every loop spans a probe, whose next occurrence is one unit on. Each step has a bounded cost.
        period = text.find(text[at : at + _PROBE], at + 1, at + _LONGEST_UNIT + _PROBE) - at
        if period > 0 and text.startswith(text[at : at + period], at + period):
            start, end = _extent(text, at, period)
            loop = Loop(start, text[start : start + period], (end - start) // period)
            if loop.repeats >= _FEWEST_REPEATS and end - start >= _SHORTEST_LOOP and _is_language(loop.unit):
                yield loop
            at = max(at, end - period - _STRIDE)
        at += _STRIDE


def _extent(text: str, at: int, period: int) -> tuple[int, int]:
    start = at
    while start > max(at - _LONGEST_UNIT, 0) and text[start - 1] == text[start - 1 + period]:
        start -= 1
    block = text[start : start + period] * (_LONGEST_UNIT // period)
    end = start
    for unit in (block, block[:period]):
        while text.startswith(unit, end):
            end += len(unit)
    # The last repeat may lack the space or newline that follows the others.
    return start, end + (period if period > _PROBE and text.startswith(unit.rstrip(), end) else 0)


def _is_language(unit: str) -> bool:
    if not any(map(str.isalpha, unit)):
        return any(mark in unit for mark in _GIBBERISH)
    return not LOG_LINE.search(unit * 2)
