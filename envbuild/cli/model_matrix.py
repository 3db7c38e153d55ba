"""`matrix --model` as text: a line for each card and run of drivers that get the same answer."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from envbuild.api import ModelCell

_HEADS = ("Card", "Driver", "Stack", "Cards", "Context", "Trial")
_GAPS = {
    "driver-too-old": "driver too old",
    "driver-too-new": "dropped",
    "does-not-fit": "too large",
    "not-derived": "ask make",
}


def lines(cells: Sequence[ModelCell], details: bool) -> Iterator[str]:
    """With `details`, each gap's reason follows."""
    runs = [list(run) for _, run in groupby(cells, lambda cell: (_card(cell), _answer(cell)))]
    rows = [_HEADS, *((_card(run[0]), _drivers(run), *_answer(run[0])) for run in runs)]
    # A gap's word may run on, since nothing follows it.
    widths = [max(len(row[i]) for row in rows if i < 2 or row[-1]) for i in range(len(_HEADS))]
    for before, row in zip([("",), *rows], rows, strict=False):
        shown = ("" if row[0] == before[0] else row[0], *row[1:])
        yield "  ".join(map(str.ljust, shown, widths)).rstrip()
    yield ""
    if started := sorted({c.trial.model for c in cells if c.trial and c.trial.source == "shipped"}):
        yield f"The shipped trials ran {' and '.join(started)}, which is of the same kind."
    yield "Cards and context are estimates, except after your own trial. `envbuild make --try` runs one."
    if not details:
        yield "With --gpu, the reason for each gap follows."
        return
    for run in (run for run in runs if not run[0].stack):
        yield f"\n{_card(run[0])}, driver {_drivers(run)}: {run[-1].reason}"


def _card(cell: ModelCell) -> str:
    return f"{cell.card} ({cell.memory_mib / 1024:.0f} GiB)" if cell.memory_mib else cell.card


def _drivers(run: Sequence[ModelCell]) -> str:
    return " to ".join(dict.fromkeys(filter(None, (run[0].driver, run[-1].driver)))) or "any"


def _answer(cell: ModelCell) -> tuple[str, str, str, str]:
    if not cell.stack:
        return f"({_GAPS.get(cell.code or '', cell.code)})", "", "", ""
    trial = cell.trial
    result = f"{trial.result}{', your own' * (trial.source == 'run')}" if trial else "not tried"
    cards = str(cell.gpus_used) if cell.gpus_needed else "?"
    return (
        f"{cell.engine} {cell.version}",
        cards,
        f"{cell.max_context:,}" if cell.max_context else "?",
        result,
    )
