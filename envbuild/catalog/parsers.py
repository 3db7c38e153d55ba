"""How models write tool calls and reasoning: the schema of matrices/parsers.toml."""

from __future__ import annotations

import re

from envbuild.catalog.conditions import check_ranges
from envbuild.catalog.engine import Name
from envbuild.formats import Model
from envbuild.hardware.gpu import check_patterns


class Dialect(Model, frozen=True, kw_only=True):
    """One way of writing them, with each engine's parsers for it.

    An engine with an empty list needs none. With no `parsers` at all, the choice is open.
    """

    template: tuple[str, ...] = ()
    """Patterns that the chat template must all have. With none, `types` decide whatever it has."""
    types: tuple[str, ...] = ()
    """The model types that settle it where no template is seen."""
    tokens: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """What the model must have, for an engine that checks its tokenizer."""
    versions: dict[Name, str] = {}
    """By engine, the releases in which the parser works unaided."""
    unprovable_in: tuple[Name, ...] = ()
    """Engines under which the model writes a reply in another form than the template does."""
    parsers: dict[Name, tuple[str, ...]] = {}
    """By engine. The first name that the release registers is taken."""

    def __post_init__(self) -> None:
        check_patterns(self.template)
        check_ranges("versions", *self.versions.values())
        if not (self.template or self.types):
            raise ValueError("an entry needs `template` or `types`")

    def fits(self, model_type: str | None, template: str | None) -> bool:
        if template is None or not self.template:
            return model_type in self.types
        return all(re.search(pattern, template) for pattern in self.template)


class Reader(Model, frozen=True, kw_only=True):
    """Python that defines `tool_parser` and `reasoning_parser`, by which a trial calls an engine's own."""

    engine: Name
    versions: str = ""
    code: str

    def __post_init__(self) -> None:
        check_ranges("versions", self.versions)


class ParserFile(Model, frozen=True):
    """The first entry that fits a model counts, and an overlay's entries come first."""

    format: int
    checks_tokenizer: tuple[Name, ...] = ()
    """Engines that stop if the tokenizer lacks what a parser looks for."""
    ignores_template: dict[Name, tuple[str, ...]] = {}
    """By engine, the model types whose prompts it writes with an encoder of its own."""
    tool_calls: tuple[Dialect, ...] = ()
    reasoning: tuple[Dialect, ...] = ()
    reader: tuple[Reader, ...] = ()
