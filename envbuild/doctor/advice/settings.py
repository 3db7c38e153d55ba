"""The cure that an engine's own message names: a setting, and perhaps the value that it needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from envbuild.doctor.case import Advised, Case
from envbuild.doctor.flags import flag_tables, plain
from envbuild.findings import Finding

_SETTING = r"(?:--[a-z][a-z\d-]{1,60}|(?<![\w./-])[a-z][a-z\d]{0,20}(?:_[a-z\d]{1,20}){1,6})(?![\w/-])"
_VARIABLE = r"\b(?:VLLM|SGLANG|SGL|LMDEPLOY|TM)_[A-Z\d_]{2,60}"
_NUMBER = r"(?<![\w.])\d{1,12}(?:\.\d{1,6})?(?!\.?\w)"
_OVER = r"exceeds|(?:is )?(?:greater|larger|higher|more) than|must be <=|must not exceed|must be at most"
_UNDER = r"(?:is )?(?:smaller|less|lower) than|must be >=|must be at least"
_RELATION = (
    r"must be (?P<inclusive>greater|larger|less|smaller) than or equal to"
    rf"|(?<!be )(?P<over>{_OVER})|(?<!be )(?P<under>{_UNDER})"
)
_COMPARISON = re.compile(
    rf"(?:(?P<left>{_SETTING})[`'\"]? ?[(=]?)?(?P<has>{_NUMBER})\)?,? (?:{_RELATION}) "
    rf"(?:[A-Za-z ]{{0,60}}?[`'\"]?(?P<right>{_SETTING})[`'\"]?|[A-Za-z :]{{0,60}}?)"
    rf" ?[(=]?(?P<limit>{_NUMBER})"
)
_DIRECTIVE = re.compile(
    r"(?i:\b(?P<verb>increas|rais|decreas|lower|reduc|remov|omit|unset|not us|set|pass|us|add|"
    r"specif|enabl|requir|need|without|try|restart|relaunch)(?:e|es|s|y|ing|ting)?)\b"
    r"(?: [A-Za-z-]{1,12}){0,4}? [`'\"]?"
    rf"(?P<name>{_SETTING}|{_VARIABLE})[`'\"]?"
    r"(?:(?:=| to (?P<bound>at most |at least )?| (?=\d))[`'\"]?(?P<value>\d[\d.]{0,11}(?<!\.)|True|False|"
    r"(?<=[=`'\"])\w{1,30}))?"
    rf"(?:,? and [`'\"]?(?P<also>{_SETTING}))?"
)
_DEMAND = re.compile(
    rf"(?P<name>{_SETTING})[`'\"]? (?:must be|has to be|needs to be|should be|is) "
    r"(?:True|set to True|enabled|set(?! to)|specified|provided|required)\b"
)
_VERBS = {
    "increas": "raise",
    "rais": "raise",
    "decreas": "lower",
    "lower": "lower",
    "reduc": "lower",
    "remov": "leave out",
    "omit": "leave out",
    "unset": "leave out",
    "not us": "leave out",
}
_MOST_NAMED = 3

Spell = Callable[[str | None], str | None]


def broken_limit(message: str, case: Case) -> Advised | None:
    """Two numbers that the engine compared, of which at least one is a setting's."""
    spell = _speller(case)
    for found in _COMPARISON.finditer(message):
        left, right, has, limit = spell(found["left"]), spell(found["right"]), found["has"], found["limit"]
        is_over = bool(found["over"]) or found["inclusive"] in ("less", "smaller")
        if not (left or right) or is_over != (float(has) > float(limit)):
            continue
        (small, low), (large, high) = sorted([(left, has), (right, limit)], key=lambda side: float(side[1]))
        # Raising the smaller side comes first, as the larger is often what the model needs.
        changes = [(small, high, "more"), (large, low, "less")]
        ways = [(flag, value, side) for flag, value, side in changes if flag]
        said = f"{left or 'A value'} is {has}, and must not be {'above' if is_over else 'below'} "
        said += f"{right}, which is {limit}." if right else f"{limit} here."
        remedy = ", or ".join(f"{flag} {value} or {side}" for flag, value, side in ways)
        return Advised(Finding("advisory", "error", said, f"Pass {remedy}."), None, ways[0][:2])
    return None


def named_cure(message: str, case: Case) -> Advised | None:
    """What the message tells its reader to set, in the release's own spelling."""
    ways = dict(_directives(message, _speller(case)))
    if not ways:
        return None
    first, *others = list(ways)[:_MOST_NAMED]
    remedy = ", or ".join(ways[name][0] for name in (first, *others))
    said = f"The engine's message names {' and '.join([first, *others])}."
    return Advised(Finding("advisory", "error", said, f"As it says, {remedy}."), None, ways[first][1])


def _directives(message: str, spell: Spell) -> Iterator[tuple[str, tuple[str, tuple[str, ...]]]]:
    """Each setting, with the words for its change and the arguments that make it, where they are known."""
    for found in _DEMAND.finditer(message):
        # "When X is set" describes, and asks for nothing.
        if (flag := spell(found["name"])) and (" is " not in found[0] or found[0].endswith("required")):
            yield flag, (f"pass {flag}", ())
    for found in _DIRECTIVE.finditer(message):
        name, value, verb = found["name"], found["value"], _VERBS.get(found["verb"].lower())
        if name.isupper():
            yield (
                name,
                (f"unset {name}" if verb == "leave out" else f"set {name}{f'={value}' * bool(value)}", ()),
            )
        elif not (flag := spell(name)):
            continue
        elif value == "False":
            yield flag, (f"turn {flag} off", ())
        elif value and verb != "leave out":
            words = (flag,) if value == "True" else (flag, value)
            side = {"at most ": " or less", "at least ": " or more"}.get(found["bound"] or "", "")
            yield flag, (f"pass {' '.join(words)}{side}", words)
        else:
            both = " and ".join(filter(None, (flag, spell(found["also"]))))
            yield flag, (f"{verb or 'pass'} {both}", ())


def _speller(case: Case) -> Spell:
    """From a setting's name to its flag. A name that is no flag of the engine's is not repeated."""
    tables = flag_tables(case)

    def spell(name: str | None) -> str | None:
        flag = plain(name or "")
        if name and name.startswith("--"):
            return flag if any(flags.accepts(flag) or flags.releases_with(flag) for flags in tables) else None
        return flag if any(flag in flags.names for flags in tables) else None

    return spell
