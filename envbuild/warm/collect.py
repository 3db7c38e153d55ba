"""Collects what an engine compiles when it first starts, as a layer for its image."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from docker.types import Mount
from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.image import daemon
from envbuild.image.build import Built
from envbuild.image.volumes import new_home_volume
from envbuild.progress import SILENT, Progress
from envbuild.stack.recipe import USER
from envbuild.stack.record import Record, Stack
from envbuild.verify.container import InImage
from envbuild.verify.options import VerifyOptions
from envbuild.verify.results import Results
from envbuild.verify.runner import Runner
from envbuild.verify.setup import Goal, check_folder, goals_for, models_for
from envbuild.verify.verdict import refuse_failures, refuse_inconclusive
from envbuild.warm.layer import Layer


class Start(Struct, frozen=True):
    """One start of the server. `nvcc_runs` is None on a real GPU, where nothing watches the compilers."""

    gpu: str
    simulated: bool
    startup_seconds: float | None
    nvcc_runs: int | None


class Warmed(Struct, frozen=True):
    """`tar` is an uncompressed layer of `files` files, whose times must stay as they are."""

    tar: Path
    files: int
    starts: tuple[Start, ...]
    env: dict[str, str] = {}
    """What the image must set. The caches lie where the compilers look by default."""


def check_can_warm(record: Record, options: VerifyOptions, catalog: Catalog) -> list[Goal]:
    """Raises what is quick to find wrong, so that it can come before a build."""
    if record.cuda is None:
        raise InputError(
            "usage", f"{record.name} is for the CPU and compiles nothing, so it cannot be warmed."
        )
    rehearsing = replace(options, require="rehearsed")
    goals = goals_for(record, rehearsing, catalog, prefer_real=options.driver is None)
    check_folder(record, options, goals, catalog)
    return goals


def warm_up(
    stack: Stack,
    built: Built,
    options: VerifyOptions,
    tar: Path,
    catalog: Catalog,
    progress: Progress = SILENT,
) -> Warmed:
    """Start the image cold on each GPU, a real one if this machine has it, and keep what it compiled."""
    with tempfile.TemporaryDirectory(prefix="envbuild-warm-") as folder:
        layer, starts = Layer(Path(folder)), []
        for start, home in _starts(stack.record, built, options, catalog, progress):
            starts.append(start)
            with (
                daemon.container(built.docker_id, start=False, mounts=[home]) as stopped,
                daemon.tar_stream(stopped.get_archive(USER.home)[0]) as archive,
            ):
                layer.add(archive, start.simulated)
        return Warmed(tar, layer.write(tar), tuple(starts))


def check_warm(
    stack: Stack, built: Built, options: VerifyOptions, catalog: Catalog, progress: Progress = SILENT
) -> tuple[Start, ...]:
    """Start the warm image with no other cache than its own. Refuses if nvcc still runs."""
    starts = tuple(start for start, _ in _starts(stack.record, built, options, catalog, progress))
    for start in starts:
        if start.nvcc_runs:
            message = f"The warm image {built.image} still runs nvcc on {start.gpu}, {start.nvcc_runs} times."
            raise Refusal("check-failed", message, {"image_id": built.image_id})
    return starts


def _starts(
    record: Record, built: Built, options: VerifyOptions, catalog: Catalog, progress: Progress
) -> Iterator[tuple[Start, Mount]]:
    """Each start with the home folder that it left, which lasts until the next is asked for."""
    options = replace(options, require="rehearsed")
    goals = check_can_warm(record, options, catalog)
    with models_for(record, options, goals, catalog, progress) as models:
        for goal in goals:
            results = Results([goal.arch], catalog)
            with new_home_volume(built.docker_id) as home:
                Runner(record, InImage(built, record, home), options, catalog, progress, results).start(
                    goal, models
                )
                yield _start_of(record, goal, results), home


def _start_of(record: Record, goal: Goal, results: Results) -> Start:
    partial = {"stack": record.name, "checks": results.checks}
    refuse_failures(record.name, results.checks, partial)
    refuse_inconclusive(record.name, results.checks, partial)
    if results.servings:
        return Start(goal.arch, False, results.servings[0].startup_seconds, None)
    if not results.rehearsals:
        raise SurroundingsError(
            "no-gpu", f"Cannot start on {goal.arch}: {results.checks[-1].detail}.", partial
        )
    (rehearsal,) = results.rehearsals
    runs = sum(entry.runs for entry in rehearsal.compiled if entry.compiler == "nvcc")
    return Start(goal.arch, True, rehearsal.startup_seconds, runs)
