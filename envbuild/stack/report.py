"""The verification report, reports/*.json: what was proven of one image, and on what hardware."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from envbuild.formats import Model, load

REPORT_FORMAT = 1

Level = Literal["inspected", "loaded", "served"]
LEVELS: tuple[Level, ...] = ("inspected", "loaded", "served")


class Check(Model, frozen=True):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    gpu: str | None = None
    seconds: float | None = None


class Report(Model, frozen=True, kw_only=True):
    """`levels` is per architecture. A CUDA image that served on a CPU has that under `cpu` alone."""

    format: int
    stack: str
    stack_id: str
    image_id: str
    created: str
    levels: dict[str, Level]
    checks: tuple[Check, ...]
    base_image: str | None = None
    stand_in_base: bool = False
    """The image was built on another base than the record names, so it raises no cell."""
    unpinned: tuple[str, ...] = ()
    gpu_name: str | None = None
    driver: str | None = None
    model: str | None = None


def read_reports(root: Path) -> list[Report]:
    """Every report under `root`/reports, oldest first."""
    reports = [load(path, Report, REPORT_FORMAT) for path in sorted((root / "reports").glob("*.json"))]
    return sorted(reports, key=lambda report: report.created)
