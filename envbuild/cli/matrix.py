"""`envbuild matrix`: the compatibility matrix for a person, a program or a CI engine."""

import json
import sys
from typing import Annotated, Literal

import typer
from typer import Option

from envbuild import api
from envbuild.api import groups
from envbuild.api.keywords import Unpack, only
from envbuild.api.options import CiJobs, MatrixAny, MatrixOfModel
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
    **options: Unpack[MatrixAny],
) -> None:
    """Show each GPU's and driver's stack with its level, or the reason that there is none.

    Example: envbuild matrix --gpu "RTX 5090" --engine vllm
    """
    from envbuild.api.cells import grid
    from envbuild.matrix import table

    if printer.as_json and form in ("markdown", "html"):
        raise InputError("usage", f"Give --json or --format {form}, not both.")
    if options["model"] is not None and form not in ("table", "json"):
        raise InputError("usage", f"--model gives a table or JSON, and not --format {form}.")
    if form == "github":
        print(json.dumps(api.ci_jobs(form, gpus, **only(CiJobs, options))))
    elif form == "bake":
        output.print_json(api.ci_jobs(form, gpus, **only(CiJobs, options)))
    elif printer.as_json or form == "json":
        found = api.matrix(gpus, **only(MatrixOfModel, options))
        output.print_json({"cells": found.cells, "derived": found.derived})
    elif options["model"] is not None:
        from envbuild.cli import model_matrix

        cells = api.matrix(gpus, **only(MatrixOfModel, options)).cells
        for line in model_matrix.lines([c for c in cells if isinstance(c, api.ModelCell)], bool(gpus)):
            output.line(line, 2)
    elif form == "html":
        from envbuild.matrix.page import page

        sys.stdout.buffer.write(page(*grid(gpus, options)).encode())
    elif form == "markdown":
        sys.stdout.buffer.write(table.markdown(*grid(gpus, options)).encode())
    else:
        typer.echo(table.terminal(*grid(gpus, options), bool(gpus), _paint), nl=False)


def _paint(text: str, role: str) -> str:
    return output.styled(text, _COLOURS.get(role), bold=role == "heading")
