"""`envbuild audit`: known vulnerabilities of a stack's wheels."""

from collections import defaultdict
from typing import TYPE_CHECKING

import typer
from msgspec.structs import asdict

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Audit
from envbuild.cli import output
from envbuild.cli.options import StackName
from envbuild.cli.printer import Printer

if TYPE_CHECKING:
    from envbuild.audit.run import Vulnerability

KEYS = ("stack", "vulnerabilities", "database_date")

_ANSWERS = {True: ("runs on", "green"), False: ("cannot run on", "red"), None: ("not judged on", "yellow")}


def command(printer: Printer, stack: StackName = None, **options: Unpack[Audit]) -> int:
    """List the known vulnerabilities of a stack's wheels, their fixes, and whether those run on your GPUs.

    Example: envbuild audit vllm-0.35.0-cu130-py312-x86_64 --gpu H100 --driver 580 --osv all.zip
    """
    printer.present = present
    if stack is None:
        return printer.end_fleet(api.audit_fleet(strict=True, **options))
    api.audit(stack, strict=True, **options)
    return 0


def present(result: "api.Audit", printer: Printer) -> None:
    printer.found |= asdict(result)
    if not printer.as_json:
        _print(result)


def _print(result: "api.Audit") -> None:
    for found in result.vulnerabilities:
        _print_vulnerability(found)
    for found in result.ignored:
        typer.echo(f"Ignored: {found.id} in {found.package} {found.version}")
    for name in result.unused_ignores:
        typer.echo(f"--ignore {name} matches nothing in this stack.")
    for sentence in result.not_judged:
        output.line(f"{output.styled('Not judged:', 'yellow')} {sentence}", 4)
    date = f"as of {result.database_date}" if result.database_date else "which has no date"
    typer.echo(f"Looked up {result.packages} packages in {result.database}, {date}.")
    if not result.vulnerabilities:
        other = "other " if result.ignored else ""
        typer.echo(output.styled(f"No {other}known vulnerability in the wheels of {result.stack}.", "green"))


def _print_vulnerability(found: "Vulnerability") -> None:
    remarks = ", ".join(filter(None, (found.severity, *found.aliases)))
    heading = output.styled(f"{found.package} {found.version}  {found.id}", "red")
    typer.echo(f"{heading} ({remarks})" if remarks else heading)
    if found.summary:
        output.line(f"  {found.summary}", 2)
    typer.echo(f"  Fixed in {found.fixed_in}" if found.fixed_in else "  No fixed release is known")
    alike = defaultdict(list)
    for machine in found.machines:
        name = f"{machine.gpu} ({machine.driver})" if machine.driver else machine.gpu
        alike[machine.runs, machine.reason].append(name)
    for (runs, reason), names in alike.items():
        output.line(f"    {output.styled(*_ANSWERS[runs])} {', '.join(names)}: {reason}", 6)
