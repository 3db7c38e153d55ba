"""What to write in place of a flag that the engine does not take."""

from __future__ import annotations

import re
from itertools import pairwise

from msgspec.structs import replace

from envbuild.doctor.case import Advised, Case
from envbuild.doctor.flags import Flags, flag_tables, plain
from envbuild.logs.signatures import Match
from envbuild.models.knowledge import describe_releases

_ALIKE = ("host", "port", "served_name", "split", "context", "memory_share", "eager")
"""The roles whose flag in one engine can stand for that in another."""


def unknown_option(match: Match, case: Case) -> Advised | None:
    written, tables = match.groups.get("option", ""), flag_tables(case)
    # An engine's parser begins its complaint with the engine's name.
    named = [flags for flags in tables if f"{flags.engine.package}: error" in match.line]
    if not written or len(named or tables) != 1:
        return None
    flags = (named or tables)[0]
    value = value_after(written, match.line.replace("=", " ").split())
    remedy, instead = in_place_of(written, value, flags, case)
    message = f"{case.named(flags.engine.package)} has no option {written}."
    return Advised(replace(match.finding, message=message, remedy=remedy), None, instead, (plain(written),))


def value_after(flag: str, words: list[str] | tuple[str, ...]) -> str:
    """Only a plain word is repeated to the user."""
    value = next((after for word, after in pairwise(words) if word == flag), "")
    return value if re.fullmatch(r"\w[\w.-]{0,40}", value, re.ASCII) else ""


def in_place_of(written: str, value: str, flags: Flags, case: Case) -> tuple[str, tuple[str, ...]]:
    """The remedy, and the words that take the flag's place."""
    flag, package = plain(written), flags.engine.package
    having = flags.releases_with(flag)
    if flag != written and flag in flags.names:
        return _write(flag, value)
    if same_role := of_the_same_role(flag, flags, case):
        return _write(same_role, value)
    if not having:
        if nearest := flags.nearest(flag):
            return _write(nearest, value, "The nearest that it has is ")
        family = flags.of_the_family(flag)
        others = f"You may have meant {' or '.join(family)}." if family else "Its --help lists the flags."
        return f"Leave it out: envbuild found it in no release of {package}. {others}", ()
    where = f"It is in {package} {describe_releases(having, flags.history)}."
    order = flags.history.releases.index
    if flags.release in having:
        return f"{where} Check which {package} runs, and that the flag follows the command that serves.", ()
    is_gone = order(flags.release) > order(having[0]) if flags.release else flag not in flags.names
    if not is_gone:
        return f"{where} Use such a release, or leave the flag out.", ()
    words = case.vocabulary.engines.get(flags.engine.name)
    successors = words.successors.get(flag, {}) if words else {}
    instead = (successors.get(value) or successors.get("*", "")).replace("{value}", value).split()
    if instead and all(flags.accepts(plain(word)) for word in instead if word.startswith("--")):
        return f"Pass {' '.join(instead)} in its place. {where}", tuple(instead)
    return f"Leave it out. {where}", ()


def _write(flag: str, value: str, lead: str = "Write it as ") -> tuple[str, tuple[str, ...]]:
    words = (flag, value) if value else (flag,)
    return f"{lead}{' '.join(words)}.", words


def of_the_same_role(flag: str, flags: Flags, case: Case) -> str | None:
    """This engine's spelling of another engine's flag."""
    own = case.catalog.options(flags.engine.name, flags.release)
    for engine in case.catalog.engines:
        for row in case.catalog.options(engine).rows:
            if row.role in _ALIKE and flag in (row.flag, *row.aliases) and not own.is_in(row.role, [flag]):
                return own.flag(row.role)
    return None
