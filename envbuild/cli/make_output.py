"""What `make` tells a person."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from pathlib import Path

import typer

from envbuild.cli import output
from envbuild.cli.make_models import model_rows
from envbuild.index.urls import is_remote, origin
from envbuild.make.outcome import Outcome
from envbuild.matrix.ladder import Step
from envbuild.stack.serves import drivers_text, lowest_driver


def print_outcome(outcome: Outcome, out: Path, with_next: bool) -> None:
    record = outcome.stack.record
    typer.echo(f"{output.styled(record.name, 'green', bold=True)} for {outcome.target}")
    for label, value in _rows(outcome):
        typer.echo(f"  {label:<15}{value}")
    for plan in outcome.models:
        _section(f"{plan.model.name} on {plan.gpu.label}:", [f"{k:<15}{v}" for k, v in model_rows(plan)])
    _section("Passed over:", list(_passed_over(outcome.passed_over)))
    _section(
        "With an older driver:",
        [f"--driver {step.min_driver}  {step.stack}" for step in outcome.for_older_drivers],
    )
    for hint in filter(None, (outcome.compat_hint, outcome.variant_hint)):
        typer.echo(f"\n{hint}")
    archs = set(map(str, outcome.target.archs))
    advisories = [entry for entry in record.advisories if not entry.archs or archs.intersection(entry.archs)]
    if outcome.models:
        # A model may replace one of the stack's flags.
        flags = " ".join(word for plan in outcome.models for word in plan.serve_args)
        advisories = [
            entry for entry in advisories if not entry.change.startswith("--") or entry.change in flags
        ]
    _section("Advisories applied:", [f"{entry.change}: {entry.reason}" for entry in advisories])
    if outcome.findings:
        typer.echo()
        output.print_findings(outcome.findings)
    _section("Not judged:", outcome.not_judged)
    if with_next:
        _section("Next, build the image and serve a model in it:", [_command("verify", outcome, out)])
        _section("Or, without Docker:", [_command("install", outcome, out)])
        if hosts := _hosts_to_name_again(outcome):
            typer.echo(
                f"\nThe lock does not name {' or '.join(hosts)}. Give those commands the same URLs, with "
                "--index-url, --find-links or UV_EXTRA_INDEX_URL, unless the fleet file has them."
            )


def _command(name: str, outcome: Outcome, out: Path) -> str:
    words = ["envbuild", name, outcome.stack.record.name]
    if out != Path():
        words += ["--out", str(out)]
    for link in outcome.sources.find_links:
        words += [] if is_remote(link) else ["--find-links", link]
    if outcome.sources.index_url and not is_remote(outcome.sources.index_url):
        words += ["--index-url", outcome.sources.index_url]
    return shlex.join(words)


def _hosts_to_name_again(outcome: Outcome) -> list[str]:
    """Those that the lock does not name. Only the host is shown, since a URL's path may hold a token."""
    sources = outcome.sources
    locked = {pin.source for pin in outcome.stack.record.wheels}
    urls = (sources.index_url or "", *sources.extra_index_urls, *sources.find_links)
    return sorted({origin(url)[1] for url in urls if is_remote(url) and url not in locked})


def _section(heading: str, lines: Sequence[str]) -> None:
    if lines:
        typer.echo("\n  ".join([f"\n{output.styled(heading, bold=True)}", *lines]))


def _rows(outcome: Outcome) -> Iterator[tuple[str, str]]:
    stack, record = outcome.stack, outcome.stack.record
    parts = [f"{record.engine} {record.versions.get(record.package, record.version)}"]
    parts += [f"torch {record.versions['torch']}"] if "torch" in record.versions else []
    parts += [f"CUDA {record.cuda}"] if record.cuda else []
    yield "Stack", ", ".join([*parts, f"Python {record.python}"])
    if (outcome.min_driver or 0) > (lowest_driver(record, outcome.target) or 0):
        yield "Driver", f"{outcome.min_driver} or newer, for the model's kernels"
    elif outcome.min_driver:
        yield "Driver", drivers_text(record, outcome.target)
    if record.glibc:
        yield "glibc", f"{record.glibc} or newer"
    yield "Download", f"{output.size(record.download_size)} in {len(record.wheels)} wheels"
    yield "Covers", " ".join(record.archs)
    yield "Level", outcome.level if outcome.evidence else "inspected, not yet run"
    yield from (("", evidence.describe()) for evidence in outcome.evidence)
    if record.runtime.toolkit_image:
        unproven = "" if outcome.evidence else "; the matrix has no run of this stack on this GPU"
        yield "nvcc", f"copied from {record.runtime.toolkit_image}{unproven}"
    if outcome.matrix_date:
        days = (date.today() - date.fromisoformat(outcome.matrix_date)).days
        age = "today" if days <= 0 else f"{days} day{'s' * (days > 1)} ago"
        yield "Matrix", f"derived {outcome.matrix_date} ({age}); --upgrade asks the index instead"
    yield "Lockfile", str(stack.lockfile)
    yield "Dockerfile", str(stack.dockerfile)


def _passed_over(steps: Sequence[Step]) -> Iterator[str]:
    """A line for each run of candidates that fail alike, with the newest one's reason."""
    for _, group in groupby(steps, lambda s: s.finding and (s.finding.code, s.finding.package, s.min_driver)):
        newest, *older = group
        if newest.finding is None:
            continue
        if older and older[-1].version != newest.version:
            which = f"{older[-1].version} to {newest.version}"
        elif newest.torch:
            which = f"{newest.version} with torch {f'{older[-1].torch} to ' if older else ''}{newest.torch}"
        else:
            which = newest.version
        yield f"{which} [{newest.finding.code}] {newest.finding.message}"
