"""envbuild cache"""

from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict
from typer import Argument, Option

from envbuild import api
from envbuild.api import groups
from envbuild.cli import output
from envbuild.cli.printer import Printer
from envbuild.errors import InputError

KEYS = ("path", "facts", "pages", "size", "cleared", "parts", "limit", "volumes")


def command(
    printer: Printer,
    action: Annotated[str, Argument(metavar="[show|clear]", help="What to do.")] = "show",
    volumes: Annotated[bool, Option("--volumes", help="Also clear the rehearsals' volumes.")] = False,
    out: groups.Out = Path(),
) -> None:
    """Show or clear all that envbuild keeps between runs. ENVBUILD_CACHE_DIR moves it.

    Example: envbuild cache clear
    """
    if action not in ("show", "clear"):
        raise InputError("usage", f"Unknown action {action!r}. Choose show or clear.")
    cleared = action == "clear"
    held = api.cache(clear=cleared, volumes=volumes)
    printer.found |= {**asdict(held), "path": str(held.path), "cleared": cleared}
    if printer.as_json:
        return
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
