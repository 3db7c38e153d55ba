"""`envbuild rehearse`: the evidence that ships with the matrix."""

from collections import Counter
from typing import Annotated

import typer
from typer import Argument

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Rehearse
from envbuild.cli.printer import Printer

KEYS = ("evidence", "pending")


def command(
    printer: Printer,
    stacks: Annotated[
        list[str] | None, Argument(metavar="[STACK]...", help="Only these stacks of the matrix.")
    ] = None,
    **options: Unpack[Rehearse],
) -> None:
    """Start each stack of the matrix on each of its GPUs, simulated, and write matrices/evidence/.

    It skips what has evidence, so it can be stopped and run again. An aarch64 stack is built, and its
    files are checked against its lock. Without --builder, only the direct builder is used.

    Example: envbuild rehearse --engine lmdeploy --gpu H100
    """
    done = api.rehearse(stacks or (), **options)
    printer.found |= {"evidence": done.evidence, "pending": done.pending}
    if printer.as_json:
        return
    for evidence in done.evidence:
        if evidence.result in ("failed", "inconclusive"):
            typer.echo(f"{evidence.stack}: {evidence.describe()}")
    for shard in done.pending:
        typer.echo(f"Pending: {shard.stack}  {' '.join(shard.gpus) or 'its files'}")
    counts = [f"{count} {result}" for result, count in Counter(e.result for e in done.evidence).items()]
    pending = sum(len(shard.gpus) or 1 for shard in done.pending)
    typer.echo(f"{', '.join([*counts, f'{pending} pending'])}.")
