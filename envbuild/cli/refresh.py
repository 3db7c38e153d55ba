"""envbuild refresh"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from envbuild.catalog.catalog import load_catalog
from envbuild.cli import options, output
from envbuild.matrix.run import RefreshOptions, refresh_and_check

KEYS = ("stacks", "problems")


def command(
    check: Annotated[
        bool, typer.Option("--check", help="Fail if generated files disagree with the data. Offline.")
    ] = False,
    render: Annotated[
        bool, typer.Option("--render", help="Write the stacks' files again from their pins. Offline.")
    ] = False,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Let existing pins move.")] = False,
    keep_releases: Annotated[
        bool, typer.Option("--keep-releases", help="Apply changed data, but take in no newer engine release.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite generated files that were edited.")
    ] = False,
    engine: Annotated[
        list[str] | None, typer.Option("--engine", metavar="NAME", help="Only this engine. May be repeated.")
    ] = None,
    index_url: options.IndexUrl = None,
    find_links: options.FindLinks = None,
    matrices: options.Matrices = None,
    out: options.Out = Path(),
    as_json: options.Json = False,
) -> int:
    """Derive the matrix from the index, into matrices/, lockfiles/ and dockerfiles/.

    Example: envbuild refresh --engine vllm
    """
    asked = RefreshOptions(
        tuple(engine or ()), check, render, upgrade, index_url, tuple(find_links or ()), force, keep_releases
    )
    stacks = refresh_and_check(asked, out, load_catalog(matrices or ()), output.TerminalProgress()).stacks
    if as_json:
        output.print_json({"stacks": stacks, "problems": []})
    else:
        typer.echo(f"{len(stacks)} stacks agree with the data and the templates.")
    return 0
