"""How each engine is tried, and what is offered when it stops: the schema of matrices/trials.toml."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Name, Ranged, Switch, Variable
from envbuild.catalog.options import Role
from envbuild.formats import Model
from envbuild.hardware.gpu import check_patterns
from envbuild.service.launch import Launch

Figure = Literal["weights", "cache", "tokens", "context"]


class Shortcut(Switch, frozen=True, kw_only=True):
    """A switch that makes the start quick. It is left out if a flag of the line fits `unless`."""

    unless: str | None = None
    beside: str | None = None
    """It is only for a line with a flag that fits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_patterns(filter(None, [self.unless, self.beside]))

    def gives_way_to(self, flags: Sequence[str]) -> bool:
        if self.beside and not any(re.match(self.beside, flag) for flag in flags):
            return True
        return any(re.match(self.unless, flag) for flag in flags) if self.unless else False


class Offer(Ranged, frozen=True, kw_only=True):
    """Another start to try when the engine's sentence fits `error`.

    `options` may hold the pattern's named groups, as `{name}`. `without` are flags of ours to leave out.
    """

    error: str
    options: dict[Role, str] = {}
    serve_args: tuple[str, ...] = ()
    env: dict[Variable, str] = {}
    without: tuple[str, ...] = ()
    more_gpus: bool = False
    """The next number of cards that the model splits over, unless the user said how many there are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_patterns((self.error,))


class Doubt(Model, frozen=True):
    """A sentence that a real GPU need not give, with the `reason`."""

    error: str
    reason: str

    def __post_init__(self) -> None:
        check_patterns((self.error,))


class Route(Model, frozen=True):
    """A request that has the field `given`, and whose reply has the field `result`."""

    path: str
    given: str
    result: str
    fields: dict[str, bool] = {}


class EngineTrial(Model, frozen=True):
    """In `figures`, a pattern's groups find a figure for one GPU in the log."""

    figures: dict[Figure, str] = {}
    tokens_bound_context: bool = False
    """It starts with a context that its cache cannot hold, and refuses such a request."""
    unquantized: str | None = None
    """In the log of a start with plain weights. Dummies load even if the quantisation was overlooked."""
    encode: Route | None = None
    decode: Route | None = None
    switch: tuple[Shortcut, ...] = ()
    offer: tuple[Offer, ...] = ()

    def __post_init__(self) -> None:
        check_patterns(filter(None, [*self.figures.values(), self.unquantized]))

    def shortcuts(self, launch: Launch) -> list[Shortcut]:
        held = (switch for switch in self.switch if switch.holds(launch.record.version, launch.arch))
        return [switch for switch in held if not switch.gives_way_to(launch.flags)]


class _TrialFile(Model, frozen=True):
    format: int
    doubt: tuple[Doubt, ...] = ()
    engines: dict[Name, EngineTrial] = {}


class TrialData(Model, frozen=True):
    engine: EngineTrial
    doubts: tuple[Doubt, ...]


def load_trial_data(engine: str, catalog: Catalog) -> TrialData:
    """An overlay's engine replaces the shipped one, and its doubts are added."""
    files = catalog.read_all("trials.toml", _TrialFile)
    engines = {name: entry for file in files for name, entry in file.engines.items()}
    return TrialData(
        engines.get(engine, EngineTrial()), tuple(doubt for file in files for doubt in file.doubt)
    )
