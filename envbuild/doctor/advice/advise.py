"""Hands a match to the function that its signature's `advice` names."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from envbuild.doctor.advice import host, options, packages, parsers, releases, serving, sizes
from envbuild.doctor.case import Advised, Case, Cure
from envbuild.logs.signatures import Advice, Fault, Match

_ADVISERS: dict[Advice, Callable[[Match, Case], Advised | None]] = {
    "architecture": releases.architecture,
    "at-least": packages.at_least,
    "caller": packages.caller,
    "config-class": releases.config_class,
    "divisors": sizes.divisors,
    "extra": packages.extra,
    "free-memory": sizes.free_memory,
    "hang": serving.hang,
    "import-name": releases.import_name,
    "memory-share": sizes.memory_share,
    "model-type": releases.model_type,
    "module": packages.module,
    "other-task": serving.other_task,
    "out-of-memory": sizes.out_of_memory,
    "preferred-back-end": releases.preferred_back_end,
    "quantization-block": sizes.quantization_block,
    "reasoning-parser": parsers.reasoning_parser,
    "requirement": packages.requirement,
    "shared-memory": serving.shared_memory,
    "sigfpe": host.sigfpe,
    "soname": packages.soname,
    "source-build": host.source_build,
    "suspects": packages.suspects,
    "tool-parser": parsers.tool_parser,
    "toolkit": host.toolkit,
    "unknown-option": options.unknown_option,
}
_ELSEWHERE = {
    "command": "The fault lies in how the engine was started, not in the environment.",
    "model": "The fault lies with the model, not in the environment.",
    "request": "The fault lies in the request, not in the environment.",
}


def advise(match: Match, case: Case) -> Advised:
    """The signature's own words stand where its adviser has nothing to add, or lacks the groups it needs."""
    signature = match.signature
    advised = _ADVISERS[signature.advice](match, case) if signature.advice else None
    if advised is None:
        cure = Cure(constraints=(signature.constraint,) if signature.constraint else ())
        advised = Advised(match.finding, cure if signature.fault == "packages" else None)
    return placed(_with_options(advised, match, case), signature.fault)


def placed(advised: Advised, fault: Fault) -> Advised:
    """No stack cures a fault that lies outside the environment, and the message says so."""
    if where := _ELSEWHERE.get(fault):
        finding = replace(advised.finding, message=f"{advised.finding.message} {where}")
        return replace(advised, finding=finding, cure=None)
    return advised


def _with_options(advised: Advised, match: Match, case: Case) -> Advised:
    """The signature's values, with the flags that this release has for them."""
    for role, value in match.signature.options.items():
        if flag := case.options.flag(role):
            words, remedy = (flag, value.format_map(match.groups)), advised.finding.remedy
            finding = replace(
                advised.finding, remedy=remedy if flag in remedy else f"{remedy} The flag is {flag}."
            )
            advised = replace(advised, finding=finding, serve_args=(*advised.serve_args, *words))
    return advised
