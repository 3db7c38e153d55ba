"""What the log shows, and which of the rules' findings it bears out. Those come first."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.doctor.blocks import reply_lines
from envbuild.doctor.pasted import decoded, plain_text
from envbuild.findings import Finding, Severity, on_driver
from envbuild.logs.failure import Failure, find_failure
from envbuild.logs.runaway import Loop, loops
from envbuild.logs.signatures import Match, Signature, scan_normalised
from envbuild.logs.text import line_numbering

_LOOP = Signature(
    id="repetition-loop",
    cues=(),
    code="runaway-output",
    confirms=("runaway-output",),
    message="The model's output repeats itself and does not stop.",
    remedy="Pass the model's own chat template with --chat-template, and check its stop tokens with "
    "`envbuild doctor --model DIR`.",
)
_SEVERITIES = ("error", "warning", "note")


class Log(Struct, frozen=True):
    """A report as a log. `replies` are the lines at which other people's posts begin."""

    text: str
    matches: Sequence[Match]
    failure: Failure | None
    replies: Sequence[int]
    line_in_report: Callable[[int], int]
    """From a line's number in `text` to the one that the user's editor shows."""


def read_log(report: bytes | str, catalog: Catalog) -> Log:
    original = decoded(report)
    text = plain_text(original)
    replies = reply_lines(text)
    failure = find_failure(text, min(replies, default=None))
    return Log(text, find_evidence(text, catalog), failure, replies, line_numbering(original))


def find_evidence(text: str, catalog: Catalog) -> list[Match]:
    """The signatures that the text matches, and a pasted answer that runs away."""
    matches = scan_normalised(text, catalog)
    if loop := next(filter(_is_an_answer, islice(loops(text), 10_000)), None):
        # Without a template token in it, the loop may yet be something that a program printed.
        severity: Severity = "error" if loop.has_template_token else "warning"
        finding = Finding(_LOOP.code, severity, _LOOP.message, _LOOP.remedy)
        matches.append(Match(_LOOP, finding, loop.unit, text.count("\n", 0, loop.start) + 1))
    return matches


def _is_an_answer(loop: Loop) -> bool:
    """Logs repeat whole lines, and tables repeat a cell; a model repeats words within a line."""
    if loop.has_template_token:
        return True
    letters = sum(map(str.isalpha, loop.unit))
    is_phrase = len(set(loop.unit.split())) > 2 or (letters > 3 and not loop.unit.isascii())
    return "\n" not in loop.unit and is_phrase and letters > 0.7 * len(loop.unit) and not loop.unit.isupper()


def bears_out(match: Match, finding: Finding) -> bool:
    """Whether a rule's finding would produce the log's line."""
    signature, culprit = match.signature, match.finding.package
    if finding.severity == "note" or {finding.code, finding.advisory}.isdisjoint(signature.confirms):
        return False
    if finding.code == "missing-library":
        sonames = re.findall(r"lib[\w+-]+\.so[.\d]*", match.line)
        return any(f" {soname}" in finding.message for soname in sonames)
    # A symbol is the driver's or torch's, and only the driver's goes away with a newer driver.
    is_the_drivers = signature.code == "driver-too-old"
    if finding.code == "missing-symbol" and is_the_drivers != bool(finding.needs_driver):
        return False
    if finding.code in ("version-skew", "missing-extra") and not finding.advisory:
        name = finding.package or ""
        return any(word.replace("_", "-").lower() == name for word in (culprit or "", *match.groups.values()))
    if signature.package and finding.advisory:
        return True
    return culprit in (None, finding.package) or f" in {culprit} " in finding.message


def holding(judged: Sequence[Finding], matches: Sequence[Match], driver: int | None) -> list[Finding]:
    """The findings that hold under the driver. The log can show that it is too old without naming it."""
    found = on_driver(judged, driver)
    if driver is None:
        by_driver = sorted(
            (f for f in judged if f.needs_driver and f.package and f not in found),
            key=lambda f: (f.severity != "error", -(f.needs_driver or 0)),
        )
        found += [f for f in by_driver if any(bears_out(match, f) for match in matches)][:1]
    return found


def rank(
    held: Sequence[Finding],
    matches: Sequence[Match],
    doubtful: Collection[Finding] = (),
    replies: Sequence[int] = (),
) -> list[Finding]:
    """One list, the likeliest cause of the reported failure first, and no bare symptom.

    An error among `doubtful` becomes a warning unless the log shows it.
    `replies` are the lines at which other people's posts begin.
    """
    explained = [match for match in matches if any(bears_out(match, finding) for finding in held)]
    placed: list[tuple[int, Finding]] = []
    for finding in held:
        if shown := [match for match in explained if bears_out(match, finding)]:
            is_own = any(not bisect_right(replies, match.number) for match in shown)
            severity: Severity = "error" if any(match.fatal for match in shown) else finding.severity
            placed.append((0 if is_own else 2, replace(finding, severity=severity)))
        elif finding in doubtful:
            doubt = " That holds for the index's build; the report does not rule out a variant."
            placed.append((2, replace(finding, severity="warning", message=finding.message + doubt)))
        else:
            placed.append((2, finding))
    for match in matches:
        if match.signature.kind != "symptom" and match not in explained:
            placed.append((3 if bisect_right(replies, match.number) else 1, match.finding))
    placed.sort(key=lambda pair: (_SEVERITIES.index(pair[1].severity), pair[0]))
    return list(dict.fromkeys(finding for _, finding in placed))
