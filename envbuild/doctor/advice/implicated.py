"""The option that a failure points to, where its message names no cure."""

from __future__ import annotations

import re
from collections.abc import Sequence

from envbuild.doctor.case import Advised, Case
from envbuild.doctor.flags import flag_tables, plain
from envbuild.findings import Finding

_FLAG = re.compile(
    r"(?<![\w-])--[a-z][a-z\d_-]{2,60}|(?:(?<= set )|(?<= setting ))[a-z]{1,20}(?:_[a-z\d]{1,20}){1,6}"
)
_SETTING = re.compile(
    r"--[a-z][a-z\d-]{2,60}|(?<![\w./-])[a-z][a-z\d]{0,20}(?:_[a-z\d]{1,20}){1,6}(?![\w/(-])"
)
_REFUSAL = re.compile(
    r"(?i)\bnot (?:\w{1,12} ){0,2}(?:support|compatible|implemented|allowed|available|valid|work)"
    r"|unsupported|incompatible|only (?:\w{1,12} )?(?:support|work|available|be used)|\bcannot\b|can't"
    r"|\bmust\b|\bshould\b|\brequires?\b|\binvalid\b|\bunknown\b|mutually exclusive"
)
_OF_THE_MODEL = re.compile(r"(?i)\b(?:for|by|with|this) (?:[\w-]{1,20} )?models?\b(?! ?[=:])")
_A_TENSOR = re.compile(r"\w\.\w{1,40}\.(?:weight|bias)")
"""A message that names one refuses the model's files, and no flag."""
_COMMON = re.compile(
    "enable|disable|use|no|max|min|num|size|len|length|model|path|name|mode|config|type|level|port|host"
    "|served|server|api|key|trust|remote|code|gpu|cuda|memory|utilization|tokens?|tensor|parallel|format"
    "|load|dir|method|backend|auto|call|log|file|per|and|torch|tp"
)
"""Words that are in too many messages to point to a flag."""
_STEM = 7
_MOST_NAMED = 2
_MOST_FLAGS = 500


def given_flags(text: str, case: Case) -> list[str]:
    """The engine's flags that the report passes, in a command or in a sentence."""
    tables = flag_tables(case)
    passed = (word for word in case.environment.serve_args if word.startswith("--"))
    flags = dict.fromkeys(map(plain, (*passed, *_FLAG.findall(text)[:_MOST_FLAGS])))
    return [flag for flag in flags if any(flag in each.names or each.releases_with(flag) for each in tables)]


def refused_option(message: str, given: Sequence[str], case: Case) -> Advised | None:
    """The engine refuses something, and names a setting or the feature that a given flag turns on."""
    if not _REFUSAL.search(message) or _A_TENSOR.search(message):
        return None
    tables = flag_tables(case)
    spelt = dict.fromkeys(map(plain, _SETTING.findall(message)))
    named = [flag for flag in spelt if flag in given or any(flag in each.names for each in tables)]
    flags = sorted(named, key=lambda flag: flag not in given)[:_MOST_NAMED]
    flags = flags or _meant(message, given, whole=True)
    if not flags:
        return None
    said = f"The engine refuses {' with '.join(flags)} as it is set here."
    remedy = f"Leave out {' or '.join(flags)}, or give it a value that the message allows."
    if _OF_THE_MODEL.search(message):
        said += " It says that of this model, whose architecture this release may not know."
        remedy += " If the model does have that feature, use a newer release."
    return Advised(Finding("advisory", "error", said, remedy), None, (), (flags[0],))


def suspected_option(message: str, paths: Sequence[str], given: Sequence[str]) -> str | None:
    """A given flag whose words are in the message or, failing that, in the traceback's last files."""
    if _A_TENSOR.search(message):
        return None
    files = " ".join("/".join(path.split("/")[-3:]) for path in paths[-4:])
    return next(iter(_meant(message, given, whole=False) or _meant(files, given, whole=True)), None)


def _meant(text: str, given: Sequence[str], whole: bool) -> list[str]:
    """The flags with most of their telling words in the text. With `whole`, a word alone does not do."""
    words = {word[:_STEM] for word in re.findall(r"[a-z]{2,30}", text.lower())}
    shares = {}
    for flag in given:
        telling = {word[:_STEM] for word in flag[2:].split("-") if not _COMMON.fullmatch(word)}
        found = len(telling & words)
        if found and (not whole or found >= min(len(telling), 2)):
            shares[flag] = (found, found / len(telling))
    return sorted(shares, key=shares.__getitem__, reverse=True)[:1]
