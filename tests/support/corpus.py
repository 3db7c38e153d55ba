"""The labelled reports, and how a diagnosis is graded against a label."""

import re
from pathlib import Path

import msgspec
import tomli

from envbuild import api
from envbuild.errors import InputError

CORPUS = Path(__file__).parents[1] / "doctor" / "corpus.toml"
GRADES = ("right", "partly", "unexplained", "wrong", "called clean")


class Report(msgspec.Struct, forbid_unknown_fields=True):
    thread: str
    text: str
    cause: str = ""
    cure: str = ""


def read_corpus(path=CORPUS):
    return msgspec.convert(tomli.loads(path.read_text("utf-8"))["report"], list[Report])


def grade(report):
    """The grade, and what was said.

    Right is a first error that names the cause and the cure. One that calls the failure unexplained is
    at best partly right. A report that is refused counts as unexplained.
    """
    try:
        findings = api.doctor(report.text, offline=True).findings
    except InputError as error:
        return "unexplained", error.message
    errors = [finding for finding in findings if finding.severity == "error"]
    if not errors:
        return "called clean" if report.cause else "right", "no error"
    first = errors[0]
    said = f"[{first.code}] {first.message} {first.remedy}"
    if not report.cause:
        return "unexplained" if first.code == "unexplained" else "wrong", said
    has_cure = re.search(report.cure, first.remedy)
    if first.code == "unexplained":
        return "partly" if has_cure else "unexplained", said
    if has_cure and re.search(report.cause, first.message):
        return "right", said
    return "partly" if any(re.search(report.cause, error.message) for error in errors) else "wrong", said
