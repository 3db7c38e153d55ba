"""What the log shows, and which of the rules' findings it bears out. Those come first."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.doctor.account.ledger import Remainder, remainder
from envbuild.doctor.blocks import reply_lines
from envbuild.doctor.deployment import read_deployment
from envbuild.doctor.pasted import decoded, plain_text
from envbuild.doctor.readers.containers import Container
from envbuild.doctor.vocabulary import load_vocabulary
from envbuild.findings import Finding, Severity, on_driver
from envbuild.logs.failure import Failure, Weight, find_failure
from envbuild.logs.replies import refused_request
from envbuild.logs.runaway import LOG_LINE, Loop, loops
from envbuild.logs.signatures import (
    Match,
    Signature,
    as_match,
    load_signatures,
    match_exception,
    match_prose,
    scan_normalised,
)
from envbuild.logs.text import line_numbering, lines_between

_LOOP = Signature(
    id="repetition-loop",
    code="runaway-output",
    confirms=("runaway-output",),
    message="The model's output repeats itself and does not stop.",
    remedy="Pass the model's own chat template with --chat-template, and check its stop tokens with "
    "`envbuild doctor --model DIR`.",
)
_SEVERITIES = ("error", "warning", "note")
_MESSAGE_LINES = 8
_LONGEST_LINE = 2000
_LOGGER = re.compile(r"[A-Z]{4,8} [\d-]{5,10} [\d:]{8} \[?[\w./]{1,80}:\d{1,6}\] ")
_MOST_QUOTED = 5
_OPENING = 200_000
"""People say what is wrong within this many characters."""
_ROUTINE = re.compile(r"\b(?:INFO|DEBUG)\b")
_NOT_A_MESSAGE = re.compile(r"(?m)^.*\?$|pip3? install")
_SETTING_AND_VALUE = re.compile(r"[a-z]_[a-z]{1,20}`? \(\d{1,12}\) (?:is|must|exceeds) ")
_INTRODUCED = re.compile(r"(?i)(?:error|exception|报错)[^\n.]{0,20}:\n{1,3}(?=[^\n])")
_ROUTE = re.compile(r"(?:POST |GET |:\d{2,5})(/[\w/]{1,60})")


class Log(Struct, frozen=True):
    """A report as a log. `replies` are the lines at which other people's posts begin."""

    text: str
    matches: Sequence[Match]
    failure: Failure | None
    replies: Sequence[int]
    line_in_report: Callable[[int], int]
    """From a line's number in `text` to the one that the user's editor shows."""
    containers: Sequence[Container] = ()
    unread: Sequence[str] = ()
    remainder: Remainder = Remainder()
    """What was not understood. It is only looked for where nothing shows a failure."""

    @property
    def shows_trouble(self) -> bool:
        has_failed = self.failure and not self.failure.survived and self.failure.weight is not Weight.LOGGED
        return bool(has_failed) or any(match.fatal for match in self.matches)

    @property
    def may_tell_of_trouble(self) -> bool:
        return bool(self.remainder.unread) and self.remainder.is_on_the_subject

    @property
    def has_failed(self) -> bool:
        return self.shows_trouble or self.may_tell_of_trouble

    @property
    def names_its_failure(self) -> bool:
        """Whether it says more than that the engine died."""
        return self.failure is not None and self.failure.weight < Weight.CONSEQUENCE

    def mentions(self, variable: str) -> bool:
        return variable in self.text or any(variable in each.variables for each in self.containers)


def read_log(report: bytes | str, catalog: Catalog) -> Log:
    original = decoded(report)
    deployment = read_deployment(original)
    text = plain_text(deployment.rest)
    replies = reply_lines(text)
    failure = find_failure(text, min(replies, default=None))
    numbering = line_numbering(deployment.rest)
    matches = find_evidence(text, catalog)
    log = Log(text, matches, failure, replies, numbering, deployment.containers, deployment.unread)
    if not failure or failure.survived or failure.weight >= Weight.TOLD:
        log = _with_complaint(log, catalog)
    return _with_whole_message(log, catalog)


