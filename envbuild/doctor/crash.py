"""The failure that ended the run: whether the log's signatures explain it, and the finding if not."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.doctor.advice.implicated import given_flags, refused_option, suspected_option
from envbuild.doctor.advice.settings import broken_limit, named_cure
from envbuild.doctor.case import Advised, Case
from envbuild.doctor.culprits import packages_in
from envbuild.doctor.evidence import Log, messages
from envbuild.findings import Finding, Severity
from envbuild.logs.failure import Failure, Weight
from envbuild.logs.signatures import Match, Signature, match_exception, scan_normalised
from envbuild.logs.text import lines_between

_ABOVE = 3
_BELOW = 40
"""An exception's message may quote a compiler, or list what was tried."""
_OWN_MESSAGE = 3
_LAST_FRAMES = 8
_MOST_TEXT = 4000
_OPENING_LINES = 500
_OUTDATED = 10
_IN_PYTHON = re.compile(r"/python3\.\d+/(?!(?:site|dist)-packages|subprocess|concurrent)")

UNEXPLAINED = Signature(id="unexplained", code="unexplained", kind="symptom", message="", remedy="")
NAMED_CURE = Signature(id="names-its-cure", code="advisory", fault="command", message="", remedy="")
_REFUSES = (
    "ValueError",
    "AssertionError",
    "RuntimeError",
    "NotImplementedError",
    "ValidationError",
    "RequestError",
)
"""With these an engine refuses something. Others, such as a KeyError, name a setting only by accident."""


def about_the_failure(log: Log, catalog: Catalog) -> list[Match]:
    """The matches that belong to the failure. Without a traceback of its own, it may follow from any."""
    failure = log.failure
    if failure is None or failure.weight is not Weight.TRACEBACK or failure.survived:
        return list(log.matches)
    first, last = failure.first_line - _ABOVE, failure.number + _BELOW
    # A signature's first match may be a quotation further up, so the failure's own lines are read again.
    shown = {match.signature.id for match in scan_normalised(lines_between(log.text, first, last), catalog)}
    return [match for match in log.matches if match.signature.id in shown or first <= match.number <= last]


def known_exception(log: Log, catalog: Catalog) -> Match | None:
    failure = log.failure
    if failure is None or failure.survived or failure.weight is Weight.CUT_OFF:
        return None
    lines = lines_between(log.text, failure.number, failure.number + _OWN_MESSAGE)
    above = lines_between(log.text, max(failure.first_line, failure.number - _LAST_FRAMES), failure.number)
    found = (
        match_exception(text, failure.number, catalog, above[-_MOST_TEXT:])
        for text in (lines, *messages(log))
    )
    known = min(filter(None, found), key=lambda match: match.finding.code == "unexplained", default=None)
    if known and known.finding.code == "unexplained" and known.signature.raised_in:
        return _as_a_guess(known, failure)
    return known


def _as_a_guess(hint: Match, failure: Failure) -> Match | None:
    """A frame's folder says little, and nothing if Python's own library raised the exception."""
    if any(_IN_PYTHON.search(path) for path in failure.paths[-1:]):
        return None
    message = f"{hint.finding.message} That is only a guess from the traceback."
    return replace(hint, finding=replace(hint.finding, message=message))


def own_cure(log: Log, case: Case, only_limits: bool) -> Advised | None:
    """The setting that the failure's message names."""
    failure = log.failure
    if failure is None or failure.survived or failure.weight in (Weight.CUT_OFF, Weight.LOGGED):
        return None
    if failure.exception not in (None, "Exception") and not (failure.exception or "").endswith(_REFUSES):
        return None
    readers = [broken_limit] if only_limits else [broken_limit, named_cure]
    named = next(filter(None, (read(text, case) for read in readers for text in messages(log))), None)
    return named or (None if only_limits else refused_option(messages(log)[0], _given(log, case), case))


def _given(log: Log, case: Case) -> list[str]:
    """People show their command before its output."""
    above = lines_between(log.text, 1, min(log.failure.first_line - 1, _OPENING_LINES)) if log.failure else ""
    return given_flags(above, case)


def survived(log: Log, case: Case) -> Iterator[str]:
    """An exception that did not stop the server is no finding, and is not passed over either."""
    if log.failure and log.failure.survived:
        what = _describe(log.failure, log.line_in_report(log.failure.number), case)
        yield f"log: {what}, and the server came up afterwards. Read that line if a feature is missing."


