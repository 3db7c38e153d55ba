"""What `make` tells a person."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from envbuild.cli import output
from envbuild.cli.printer import Printer
from envbuild.index.urls import is_remote, origin
from envbuild.stack.serves import drivers_text, lowest_driver

if TYPE_CHECKING:
    from envbuild.api import FleetRun, ModelPlan, Outcome
    from envbuild.matrix.ladder import Step

_BASES = {
    "files": "from its files",
    "dimensions": "computed from its dimensions",
    "lower-bound": "or more: its config describes only a part",
}
_TASK_BASES = {"asked": "", "files": ", by its files", "name": ", by its name"}


def print_outcome(outcome: Outcome) -> None:
    output.line(f"{output.styled(outcome.stack.record.name, 'green', bold=True)} for {outcome.target}", 4)
    _print_rows(_rows(outcome))
    _print_models(outcome)
    _section("Passed over:", list(_passed_over(outcome.passed_over)))
    older = [f"--driver {step.min_driver}  {step.stack}" for step in outcome.for_older_drivers]
    _section("With an older driver:", older)
    _section("Advisories applied:", _advisories(outcome))
    _print_remarks(outcome)


def present_fleet(made: FleetRun[Outcome], printer: Printer) -> None:
    """The table that leads. Its last column, the machines, takes the rest of the line and wraps."""
    if printer.as_json:
        return
    rows = [("Stack", "Driver", "Download", "Level", "For")]
    for run in made.runs:
        if outcome := run.result:
            driver = f"{outcome.min_driver}+" if outcome.min_driver else "-"
            size = output.size(outcome.stack.record.download_size)
            rows.append((outcome.stack.record.name, driver, size, _level(outcome), run.planned.whom))
        elif run.error:
            rows.append((f"no {run.planned.engine} [{run.error.code}]", "-", "-", "-", run.planned.whom))
    widths = [max(len(row[column]) for row in rows) + 2 for column in range(4)]
    for *cells, whom in rows:
        output.line("".join(map(str.ljust, cells, widths)) + whom, sum(widths))


def print_in_fleet(outcome: Outcome) -> None:
    """What the table does not say, and the user must know or do."""
    in_table = f"{outcome.min_driver} or newer"
    _print_rows((k, text) for k, text in _rows(outcome) if k in ("Stack", "Driver") and text != in_table)
    _print_rows(("Passed over", text) for text in islice(_passed_over(outcome.passed_over), 1))
    _print_models(outcome)
    _print_remarks(outcome)


def print_next(outcome: Outcome | None, out: Path) -> None:
    """With no `outcome`, for the whole fleet."""
    for heading, name in (
        ("Next, build the image and serve a model in it", "verify"),
        ("Or, without Docker", "install"),
    ):
        typer.echo(f"\n{output.styled(f'{heading}:', bold=True)}\n  {_command(name, outcome, out)}")
    if outcome and (hosts := _hosts_to_name_again(outcome)):
        output.line(
            f"\nThe lock does not name {' or '.join(hosts)}. Give those commands the same URLs, with "
            "--index-url, --find-links or UV_EXTRA_INDEX_URL, unless the fleet file has them."
        )


def _print_rows(rows: Iterable[tuple[str, str]]) -> None:
    for label, value in rows:
        output.line(f"  {label:<15}{value}", 17)


def _print_models(outcome: Outcome) -> None:
    for plan in outcome.models:
        heading = f"{plan.model.name} on {plan.gpu.label}" + (f", as {plan.service}" if plan.service else "")
        typer.echo(f"\n{output.styled(f'{heading}:', bold=True)}")
        _print_rows(_model_rows(plan))
        typer.echo(f"  {'Once built':<15}{run_line(plan)}")
        if line := worker_line(plan):
            typer.echo(f"  {'The others':<15}{line}")
            typer.echo(f"  {'':<15}LEADER is the first machine's address. RANK counts the others from 1.")


def _model_rows(plan: ModelPlan) -> Iterator[tuple[str, str]]:
    model = plan.model
    number_format = model.quantization.method if model.quantization else model.dtype
    parts = [model.architecture or model.model_type, number_format, *model.modalities[1:]]
    yield "Model", ", ".join(filter(None, parts)) or "not described"
    if model.task != "generate":
        yield "Task", f"{model.task}{_TASK_BASES[model.task_basis]}"
    for adapter, called in zip(model.adapters, plan.launch.adapter_names, strict=False):
        called = called.replace("{model}", "MODEL")
        yield "Adapter", f"{adapter.given.ref}, rank {adapter.rank}; requests name it {called}"
    if model.draft:
        yield "Draft", f"{model.draft.ref} ({model.draft.kind})"
    trial = plan.trial if plan.trial and plan.trial.result == "started" else None
    if trial and trial.weight_bytes:
        yield "Weights", f"{trial.weight_bytes / 2**30:.2f} GiB on each GPU, by the engine"
    elif model.weights and model.weight_bytes:
        yield "Weights", f"{model.weight_bytes / 2**30:.1f} GiB, {_BASES[model.weights.basis]}"
    if trial and trial.kv_cache_bytes:
        tokens = f", {trial.kv_tokens:,} tokens" if trial.kv_tokens else ""
        yield "KV cache", f"{trial.kv_cache_bytes / 2**30:.2f} GiB on each GPU{tokens}, by the engine"
    elif model.kv_bytes_per_token:
        yield "KV cache", f"{model.kv_bytes_per_token / 1024:g} KiB a token"
    if plan.gpus_needed:
        yield "GPUs", f"{plan.gpus_needed} needed, {plan.gpus_used} used"
    if plan.launch.layout.gpus > 1:
        yield "Layout", str(plan.launch.layout)
    if plan.max_context:
        source = "by the engine" if trial and trial.max_context == plan.max_context else "an estimate"
        extent = "all that the model has" if plan.max_context == model.context else source
        yield "Context", f"{plan.max_context:,} tokens, {extent}"
    yield "Trial", plan.trial.describe() if plan.trial else "none"
    if trial:
        yield from (("", f"{role}: {choice}") for role, choice in trial.backends.items())
        proven = (proof for proof in trial.parsers if proof.result == "proven")
        yield from (
            ("", f"{proof.role.replace('_', ' ')} {proof.parser}: {proof.detail}") for proof in proven
        )
        if trial.source == "run":
            yield from (("", limit) for limit in trial.limits)
        else:
            yield "", "it was shipped, and says nothing of memory; --json has its limits"


def worker_line(plan: ModelPlan) -> str | None:
    return run_line(plan, is_worker=True) if plan.launch.nodes > 1 else None


def run_line(plan: ModelPlan, is_worker: bool = False) -> str:
    from envbuild.image.options import image_tag
    from envbuild.service.lines import docker_run_line

    return docker_run_line(plan.launch, image_tag(plan.launch.record), is_worker)


def _print_remarks(outcome: Outcome) -> None:
    for hint in filter(None, (outcome.compat_hint, outcome.variant_hint)):
        output.line(f"\n{hint}")
    if findings := output.to_act_on(outcome.findings):
        typer.echo()
        output.print_findings(findings)
    _section("Not judged:", outcome.not_judged)


def _advisories(outcome: Outcome) -> list[str]:
    archs = set(map(str, outcome.target.archs))
    entries = [e for e in outcome.stack.record.advisories if not e.archs or archs.intersection(e.archs)]
    if outcome.models:
        # A model may replace one of the stack's flags.
        flags = " ".join(word for plan in outcome.models for word in plan.serve_args)
        entries = [entry for entry in entries if not entry.change.startswith("--") or entry.change in flags]
    return [f"{entry.change}: {entry.reason}" for entry in entries]


def _command(name: str, outcome: Outcome | None, out: Path) -> str:
    where = ["--out", str(out)] if out != Path() else []
    if outcome is None:
        return shlex.join(["envbuild", name, *where])
    words = ["envbuild", name, outcome.stack.record.name, *where]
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
        output.line("\n  ".join([f"\n{output.styled(heading, bold=True)}", *lines]), 4)


def _level(outcome: Outcome) -> str:
    """It is the stack's, and was earned with a small example model."""
    is_of_another = outcome.models and outcome.level == "rehearsed"
    return "rehearsed with another model" if is_of_another else outcome.level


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
    yield "Level", _level(outcome) if outcome.evidence else "inspected, not yet run"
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
