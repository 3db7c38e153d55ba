"""`envbuild build`: a stack's image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from envbuild.cli import build_options as flags
from envbuild.cli import options as common
from envbuild.cli import output
from envbuild.cli.each import for_each_stack
from envbuild.errors import EnvbuildError, Refusal
from envbuild.image.options import BuildOptions
from envbuild.image.run_line import docker_run_lines
from envbuild.stack.record import Stack

if TYPE_CHECKING:
    from envbuild.image.build import Built
    from envbuild.image.reproducible import Comparison

KEYS = ("stack", "image", "image_id")
_LISTED = 20


def _print_image(stack: Stack, built: Built, lines: Mapping[str, Sequence[str]]) -> None:
    typer.echo(f"{output.styled('Built', 'green')} {built.image} ({output.size(built.size)})")
    typer.echo(f"  image id  {built.image_id}")
    typer.echo(f"  builder   {built.builder}")
    stand_in = f", standing in for {stack.record.base_image}" if built.stand_in_base else ""
    typer.echo(f"  base      {built.base_image}{stand_in}")
    if built.unpinned:
        more = f" and {len(built.unpinned) - 5} more" if len(built.unpinned) > 5 else ""
        typer.echo(f"  unpinned  {', '.join(built.unpinned[:5])}{more}")
    for line, archs in lines.items():
        typer.echo(f"Serve on {', '.join(archs)}:\n  {line}")


def _verdict(comparison: Comparison) -> str:
    if not comparison.reproducible:
        ids = f"{comparison.first_image_id} and {comparison.built.image_id}"
        count = len(comparison.differences)
        what = f"{count} files differ:" if count else "The files are equal, so times or metadata differ."
        paths = [*comparison.differences[:_LISTED], *(["... (--json lists all)"] if count > _LISTED else [])]
        return "\n  ".join([f"Two clean builds gave {ids}. {what}", *paths])
    if comparison.by_digest:
        return "Reproducible: two clean builds gave the same digest."
    return (
        f"Two clean builds have the same files. The digests differ: {comparison.built.builder} cannot "
        "fix timestamps. buildah can, and so can BuildKit 0.13 with the containerd image store."
    )


def run_build(
    stack: Stack, options: BuildOptions, out: Path, as_json: bool, archs: Sequence[str] = ()
) -> Mapping[str, object]:
    """Build, check and push as `options` say. `archs` narrows the `docker run` lines."""
    from envbuild.image.build import build
    from envbuild.image.push import check_repository, push
    from envbuild.image.reproducible import check_reproducible

    record, progress = stack.record, output.TerminalProgress()
    result: dict[str, object] = {"stack": record.name, "stack_id": record.stack_id}
    try:
        if options.push:
            check_repository(options.push)
        comparison = check_reproducible(stack, options, out, progress) if options.check_reproducible else None
        built = comparison.built if comparison else build(stack, options, out, progress)
        lines = docker_run_lines(record, built.image, archs)
        result |= {
            "image": built.image,
            "image_id": built.image_id,
            "size": built.size,
            "builder": built.builder,
            "base_image": built.base_image,
            "stand_in_base": built.stand_in_base,
            "unpinned": built.unpinned,
            "run": {arch: line for line, served in lines.items() for arch in served},
        }
        if not as_json:
            _print_image(stack, built, lines)
        if comparison:
            result |= {
                "reproducible": comparison.reproducible,
                "compared": "digests" if comparison.by_digest else "files",
                "differences": comparison.differences,
            }
            if not comparison.reproducible:
                raise Refusal("not-reproducible", _verdict(comparison))
            typer.echo(_verdict(comparison), err=as_json)
        if options.push:
            tag = f"candidate-{record.name[:100]}-{built.image_id.removeprefix('sha256:')[:12]}"
            result["reference"] = f"{options.push}@{push(built.docker_id, options.push, tag, progress)}"
            typer.echo(f"Pushed the unverified candidate {result['reference']}", err=as_json)
    except EnvbuildError as error:
        error.partial = {**result, **error.partial}
        raise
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
    check_reproducible: flags.CheckReproducible = False,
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
        check_reproducible=check_reproducible,
    )
    return for_each_stack(
        stack,
        out,
        matrices,
        as_json,
        KEYS,
        lambda found, archs: run_build(found, options, out, as_json, archs),
    )
