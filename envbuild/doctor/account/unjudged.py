"""What is said of the text that was not understood."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envbuild.doctor.advice.serving import shared_memory
from envbuild.doctor.case import Case
from envbuild.doctor.crash import UNEXPLAINED
from envbuild.doctor.evidence import Log
from envbuild.findings import Finding
from envbuild.logs.signatures import Match

_MOST_NAMED = 5


def not_judged(log: Log, case: Case) -> Match | None:
    """The finding that keeps a report with no known failure from being called clean."""
    left = log.remainder
    if left.unread:
        message = (
            f"envbuild does not understand {_named(left.unread, log)}, which may tell of a failure. "
            "That text was not judged."
        )
        remedy = (
            "If something fails, pass the server's whole log, its command and the output of `pip list`. "
            "If nothing does, leave that text out."
        )
        match = Match(UNEXPLAINED, Finding("unexplained", "error", message, remedy), "", left.unread[0])
        if starved := shared_memory(match, case):
            # On such a card, most failures that leave no line are of this kind.
            remedy += f" If the host froze, the GPU has probably taken its memory. {starved.finding.remedy}"
        return replace(match, finding=replace(match.finding, remedy=remedy))
    if left.unclear:
        message = f"envbuild does not understand {_named(left.unclear, log)}. That text was not judged."
        remedy = "Read it yourself: the rest of the report shows no failure."
        return Match(UNEXPLAINED, Finding("unexplained", "warning", message, remedy), "", left.unclear[0])
    return None


def unjudged_text(log: Log) -> Iterator[str]:
    if log.remainder.lines and not log.shows_trouble:
        yield f"text: {_named(log.remainder.lines, log)} could not be understood, and went unjudged."
    if log.remainder.is_log_unfinished and not log.shows_trouble:
        yield "log: it does not show the server coming up, so a hang after its last line is not ruled out."


def _named(numbers: Sequence[int], log: Log) -> str:
    *others, last = dict.fromkeys(str(log.line_in_report(number)) for number in numbers[:_MOST_NAMED])
    if len(numbers) > _MOST_NAMED:
        return f"lines {', '.join([*others, last])} and later ones"
    return f"lines {', '.join(others)} and {last}" if others else f"line {last}"
