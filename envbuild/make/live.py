"""Answers a request by searching the index."""

from __future__ import annotations

from msgspec.structs import replace
from packaging.version import Version

from envbuild.make.outcome import NoSoundStack
from envbuild.make.shipped import Answer
from envbuild.matrix.attempts import step_of
from envbuild.matrix.ladder import Step
from envbuild.resolve.request import Request
from envbuild.resolve.requested import UnfitRequest
from envbuild.resolve.search import Search
from envbuild.stack.context import seal


def from_index(search: Search, request: Request) -> Answer:
    answer = first_sound(search, request)
    if answer.sealed or not request.specifier:
        return answer
    return replace(answer, nearest_release=search.nearest(answer.passed_over[0].version))


def first_sound(search: Search, request: Request) -> Answer:
    passed_over: list[Step] = []
    try:
        for attempt in search.attempts():
            if attempt.record:
                return Answer(_newest_first(passed_over), seal(attempt.record), notes=attempt.notes)
            passed_over.append(step_of(attempt))
    except UnfitRequest as unfit:
        finding = unfit.finding
        raise NoSoundStack(finding.message, request.engine.name, None, [finding], finding.remedy) from None
    return Answer(_newest_first(passed_over))


def _newest_first(steps: list[Step]) -> tuple[Step, ...]:
    """The release of an existing stack is tried out of its turn."""
    return tuple(sorted(steps, key=lambda step: Version(step.version), reverse=True))