def unexplained(log: Log, symptoms: Sequence[Match], case: Case) -> Match | None:
    """What can be said of a failure whose cause is not known, or of bare `symptoms` without one."""
    # "The engine reported a fatal error" is said only where nothing else can be.
    telling = next((match for match in symptoms if match.signature.id != "fatal-line"), None)
    symptom = telling or next(iter(symptoms), None)
    failure = log.failure
    if failure and not failure.survived and not _says_less(failure, symptom, telling):
        number, finding = failure.number, _of_failure(failure, log.line_in_report(failure.number), case)
        if telling:
            message = f"{finding.message} {telling.finding.message}"
            finding = replace(finding, message=message, remedy=telling.finding.remedy)
        if flag := suspected_option(messages(log)[0], failure.paths, _given(log, case)):
            remedy = f"Try without {flag}, to which the error's words point. {finding.remedy}"
            finding = replace(finding, remedy=remedy)
    elif symptom:
        number = symptom.number
        message = f"Line {log.line_in_report(number)}: {symptom.finding.message}"
        finding = Finding("unexplained", "error", message, symptom.finding.remedy)
    else:
        return None
    message = f"{finding.message} Nothing that envbuild knows explains it."
    remedy = finding.remedy + _if_outdated(case)
    return Match(UNEXPLAINED, replace(finding, message=message, remedy=remedy), "", number)


def _if_outdated(case: Case) -> str:
    """Few faults outlive many releases, and an engine's maintainers first ask for the newest."""
    if not (case.engine and case.engine_version):
        return ""
    history = case.knowledge.history(case.engine.package)
    release = history.release(case.engine_version)
    later = history.releases[history.releases.index(release) + 1 :] if release else ()
    if len(later) < _OUTDATED:
        return ""
    return (
        f" {case.engine.package} has {len(later)} newer releases, up to {later[-1]}, which may be free of it."
    )


def _says_less(failure: Failure, symptom: Match | None, telling: Match | None) -> bool:
    if failure.weight in (Weight.TOLD, Weight.LOGGED):
        return symptom is not None
    return failure.weight in (Weight.CONSEQUENCE, Weight.CUT_OFF) and telling is not None


def _of_failure(failure: Failure, line: int, case: Case) -> Finding:
    message, raised_by = _describe(failure, line, case), _raised_by(failure, case)
    if failure.weight is Weight.CONSEQUENCE:
        message += ", which follows from an earlier failure that the text does not show"
        remedy = "Pass the whole log, with the workers' output: the cause is the first error in it."
    elif failure.weight is Weight.CUT_OFF:
        remedy = "Pass the log up to the traceback's last line, which names the exception."
    elif failure.weight is Weight.TOLD:
        remedy = "Pass the log that shows it, with its traceback."
    elif failure.is_reply:
        remedy = "Pass the answer's body, and what the server logged for that request."
    elif _is_in_model_code(failure):
        remedy = "Use the transformers that the model was written for; its config.json names it."
    else:
        project = raised_by or (case.engine.package if case.engine else "the package that raised it")
        remedy = f"Read line {line}, and search the issues of {project} for its message."
    severity: Severity = "warning" if failure.weight is Weight.LOGGED else "error"
    return Finding("unexplained", severity, f"{message}.", remedy, raised_by)


def _raised_by(failure: Failure, case: Case) -> str | None:
    if _is_in_model_code(failure):
        return None
    if packages := packages_in(failure, case):
        return packages[0]
    module, dot, _ = (failure.exception or "").partition(".")
    name = case.vocabulary.package_of(module, case.builds.versions)
    return name if dot and name in case.builds.versions else None


def _is_in_model_code(failure: Failure) -> bool:
    return any("transformers_modules" in path for path in failure.paths[-1:])


def _describe(failure: Failure, line: int, case: Case) -> str:
    if failure.weight is Weight.CUT_OFF:
        return f"A traceback breaks off at line {line}, before its exception"
    if failure.is_reply:
        return f"Line {line} shows that the server refused a request, or failed on it"
    if failure.exception is None:
        return f"Line {line} reports {'an' if failure.weight is Weight.LOGGED else 'a fatal'} error"
    what = f"Line {line} has {failure.exception.rpartition('.')[2]}"
    if _is_in_model_code(failure):
        return f"{what}, raised in the model's own code"
    raised_by = _raised_by(failure, case)
    return f"{what}, raised in {case.named(raised_by)}" if raised_by else what
