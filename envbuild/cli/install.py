"""`envbuild install`: a stack in a virtual environment."""

import shlex

import typer

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Install
from envbuild.cli import output
from envbuild.cli.options import StackName
from envbuild.cli.printer import Printer

KEYS = ("stack", "stack_id", "folder", "changed", "activate", "variables", "serve", "notes")


def command(printer: Printer, stack: StackName = None, **options: Unpack[Install]) -> int:
    """Install a stack in a virtual environment of its own, and print the line that serves. No container.

    Example: envbuild install vllm-0.35.0-cu130-py312-x86_64 --to /opt/vllm
    """
    printer.present = present
    if stack is None:
        return printer.end_fleet(api.install_fleet(**options))
    api.install(stack, **options)
    return 0


def present(done: "api.Installation", printer: Printer) -> None:
    installed, name = done.installed, done.installed.record.name
    printer.found |= {
        "stack": name,
        "stack_id": installed.record.stack_id,
        "folder": str(installed.folder),
        "changed": done.changed,
        "activate": str(installed.activate),
        "variables": installed.variables,
        "serve": output.run_lines_object(done.serve),
        "notes": done.notes,
    }
    if printer.as_json:
        return
    verb = "Installed" if done.changed else "Already installed:"
    typer.echo(f"{output.styled(verb, 'green')} {name} in {installed.folder}")
    for note in done.notes:
        typer.echo(f"{output.styled('note', 'yellow')} {note}")
    typer.echo(f"Check it:\n  {shlex.join(['envbuild', 'verify', '--venv', str(installed.folder)])}")
    output.print_run_lines(done.serve)
