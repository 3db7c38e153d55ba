"""The gate before a push: reports must prove this very image, on each GPU that it is published for."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from envbuild.errors import Refusal
from envbuild.matrix.levels import standing_reports
from envbuild.stack.record import Record
from envbuild.stack.report import Level, Report, reaches


def _short(image_id: str) -> str:
    return image_id.rpartition(":")[2][:12]


def proof_of(
    record: Record, image_id: str, archs: Sequence[str], required: Level, reports: Sequence[Report]
) -> dict[str, Report]:
    """The report that proves the image on each architecture, or a refusal that says what is missing."""
    of_stack = [report for report in reports if report.stack_id == record.stack_id]
    standing = standing_reports(report for report in of_stack if report.image_id == image_id)
    if not standing and of_stack:
        raise Refusal(
            "image-changed",
            f"The image of {record.name} is {_short(image_id)}, but the one that was verified is "
            f"{_short(of_stack[-1].image_id)}. {_remedy(record, archs, required)}",
        )
    reached = {arch: standing[arch].levels[arch] if arch in standing else None for arch in archs}
    short = {arch: level for arch, level in reached.items() if not (level and reaches(level, required))}
    if short:
        states = ", ".join(
            f"{arch} is {f'only {level}' if level else 'unverified'}" for arch, level in short.items()
        )
        passed = [arch for arch in archs if arch not in short]
        narrower = f" Or publish for less: {' '.join(f'--gpu {arch}' for arch in passed)}." if passed else ""
        raise Refusal(
            "not-verified",
            f"Image {_short(image_id)} of {record.name} has not reached `{required}`: {states}. "
            f"{_remedy(record, list(short), required)}{narrower}",
        )
    return {arch: standing[arch] for arch in archs}


def _remedy(record: Record, archs: Sequence[str], required: Level) -> str:
    gpus = [word for arch in archs for word in ("--gpu", arch)]
    return f"Run `{shlex.join(['envbuild', 'verify', record.name, *gpus, '--require', required])}`."
