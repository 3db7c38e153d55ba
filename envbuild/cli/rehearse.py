"""`envbuild rehearse`: the evidence that ships with the matrix."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from envbuild import api
from envbuild.api.keywords import Unpack, changed, only
from envbuild.api.options import OfTrials, Rehearse, RehearseAny, RehearseTrials
from envbuild.cli.printer import Printer

if TYPE_CHECKING:
    from envbuild.matrix.tried import Tried
    from envbuild.rehearse.trials import Standing

KEYS = ("evidence", "pending")


def command(
    printer: Printer,
    stacks: Annotated[
        list[str] | None, Argument(metavar="[STACK]...", help="Only these stacks of the matrix.")
    ] = None,
    **options: Unpack[RehearseAny],
) -> None:
    """Start each stack of the matrix on each of its GPUs, simulated, and write matrices/evidence/.

    It skips what has evidence, so it can be stopped and run again. An aarch64 stack is built, and its
    files are checked against its lock. Without --builder, only the direct builder is used.
    With --trials, it starts each kind of model instead, and writes matrices/tried/.

    Example: envbuild rehearse --engine lmdeploy --gpu H100
    """
    if options["of_models"] or changed(OfTrials, options):
        _print_trials(api.rehearse_trials(stacks or (), **only(RehearseTrials, options)), printer)
        return
    done = api.rehearse(stacks or (), **only(Rehearse, options))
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


def _print_trials(done: "api.RehearsedTrials", printer: Printer) -> None:
    printer.found |= {"evidence": (), "trials": done.stacks, "pending": done.pending, "unread": done.unread}
    if printer.as_json:
        return
    for unread in done.unread:
        typer.echo(f"No config of {unread.model}: {unread.reason}")
    for each in done.stacks:
        for line in _stops(each):
            typer.echo(f"{each.stack}: {line}")
    for each in done.stacks:
        pending = Counter(left.gpu for left in done.pending if left.stack == each.stack)
        where = f" ({', '.join(f'{gpu}: {count}' for gpu, count in pending.items())})" if pending else ""
        typer.echo(f"{each.stack}: {_tally(each.ends)}, {pending.total()} pending{where}.")
    ends = [trial for each in done.stacks for trial in each.ends]
    share = (
        f" {sum(t.result != 'inconclusive' for t in ends) / len(ends):.0%} are conclusive." if ends else ""
    )
    typer.echo(f"In all: {_tally(ends)}, {len(done.pending)} pending.{share}")


def _tally(trials: Sequence["Tried"]) -> str:
    counts = Counter(trial.result for trial in trials)
    return ", ".join(f"{counts[result]} {result}" for result in ("started", "failed", "inconclusive"))


def _stops(standing: "Standing") -> Iterator[str]:
    """The set-ups that the rules accept and a trial refuted, and then those that say nothing."""
    ends = {(end.kind, end.gpu): end for end in standing.ends}
    for trial in (each for each in standing.trials if each.result == "failed" and each.step == 0):
        end = ends[trial.kind, trial.gpu]
        line = end.line or "none of our flags"
        cure = f" It starts with {line} on driver {end.driver}." if end.result == "started" else ""
        yield f"Refuted: {trial.model} on {trial.gpu}, driver {trial.driver}: {trial.detail}{cure}"
    for end in (each for each in ends.values() if each.result == "inconclusive"):
        yield f"Inconclusive: {end.model} on {end.gpu}: {end.detail}"
