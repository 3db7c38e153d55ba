"""envbuild cache"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envbuild.cli import options, output
from envbuild.errors import InputError

KEYS = ("path", "facts", "pages", "size", "cleared", "parts", "limit", "volumes")


def command(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", help="What to do.")] = "show",
    volumes: Annotated[bool, typer.Option("--volumes", help="Also clear the rehearsals' volumes.")] = False,
    out: options.Out = Path(),
    as_json: options.Json = False,
) -> int:
    """Show or clear all that envbuild keeps between runs. ENVBUILD_CACHE_DIR moves it.

    Example: envbuild cache clear
    """
    from envbuild.image.storage import stored

    if action not in ("show", "clear"):
        raise InputError("usage", f"Unknown action {action!r}. Choose show or clear.")
    cleared = action == "clear"
    held = stored(cleared, volumes)
    if as_json:
        output.print_json({**asdict(held), "path": str(held.path), "cleared": cleared})
        return 0
    total = output.size(held.size)
    if cleared:
        typer.echo(f"Removed {total} from {held.path}")
    else:
        typer.echo(f"{held.path}: {total}, with a limit of {output.size(held.limit)}")
    counts = {"facts": f" (Facts of {held.facts} wheels)", "pages": f" ({held.pages} index pages)"}
    for part, size in held.parts.items():
        if size:
            typer.echo(f"  {part:<13}{output.size(size):>8}{counts.get(part, '')}")
    if held.volumes:
        fate = "were removed" if cleared and volumes else "go with `envbuild cache clear --volumes`"
        size = sum(held.volumes.values())
        typer.echo(f"{len(held.volumes)} Docker volumes of rehearsals ({output.size(size)}) {fate}.")
    return 0
