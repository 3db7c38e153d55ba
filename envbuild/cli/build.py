"""`envbuild build`: a stack's image."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envbuild.catalog.catalog import Catalog, load_catalog
from envbuild.cli import build_options as flags
from envbuild.cli import options as common
from envbuild.cli import output
from envbuild.cli import verify_options as verifying
from envbuild.cli.each import for_each_stack
from envbuild.errors import InputError, known_on_failure
from envbuild.hardware.arch import Arch
from envbuild.image.options import BuildOptions, image_tag
from envbuild.service.lines import docker_run_lines
from envbuild.stack.record import Stack
from envbuild.verify.options import VerifyOptions, parse_options

if TYPE_CHECKING:
    from envbuild.image.run import BuildOutcome

KEYS = ("stack", "image", "image_id", "builder", "digest", "layers")
_UNPINNED_SHOWN = 5


@dataclass(frozen=True)
class Warming:
    starting: VerifyOptions
    catalog: Catalog


def print_run_lines(lines: Mapping[str, Sequence[Arch]]) -> None:
    for line, archs in lines.items():
        typer.echo(f"Serve on {', '.join(map(str, archs))}:\n  {line}")


def run_lines_object(lines: Mapping[str, Sequence[Arch]]) -> dict[str, str]:
    return {str(arch): line for line, archs in lines.items() for arch in archs}


def _print_image(outcome: BuildOutcome) -> None:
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


def _as_object(outcome: BuildOutcome, lines: Mapping[str, Sequence[Arch]]) -> dict[str, object]:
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
        "run": run_lines_object(lines),
    }
    if comparison := outcome.comparison:
        result |= {
            "reproducible": comparison.reproducible,
            "compared": "digests" if comparison.by_digest else "files",
            "differences": comparison.differences,
        }
    return result


def run_build(
    stack: Stack,
    options: BuildOptions,
    out: Path,
    catalog: Catalog,
    as_json: bool,
    archs: Sequence[Arch] = (),
    warming: Warming | None = None,
) -> Mapping[str, object]:
    """Prints for a person unless `as_json`; returns the JSON object. `archs` narrows the run lines."""
    from envbuild.image.run import build_and_push

    result: dict[str, object] = {}

    def present(outcome: BuildOutcome) -> None:
        image = outcome.built.image
        in_folder = image.startswith("oci:")
        lines = docker_run_lines(
            stack.record, image_tag(stack.record) if in_folder else image, archs, catalog
        )
        result.update(_as_object(outcome, lines))
        if not as_json:
            _print_image(outcome)
            if in_folder:
                copy = shlex.join(["skopeo", "copy", image, f"docker-daemon:{image_tag(stack.record)}"])
                typer.echo(f"Load it into Docker:\n  {copy}")
            print_run_lines(lines)
        if outcome.comparison and outcome.comparison.reproducible:
            typer.echo(outcome.comparison.verdict, err=as_json)

    with known_on_failure(result):
        progress = output.TerminalProgress()
        if warming is None:
            outcome = build_and_push(stack, options, out, progress, present)
        else:
            from envbuild.warm.build import build_warm

            starting = replace(warming.starting, gpus=warming.starting.gpus or tuple(map(str, archs)))
            outcome = build_warm(stack, options, starting, out, warming.catalog, progress, present)
    result["digest"] = outcome.built.digest
    if outcome.reference:
        result["reference"] = outcome.reference
        typer.echo(f"Pushed the unverified candidate {outcome.reference}", err=as_json)
    return result


def command(
    stack: common.StackName = None,
    builder: flags.Builder = None,
    base_image: flags.BaseImage = None,
    update_base: flags.UpdateBase = False,
    build_network: flags.BuildNetwork = None,
    no_cache: flags.NoCache = False,
    wheels: flags.Wheels = None,
    no_disk_check: flags.NoDiskCheck = False,
    index_url: common.IndexUrl = None,
    find_links: common.FindLinks = None,
    push: flags.Push = None,
    oci: flags.Oci = None,
    check_reproducible: flags.CheckReproducible = False,
    warm: Annotated[
        bool, typer.Option("--warm", help="Add what the engine compiles at its first start as a last layer.")
    ] = False,
    gpu: common.Gpus = None,
    driver: common.Driver = None,
    model: verifying.ModelName = None,
    gpu_count: verifying.GpuCount = None,
    serve_arg: verifying.ServeArgs = None,
    timeout: verifying.Timeout = None,
    out: common.Out = Path("."),
    matrices: common.Matrices = None,
    as_json: common.Json = False,
) -> int:
    """Build a stack's image, and print the line that runs it. Needs no GPU.

    Example: envbuild build vllm-0.35.0-cu130-py312-x86_64
    """
    options = flags.build_options(
        builder=builder,
        base_image=base_image,
        update_base=update_base,
        build_network=build_network,
        no_cache=no_cache,
        wheels=wheels,
        no_disk_check=no_disk_check,
        index_url=index_url,
        find_links=find_links,
        push=push,
        oci=oci,
        check_reproducible=check_reproducible,
    )
    if not warm and any((gpu, driver, model, gpu_count, serve_arg, timeout)):
        raise InputError("usage", "An image serves every GPU and model. Those options say how to --warm it.")
    warming = None
    if warm:
        starting = parse_options(
            gpus=gpu,
            require="rehearsed",
            model=model,
            serve_args=serve_arg,
            timeout=timeout,
            driver=driver,
            gpu_count=gpu_count,
        )
        warming = Warming(starting, load_catalog(matrices or ()))
    return for_each_stack(
        stack,
        out,
        matrices,
        as_json,
        KEYS,
        lambda found, archs: run_build(
            found, options, out, load_catalog(matrices or ()), as_json, archs, warming
        ),
    )
