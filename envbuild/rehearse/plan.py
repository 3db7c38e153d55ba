"""Which pairs of a stack and an architecture were asked for, and which of them are still to do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import get_args

from msgspec import Struct

from envbuild.errors import InputError, did_you_mean
from envbuild.image.options import DIRECT
from envbuild.matrix.cells import View
from envbuild.matrix.evidence import Evidence, Ledger, Result, subject_of
from envbuild.matrix.query import Query
from envbuild.stack.record import Stack

AGAIN = (*get_args(Result), "stand-in")


class Pair(Struct, frozen=True):
    """With no `gpu`, the stack is for a CPU that the simulator lacks, and its files are checked instead."""

    stack: Stack
    gpu: str | None
    evidence: Evidence | None

    def __str__(self) -> str:
        return f"{self.stack.record.name}{f' on {self.gpu}' if self.gpu else ''}"

    def is_pending(self, again: Collection[str]) -> bool:
        found = self.evidence
        return found is None or found.result in again or (found.stand_in_base and "stand-in" in again)


class Shard(Struct, frozen=True):
    """One stack's pending work, for one machine. `gpus` is empty where only its files are checked."""

    stack: str
    platform: str
    gpus: tuple[str, ...]
    builder: str


def check_stacks(view: View, stacks: Sequence[str]) -> None:
    known = sorted({name for ladders in view.matrix.all_ladders() for name in ladders.stacks})
    if unknown := [name for name in stacks if name not in known]:
        hint = did_you_mean(unknown[0], known)
        raise InputError("unknown-stack", f"The matrix has no stack {unknown[0]!r}.{hint}")


def select_pairs(view: View, query: Query, stacks: Sequence[str], ledger: Ledger) -> list[Pair]:
    """Every step of a ladder counts, since `make` also answers drivers between the grid's columns."""
    check_stacks(view, stacks)
    gpus: dict[str, dict[str | None, None]] = {}
    for row in query.select(view)[0]:
        for name in (step.stack for step in row.steps or () if step.stack):
            if not stacks or name in stacks:
                gpus.setdefault(name, {})[subject_of(view.stack(name).record, str(row.gpu.arch))] = None
    pairs = [
        Pair(view.stack(name), gpu, ledger.about(view.stack(name).record, gpu))
        for name in gpus
        for gpu in gpus[name]
        if gpu != "cpu"
    ]
    if not pairs:
        raise InputError("no-cells", "No stack of the matrix has a GPU to simulate that fits all of that.")
    return pairs


def by_stack(pairs: Sequence[Pair]) -> list[list[Pair]]:
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair.stack.record.name, []).append(pair)
    return list(groups.values())


def shard_of(pairs: Sequence[Pair]) -> Shard:
    record = pairs[0].stack.record
    builder = "docker" if record.runtime.toolkit_image else DIRECT
    return Shard(record.name, record.platform, tuple(pair.gpu for pair in pairs if pair.gpu), builder)