def _with_complaint(log: Log, catalog: Catalog) -> Log:
    """Nothing was raised that ended the run, but somebody who pastes a report usually has a problem."""
    if any(match.fatal and match.signature.id != "fatal-line" for match in log.matches):
        return log
    log = replace(log, remainder=remainder(log.text, catalog))
    words = lines_between(log.remainder.words, 1, min(log.replies, default=len(log.text) + 2) - 1)
    if refused := refused_request(log.text, words):
        return replace(log, failure=refused)
    failure = log.failure
    if failure and failure.weight is Weight.LOGGED and (log.remainder.unread or _ends_on(failure, log.text)):
        log = replace(log, failure=replace(failure, weight=Weight.FATAL_LINE))
    elif not log.shows_trouble and (quoted := _quoted_message(log, words, catalog)):
        return replace(log, failure=quoted)
    if said := match_prose(words, catalog) or _last_wait(log.text, catalog):
        return replace(log, failure=failure, matches=[*log.matches, said])
    return log


def _ends_on(failure: Failure, text: str) -> bool:
    """Whether the program printed nothing routine after it."""
    return not _ROUTINE.search(lines_between(text, failure.number + 1, len(text)))


def _quoted_message(log: Log, words: str, catalog: Catalog) -> Failure | None:
    """People often paste an exception's message without its name. A question or a command is none."""
    stated = _NOT_A_MESSAGE.sub("", words[:_OPENING])
    known = match_exception(stated, 1, catalog)
    if known and known.finding.code != "unexplained":
        return Failure(known.number, Weight.FATAL_LINE, known.number)
    if found := _SETTING_AND_VALUE.search(stated) or _INTRODUCED.search(stated):
        number = stated.count("\n", 0, found.end()) + 1
        return Failure(number, Weight.FATAL_LINE, number)
    for number in log.remainder.unread[:_MOST_QUOTED]:
        wrapped = Failure(number, Weight.FATAL_LINE, number)
        readings = messages(replace(log, failure=wrapped))
        if len(readings) > 1 and any(m.fatal for text in readings for m in scan_normalised(text, catalog)):
            return wrapped
    return None


def _last_wait(text: str, catalog: Catalog) -> Match | None:
    body = text.rstrip("`\n")
    if not any(wait in body[body.rfind("\n") + 1 :] for wait in load_vocabulary(catalog).waits):
        return None
    hang = next(signature for signature in load_signatures(catalog) if signature.id == "hang")
    return as_match(hang, "", body.count("\n") + 1, {})


def _with_whole_message(log: Log, catalog: Catalog) -> Log:
    """A message that was wrapped over lines is also matched in one piece."""
    if log.failure is None or log.failure.survived or len(readings := messages(log)) == 1:
        return log
    known = {match.signature.id for match in log.matches}
    found = {match.signature.id: match for text in readings[::-1] for match in scan_normalised(text, catalog)}
    more = [replace(match, number=log.failure.number) for name, match in found.items() if name not in known]
    return replace(log, matches=[*log.matches, *more])


def messages(log: Log) -> list[str]:
    """The failure's message on one line. Several lines are joined twice: at spaces, and inside words."""
    failure = log.failure
    if failure is None:
        return []
    first, *below = lines_between(log.text, failure.number, failure.number + _MESSAGE_LINES).split("\n")
    # A logger repeats its own words before each line of a message.
    logger = _LOGGER.match(first)
    below = [line.removeprefix(logger[0]) for line in below] if logger else below
    lines = [line[:_LONGEST_LINE] for line in (first, *takewhile(_goes_on, below))]
    if failure.is_reply and (
        asked := _ROUTE.findall(lines_between(log.text, max(failure.number - 12, 1), failure.number))
    ):
        lines.append(f"(for {asked[-1]})")
    return list(dict.fromkeys([" ".join(lines), "".join(lines)]))


def _goes_on(line: str) -> bool:
    return bool(line) and not line.startswith(("```", "$ ")) and not LOG_LINE.search(line)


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
    doubtful: Mapping[Finding, str],
    replies: Sequence[int] = (),
) -> list[Finding]:
    """One list, the likeliest cause of the reported failure first, and no bare symptom.

    An error among `doubtful` becomes a warning, with the reason for the doubt, unless the log shows it.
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
            message = f"{finding.message} {doubtful[finding]}"
            placed.append((2, replace(finding, severity="warning", message=message)))
        else:
            placed.append((2, finding))
    for match in matches:
        if match.signature.kind != "symptom" and match not in explained:
            placed.append((3 if bisect_right(replies, match.number) else 1, match.finding))
    placed.sort(key=lambda pair: (_SEVERITIES.index(pair[1].severity), pair[0]))
    return list(dict.fromkeys(finding for _, finding in placed))
