"""The models whose trials ship, and how they are tried: the schema of matrices/kinds.toml."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Name, Switch
from envbuild.formats import Model
from envbuild.hardware.gpu import Positive

HubId = Annotated[str, Meta(pattern=r"\A\w[\w.-]*/\w[\w.-]*\Z")]


class Listed(Model, frozen=True):
    """With `made_from`, the config is that model's, with the `changes` of those names."""

    id: HubId
    made_from: HubId | None = None
    changes: tuple[str, ...] = ()
    own_tokenizer: bool = False
    """No stand-in does for its tokenizer and its processor."""
    uncut: bool = False
    """It does not start without all its layers."""

    def __post_init__(self) -> None:
        if bool(self.made_from) != bool(self.changes):
            raise ValueError("`made_from` and `changes` go together")


class Change(Model, frozen=True):
    """`keys` are set in a config. With `around`, they are a new config, with the old one under that key."""

    keys: dict[str, Any]
    around: str | None = None


class Saving(Switch, frozen=True, kw_only=True):
    """A switch that saves time. One for a `cut-model` is left out of the start that confirms a stop."""

    imports: tuple[str, ...] = ()
    """The server is a fork of a process that has imported these."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.when not in (None, "cut-model") or (self.imports and not self.when):
            raise ValueError('`when` can only be "cut-model" here, and `imports` needs it')


class Coverage(Model, frozen=True):
    """`cards` has the largest usual card of each architecture, the most used architecture first."""

    cards: tuple[str, ...]
    kinds: Positive | None = None
    """The most to try on one architecture."""
    switch: tuple[Saving, ...] = ()


class ModelList(Model, frozen=True):
    format: int
    context: Positive
    models: tuple[Listed, ...]
    engines: dict[Name, Coverage]
    changes: dict[str, Change] = {}

    def __post_init__(self) -> None:
        if unknown := [name for each in self.models for name in each.changes if name not in self.changes]:
            raise ValueError(f"`changes` has no table {unknown[0]!r}")


def load_model_list(catalog: Catalog) -> ModelList:
    """The last folder's."""
    return catalog.read_all("kinds.toml", ModelList)[-1]
