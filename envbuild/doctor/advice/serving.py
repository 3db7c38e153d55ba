"""Remedies for a server that hangs, takes its host down, or lacks what a request needs."""

from __future__ import annotations

import re

from msgspec.structs import replace

from envbuild.doctor.case import Advised, Case
from envbuild.doctor.flags import flag_tables
from envbuild.logs.signatures import Match

_STEP = 0.2
"""How far a share of memory that froze the host is lowered."""
_LOWEST_SHARE = 0.3


def hang(match: Match, case: Case) -> Advised | None:
    """With one GPU, NCCL is no suspect."""
    if (case.parallel_size or (1 if case.environment.serve_args else case.environment.gpu_count)) != 1:
        return None
    if any(
        word.startswith(("--pipeline", "--data-par", "--dp", "--pp")) for word in case.environment.serve_args
    ):
        return None
    eager = (
        f" To rule out compiling and CUDA graphs, pass {flag}."
        if (flag := case.options.flag("eager"))
        else ""
    )
    return Advised(
        replace(match.finding, remedy=f"`py-spy dump --pid PID` shows where it waits.{eager}"), None
    )


def shared_memory(match: Match, case: Case) -> Advised | None:
    """Where the GPU's memory is the host's, an engine that takes too much of it starves the system."""
    cards = [gpu for gpu in case.environment.gpus if case.catalog.gpus.group_of(gpu).host_share]
    if not cards:
        return None
    given = case.option("memory_share") or ""
    most = 1 - case.catalog.gpus.group_of(cards[0]).host_share
    used = min(float(given), most) if re.fullmatch(r"[01]?\.\d{1,4}", given) else most
    share = f"{max(used - _STEP, _LOWEST_SHARE):.2g}"
    flags = [case.catalog.options(table.engine.name).flag("memory_share") for table in flag_tables(case)]
    typed = [flag for flag in flags if flag in case.environment.serve_args] or flags
    flag = typed[0] if len(typed) == 1 else None
    message = (
        f"The {cards[0].label} shares its memory with the host. While the engine starts it can take more "
        "than its share, which probably left the system none."
    )
    remedy = (
        f"Leave much more free: pass {flag or 'a memory share of'} {share} or less, and a shorter context."
    )
    finding = replace(match.finding, code="does-not-fit", message=message, remedy=remedy)
    return Advised(finding, None, (flag, share) if flag else ())


def other_task(match: Match, case: Case) -> Advised | None:
    """vLLM serves a model for one task, and has only that task's routes."""
    task = (match.groups.get("route") or match.groups.get("api") or "").lower()
    tables = [flags for flags in flag_tables(case) if {"--runner", "--task"} & flags.names]
    if not tables or not task.startswith(("rerank", "scor", "embed", "classif", "pool")):
        return None
    ranks = task.startswith(("rerank", "scor"))
    old_task = "score" if ranks else "classify" if task.startswith("classif") else "embed"
    words = ("--runner", "pooling") if "--runner" in tables[0].names else ("--task", old_task)
    remedy = f"Start {tables[0].engine.package} with {' '.join(words)}."
    if ranks:
        remedy += (
            " A reranker that is published as a generative model also needs the --hf-overrides that make it "
            "one for sequence classification. `envbuild make --model MODEL --task rerank` gives the line."
        )
    return Advised(replace(match.finding, remedy=remedy), None, words)
