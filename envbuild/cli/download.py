"""`envbuild download`: a stack's wheels in a folder, for a build with no network."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Download
from envbuild.cli import output
from envbuild.cli.options import StackName
from envbuild.cli.printer import Printer

KEYS = ("stack", "folder", "wheels", "size")


def command(
    printer: Printer,
    to: Annotated[Path, Option("--to", metavar="DIR", help="The folder to fill. Stacks may share one.")],
    stack: StackName = None,
    **options: Unpack[Download],
) -> int:
    """Download and check every wheel that a stack's build needs. A second run fetches only what is missing.

    Example: envbuild download vllm-0.35.0-cu130-py312-x86_64 --to wheels
    """
    printer.present = present
    if stack is None:
        return printer.end_fleet(api.download_fleet(to=to, **options))
    api.download(stack, to=to, **options)
    return 0


def present(done: "api.Downloaded", printer: Printer) -> None:
    names, size = [path.name for path in done.wheels], sum(path.stat().st_size for path in done.wheels)
    printer.found |= {"stack": done.stack, "folder": str(done.folder), "wheels": names, "size": size}
    if not printer.as_json:
        typer.echo(f"{done.folder} has the {len(names)} wheels of {done.stack} ({output.size(size)}).")
        typer.echo(f"Next: {shlex.join(['envbuild', 'build', done.stack, '--wheels', str(done.folder)])}")
