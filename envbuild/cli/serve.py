"""`envbuild serve`: from a model to a running server."""

from typing import Annotated

import typer
from typer import Argument

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Serve
from envbuild.cli import output
from envbuild.cli.printer import Printer
from envbuild.errors import EnvbuildError

KEYS = (
    "stack",
    "stack_id",
    "url",
    "model",
    "curl",
    "image",
    "folder",
    "startup_seconds",
    "findings",
    "not_judged",
)


def command(
    printer: Printer,
    model: Annotated[str, Argument(metavar="MODEL", help="A hub model (ID[@REVISION]) or a folder.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[-- ENGINE ARGS]", help="More flags for the engine.")
    ] = None,
    **options: Unpack[Serve],
) -> int:
    """Serve a model on this machine: choose its stack, build or install that, and start it. Ctrl-C stops it.

    Example: envbuild serve HuggingFaceTB/SmolLM2-135M-Instruct
    """
    printer.present = _print_choice
    with api.serve(model, arguments=arguments or (), **options) as serving:
        try:
            _announce(serving, printer.as_json)
            serving.wait()
        except KeyboardInterrupt:
            printer.say("Stopping the server")
            raise
        except EnvbuildError as error:
            # The one JSON object has been printed.
            output.print_error(error)
            return error.exit_code
    return 0


def _print_choice(outcome: object, printer: Printer) -> None:
    if isinstance(outcome, api.Outcome) and not printer.as_json:
        typer.echo(f"{output.styled(outcome.stack.record.name, 'green', bold=True)} for {outcome.target}")
        output.print_findings(output.to_act_on(outcome.findings))
        for sentence in outcome.not_judged:
            output.line(f"{output.styled('not judged', 'cyan')} {sentence}", 4)


def _announce(serving: "api.Serving", as_json: bool) -> None:
    if not as_json:
        typer.echo(f"{output.styled('Serving', 'green', bold=True)} at {serving.url}. Ctrl-C stops it. Try:")
        typer.echo(f"  {serving.curl}")
        return
    outcome = serving.outcome
    output.print_json(
        {
            "stack": outcome.stack.record.name,
            "stack_id": outcome.stack.record.stack_id,
            "url": serving.url,
            "model": serving.model,
            "curl": serving.curl,
            "image": serving.image,
            "folder": str(serving.folder) if serving.folder else None,
            "startup_seconds": round(serving.startup_seconds, 1),
            "findings": outcome.findings,
            "not_judged": outcome.not_judged,
        }
    )
