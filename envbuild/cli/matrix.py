"""`envbuild matrix`: the compatibility matrix for a person, a program or a CI engine."""

import json
import sys
from typing import Annotated, Literal

import typer
from typer import Option

from envbuild import api
from envbuild.api import groups
from envbuild.api.keywords import Unpack, only
from envbuild.api.options import CiJobs, Matrix
from envbuild.cli import output
from envbuild.cli.printer import Printer
from envbuild.errors import InputError

KEYS = ("cells",)

_COLOURS = {"loaded": "cyan", "rehearsed": "blue", "served": "green", "gap": "bright_black"}


def command(
    printer: Printer,
    gpus: groups.Gpus = (),
    form: Annotated[
        Literal["table", "json", "markdown", "html", "github", "bake"],
        Option("--format", help="github and bake list the builds of envbuild.toml, if there is one."),
    ] = "table",
    **options: Unpack[CiJobs],
) -> None:
    """Show each GPU's and driver's stack with its level, or the reason that there is none.

    Example: envbuild matrix --gpu "RTX 5090" --engine vllm
    """
    from envbuild.api.cells import grid
    from envbuild.matrix import table

    if printer.as_json and form in ("markdown", "html"):
        raise InputError("usage", f"Give --json or --format {form}, not both.")
    if form == "github":
        print(json.dumps(api.ci_jobs(form, gpus, **options)))
    elif form == "bake":
        output.print_json(api.ci_jobs(form, gpus, **options))
    elif printer.as_json or form == "json":
        found = api.matrix(gpus, **only(Matrix, options))
        output.print_json({"cells": found.cells, "derived": found.derived})
    elif form == "html":
        from envbuild.matrix.page import page

        sys.stdout.buffer.write(page(*grid(gpus, options)).encode())
    elif form == "markdown":
        sys.stdout.buffer.write(table.markdown(*grid(gpus, options)).encode())
    else:
        typer.echo(table.terminal(*grid(gpus, options), bool(gpus), _paint), nl=False)


def _paint(text: str, role: str) -> str:
    return output.styled(text, _COLOURS.get(role), bold=role == "heading")
