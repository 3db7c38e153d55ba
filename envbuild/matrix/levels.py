"""What a set of verification reports proves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from envbuild.stack.report import Report, reaches


def standing_reports(reports: Iterable[Report]) -> dict[str, Report]:
    """Of one image's reports, the one that sets its level on each architecture.

    A later run that merely went less far takes nothing away. A later run that failed does.
    """
    standing: dict[str, Report] = {}
    for report in sorted(reports, key=lambda report: report.created):
        failed = {check.gpu for check in report.checks if check.status == "failed"}
        for arch, level in report.levels.items():
            if arch not in standing or failed & {arch, None} or reaches(level, standing[arch].levels[arch]):
                standing[arch] = report
    return standing


def best_reports(reports: Iterable[Report]) -> dict[tuple[str, str], Report]:
    """By stack id and architecture, the report of the image that got furthest on the stack's own base."""
    images = defaultdict(list)
    for report in reports:
        if not report.stand_in_base:
            images[report.stack_id, report.image_id].append(report)
    best: dict[tuple[str, str], Report] = {}
    for (stack_id, _), of_image in images.items():
        for arch, report in standing_reports(of_image).items():
            rival = best.get((stack_id, arch))
            if rival is None or reaches(report.levels[arch], rival.levels[arch]):
                best[stack_id, arch] = report
    return best
