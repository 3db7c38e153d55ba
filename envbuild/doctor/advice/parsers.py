"""The parser that reads a model's tool calls or its reasoning, where the report's does not."""

from __future__ import annotations

import re

from msgspec.structs import replace

from envbuild.catalog.engine import Engine
from envbuild.doctor.case import Advised, Case
from envbuild.logs.signatures import Match
from envbuild.models.knowledge import describe_releases
from envbuild.rules.models.case import ModelCase
from envbuild.rules.models.parsers import REASONING, TOOL_CALLS, Kind, choose_parsers
from envbuild.rules.subject import Subject


def tool_parser(match: Match, case: Case) -> Advised | None:
    return _parser(TOOL_CALLS, match, case)


def reasoning_parser(match: Match, case: Case) -> Advised | None:
    return _parser(REASONING, match, case)


def _parser(kind: Kind, match: Match, case: Case) -> Advised | None:
    """The one that `make` gives the model. If that was not read, the answer's markup or its name tells."""
    engine = case.engine
    flag = engine and case.catalog.options(engine.name).flag(kind.role)
    if not (engine and flag):
        return None
    history = case.knowledge.history(engine.package)
    newest = "".join(history.releases[-1:])
    if case.model and case.engine_version:
        subject = Subject(case.builds.wheels, case.builds.versions, engine=engine)
        choices = choose_parsers(ModelCase(case.model, engine, subject, case.knowledge))
        names, why = [each.parser for each in choices if each.kind is kind and each.parser], ""
    elif kind is TOOL_CALLS and (names := _by_markup(match.line, engine, case)):
        why = ", going by the answer's markup"
    else:
        model = _letters((case.environment.model or "").rstrip("/").rpartition("/")[2])
        named = (name for name in history.table(kind.fact, newest) if _letters(name) in model)
        names, why = sorted(named, key=len)[-1:], ", going by the model's name"
    if not names or case.option(kind.role) in names:
        return None
    known = history.table(kind.fact, history.release(case.engine_version or newest) or newest)
    if parser := next((name for name in names if name in known), None):
        return Advised(replace(match.finding, remedy=f"Pass {flag} {parser}{why}."), None, (flag, parser))
    where = describe_releases(history.having(kind.fact, names[0]), history)
    remedy = f"Pass {flag} {names[0]}{why}. That needs {engine.package} {where}."
    return Advised(replace(match.finding, remedy=remedy), None)


def _by_markup(answer: str, engine: Engine, case: Case) -> list[str]:
    """A model writes a call as its chat template does, so the same patterns fit."""
    dialects = (each for file in reversed(case.knowledge.parser_files) for each in file.tool_calls)
    fitting = (each for each in dialects if each.template and each.fits(None, answer))
    return next((list(each.parsers.get(engine.name, ())) for each in fitting), [])


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
