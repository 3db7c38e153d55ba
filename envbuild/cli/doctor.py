"""`envbuild doctor`."""

import sys
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Doctor
from envbuild.cli import output
from envbuild.cli.printer import Printer
from envbuild.errors import InputError

if TYPE_CHECKING:
    from envbuild.api import Diagnosis
    from envbuild.doctor.image.report import ImageReport

KEYS = (
    "gpus",
    "driver",
    "packages",
    "findings",
    "unknown",
    "inferred",
    "evidence",
    "fix",
    "make",
    "stack",
    "image",
    "serves",
    "trials",
)
_OF_A_TRIAL = ("result", "source", "model", "stack", "detail", "limits")
_PLACES = {"registry": "in the registry", "docker": "Docker's copy", "folder": "an OCI folder"}
_FILE = "A report, log or lock; - for stdin. Without it, what is installed."


def command(
    printer: Printer,
    file: Annotated[str | None, Argument(metavar="[FILE|-]", help=_FILE)] = None,
    **options: Unpack[Doctor],
) -> int:
    """Find why an engine fails, from a pasted report, an image or the installed files, and how to fix it.

    Example: (pip list; nvidia-smi; cat server.log) | envbuild doctor -
    """
    diagnosis = api.doctor(None if file is None else _read(file), **options)
    printer.found |= _as_object(diagnosis)
    if not printer.as_json:
        _print_environment(diagnosis)
        if diagnosis.image and diagnosis.image.serves:
            _print_serves(diagnosis.image)
        _print_verdict(diagnosis)
    return int(diagnosis.fix is not None)


def _read(file: str) -> bytes:
    from envbuild.doctor.pasted import LIMIT

    # One byte past the limit is enough to refuse, and ends the reading of an endless pipe.
    if file == "-":
        if sys.stdin.isatty():
            typer.echo("Paste the report, then press Ctrl-D.", err=True)
        return sys.stdin.buffer.read(LIMIT + 1)
    try:
        with open(file, "rb") as stream:
            return stream.read(LIMIT + 1)
    except IsADirectoryError:
        hint = "For an environment, use --python; for a checkpoint, --model."
        raise InputError("bad-file", f"{file} is a folder. {hint}") from None
    except OSError as error:
        raise InputError("bad-file", f"Cannot read {file}: {error.strerror}.") from error


def _as_object(diagnosis: "Diagnosis") -> Mapping[str, object]:
    environment, prescription = diagnosis.environment, diagnosis.prescription
    image = diagnosis.image
    return {
        "gpus": list(dict.fromkeys(str(gpu.arch) for gpu in environment.gpus)),
        "driver": environment.driver,
        "packages": environment.packages,
        "findings": diagnosis.findings,
        "unknown": diagnosis.unknown,
        "inferred": environment.inferred,
        # The line's number, never its text: a report's links and commands are not passed on.
        "evidence": [{"signature": match.signature.id, "line": match.number} for match in diagnosis.evidence],
        "fix": diagnosis.fix,
        "make": prescription and prescription.command,
        "stack": prescription and prescription.stack,
        "image": image and {"reference": image.reference, "digest": image.digest},
        "serves": image.serves if image else (),
        "trials": [
            {"of": tried.of, "serve_args": tried.serve_args, "env": tried.env}
            | {key: getattr(tried.trial, key) for key in _OF_A_TRIAL}
            for tried in diagnosis.trials
        ],
    }


def _print_environment(diagnosis: "Diagnosis") -> None:
    environment = diagnosis.environment
    blamed = {finding.package for finding in diagnosis.findings if finding.severity != "note"}
    shown = {"torch", *diagnosis.engines, *blamed}
    image = diagnosis.image
    rows = [
        ("image", "image", image and f"{image.reference}  ({_PLACES[image.place]})"),
        ("digest", "digest", image and image.digest),
        ("gpus", "GPU", ", ".join(str(environment.sized(gpu)) for gpu in environment.gpus)),
        ("driver", "driver", environment.driver),
        *(
            (name, name, "(version not known)")
            for name in diagnosis.engines
            if name not in environment.packages
        ),
        *((name, name, version) for name, version in environment.packages.items() if name in shown),
    ]
    width = max(len(label) for _, label, value in rows)
    for key, label, value in rows:
        if value:
            how = f"  (inferred: {environment.inferred[key]})" if key in environment.inferred else ""
            typer.echo(f"{label:<{width}}  {value}{how}")
    if diagnosis.evidence:
        lines = ", ".join(f"{match.signature.id} (line {match.number})" for match in diagnosis.evidence)
        typer.echo(f"{'log':<{width}}  {lines}")
    if environment.left_out:
        typer.echo(f"Left out: {environment.left_out} later listing(s) that describe another environment.")
    typer.echo()


def _print_serves(image: "ImageReport") -> None:
    def spans(drivers: tuple[int, ...]) -> Iterator[str]:
        for is_served, group in groupby(image.branches, drivers.__contains__):
            first, *others = group
            if is_served and (others or [first])[-1] == image.branches[-1]:
                yield f"{first} and newer"
            elif is_served:
                yield f"{first} to {others[-1]}" if others else str(first)

    rows = [("GPU", "Cards", "Drivers")]
    for row in image.serves:
        cards = ", ".join(row.cards[:3]) + (f" and {len(row.cards) - 3} more" if len(row.cards) > 3 else "")
        rows.append((row.arch, cards or "all", ", ".join(spans(row.drivers)) or f"none [{row.why_not}]"))
    width = max(len(cards) for _, cards, _ in rows)
    for arch, cards, drivers in rows:
        typer.echo(output.styled(f"{arch:<6}  {cards:<{width}}  {drivers}", bold=arch == "GPU"))
    typer.echo()


def _print_verdict(diagnosis: "Diagnosis") -> None:
    output.print_findings(diagnosis.findings)
    if diagnosis.unknown:
        typer.echo(output.styled("\nNot known" if diagnosis.findings else "Not known", bold=True))
        for unknown in diagnosis.unknown:
            output.line(f"    {unknown}", 6)
    if diagnosis.trials:
        typer.echo(output.styled(f"\nTrials on {diagnosis.trials[0].trial.place}", bold=True))
    for tried in diagnosis.trials:
        how = "as reported" if tried.of == "report" else "as prescribed"
        if tried.trial.source == "shipped":
            how = f"in a shipped trial of {tried.trial.model}"
        output.line(f"    {tried.trial.result}, {how}: {tried.trial.stack} with {tried.setup}", 6)
    if diagnosis.findings or diagnosis.unknown or diagnosis.trials:
        typer.echo()
    if diagnosis.fix is not None:
        typer.echo(f"{output.styled('Smallest fix:', bold=True)} {diagnosis.fix}")
    elif any(finding.code == "unexplained" for finding in diagnosis.findings):
        typer.echo("No verdict: some of the text was not understood. The rest shows no failure.")
    else:
        typer.echo("No error in what could be judged." if diagnosis.unknown else "No error found.")
    if prescription := diagnosis.prescription:
        output.line(prescription.explanation)
        if prescription.command:
            typer.echo(f"    {output.styled(prescription.command, bold=True)}")
