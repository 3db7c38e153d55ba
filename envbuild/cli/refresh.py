"""envbuild refresh"""

import typer

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Refresh
from envbuild.cli.printer import Printer

KEYS = ("stacks", "problems")


def command(printer: Printer, **options: Unpack[Refresh]) -> None:
    """Derive the matrix from the index, into matrices/, lockfiles/ and dockerfiles/.

    Example: envbuild refresh --engine vllm
    """
    stacks = api.refresh(**options).stacks
    printer.found |= {"stacks": stacks, "problems": []}
    if not printer.as_json:
        typer.echo(f"{len(stacks)} stacks agree with the data and the templates.")
