"""`envbuild build`: a stack's image."""

import shlex
from typing import TYPE_CHECKING

import typer

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Build
from envbuild.cli import output
from envbuild.cli.options import StackName
from envbuild.cli.printer import Printer
from envbuild.image.options import image_tag

if TYPE_CHECKING:
    from envbuild.api import BuildOutcome

KEYS = ("stack", "image", "image_id", "builder", "digest", "layers")
_UNPINNED_SHOWN = 5


def command(printer: Printer, stack: StackName = None, **options: Unpack[Build]) -> int:
    """Build a stack's image, and print the line that runs it. Needs no GPU.

    Example: envbuild build vllm-0.35.0-cu130-py312-x86_64
    """
    printer.present = present
    if stack is None:
        return printer.end_fleet(api.build_fleet(**options))
    api.build(stack, **options)
    return 0


def present(outcome: "BuildOutcome", printer: Printer) -> None:
    """It comes twice: once the image exists, and again after the push."""
    is_first = "builder" not in printer.found
    printer.found |= _as_object(outcome)
    if is_first and not printer.as_json:
        _print_image(outcome)
        if (image := outcome.built.image).startswith("oci:"):
            copy = shlex.join(["skopeo", "copy", image, f"docker-daemon:{image_tag(outcome.stack.record)}"])
            typer.echo(f"Load it into Docker:\n  {copy}")
        output.print_run_lines(outcome.run)
    if is_first and outcome.comparison and outcome.comparison.reproducible:
        typer.echo(outcome.comparison.verdict, err=printer.as_json)
    if outcome.reference:
        printer.found["reference"] = outcome.reference
        typer.echo(f"Pushed the unverified candidate {outcome.reference}", err=printer.as_json)


def _print_image(outcome: "BuildOutcome") -> None:
    built = outcome.built
    typer.echo(f"{output.styled('Built', 'green')} {built.image} ({output.size(built.size)})")
    typer.echo(f"  image id  {built.image_id}")
    typer.echo(f"  builder   {built.builder}")
    if built.layers:
        new = [layer.size for layer in built.layers if not layer.reused]
        typer.echo(f"  layers    {len(built.layers)}, of which {len(new)} new ({output.size(sum(new))})")
    stand_in = f", standing in for {outcome.stack.record.base_image}" if built.stand_in_base else ""
    typer.echo(f"  base      {built.base_image}{stand_in}")
    if built.unpinned:
        shown, rest = built.unpinned[:_UNPINNED_SHOWN], built.unpinned[_UNPINNED_SHOWN:]
        more = f" and {len(rest)} more" if rest else ""
        typer.echo(f"  unpinned  {', '.join(shown)}{more}")
    for start in outcome.warm:
        gpu = f"a simulated {start.gpu}" if start.simulated else start.gpu
        cold, warm = (f"{seconds or 0:.0f} s" for seconds in (start.cold_seconds, start.warm_seconds))
        runs = (
            f", with {start.warm_nvcc_runs} runs of nvcc for {start.cold_nvcc_runs}"
            if start.simulated
            else ""
        )
        typer.echo(f"  warm      {gpu} is healthy after {warm} instead of {cold}{runs}")


def _as_object(outcome: "BuildOutcome") -> dict[str, object]:
    record, built = outcome.stack.record, outcome.built
    result: dict[str, object] = {
        "stack": record.name,
        "stack_id": record.stack_id,
        "image": built.image,
        "image_id": built.image_id,
        "size": built.size,
        "builder": built.builder,
        "digest": built.digest,
        "layers": built.layers,
        "base_image": built.base_image,
        "stand_in_base": built.stand_in_base,
        "unpinned": built.unpinned,
        "warm": outcome.warm,
        "run": output.run_lines_object(outcome.run),
    }
    if comparison := outcome.comparison:
        result |= {
            "reproducible": comparison.reproducible,
            "compared": "digests" if comparison.by_digest else "files",
            "differences": comparison.differences,
        }
    return result
