"""How each engine spells its options: the schema of matrices/options.toml."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from envbuild.catalog.conditions import check_ranges
from envbuild.catalog.engine import Engine, Name
from envbuild.catalog.migration import options_of_format_1
from envbuild.catalog.overlay import data_files
from envbuild.formats import Model, convert, load

Role = Literal[
    "host",
    "port",
    "served_name",
    "revision",
    "trust",
    "tool_parser",
    "tool_switch",
    "reasoning_parser",
    "reasoning_switch",
    "other_template",
    "split",
    "pipeline",
    "data",
    "experts",
    "expert_groups",
    "data_attention",
    "attention_copies",
    "nodes",
    "node_rank",
    "leader_host",
    "leader_address",
    "worker",
    "context",
    "memory_share",
    "batch",
    "eager",
    "deprecated_quantization",
    "adapters",
    "adapter_rank",
    "adapter_slots",
    "draft",
    "draft_revision",
]
"""What a flag is for. A release with no row for a role gets no such flag.

| Role | Takes |
|---|---|
| split, pipeline, data, nodes | that size |
| experts, expert_groups | nothing; the number of groups with experts of their own |
| data_attention, attention_copies | nothing, which makes `data` copy only the attention; that number |
| node_rank, worker | a machine's rank; nothing, on all machines but the first |
| leader_host, leader_address | the first machine's name, alone or with a port |

`other_template` marks each flag that may replace the model's chat template. `pytest --large tests/service`
gives each shipped release's own parser every flag of its table.
"""

PARSER_SWITCHES: dict[Role, Role] = {"tool_parser": "tool_switch", "reasoning_parser": "reasoning_switch"}
"""Each parser's role, with that of the switch that some releases need beside it."""
NO_PARSER = "none"
"""As a parser's name in the user's own flags, it leaves the flag out. Engines have no word for that."""


class Option(Model, frozen=True):
    """`flag` is what envbuild writes. Users may also write one of the `aliases`."""

    role: Role
    flag: str
    aliases: tuple[str, ...] = ()
    versions: str = ""
    model_args: tuple[str, ...] = ()
    """How the model must be named beside this option, if not as usual."""

    def __post_init__(self) -> None:
        check_ranges("versions", self.versions)


class _OptionFile(Model, frozen=True):
    format: int
    engines: dict[Name, tuple[Option, ...]] = {}


class Options(Model, frozen=True):
    """The options of one engine's release. Of two rows with one role, the first is written."""

    rows: tuple[Option, ...] = ()

    def flag(self, role: Role) -> str | None:
        return next((row.flag for row in self.rows if row.role == role), None)

    def spellings(self, role: Role) -> list[str]:
        return [flag for row in self.rows if row.role == role for flag in (row.flag, *row.aliases)]

    def is_in(self, role: Role, words: Sequence[str]) -> bool:
        return any(word.partition("=")[0].replace("_", "-") in self.spellings(role) for word in words)

    def switch_in(self, role: Role, words: Sequence[str]) -> bool | None:
        """Whether the words turn such a switch on or, with `--no-`, off. None if they leave it alone."""
        named = [word.replace("_", "-") for word in words if self.is_in(role, [word])]
        return not named[-1].startswith("--no-") if named else None

    def without(self, roles: Collection[Role], words: Sequence[str]) -> tuple[str, ...]:
        """Each of these options goes with its values."""
        kept, is_kept = [], True
        for word in words:
            if word.startswith("-"):
                is_kept = not any(self.is_in(role, [word]) for role in roles)
            if is_kept:
                kept.append(word)
        return tuple(kept)

    def value_in(self, role: Role, words: Sequence[str]) -> str | None:
        """The last one, which is the one that parsers keep."""
        parts = [part for word in words for part in (word.split("=", 1) if word.startswith("-") else [word])]
        values = [value for flag, value in pairwise(parts) if self.is_in(role, [flag])]
        return values[-1] if values else None


def load_options(engines: Collection[Engine], folders: Sequence[Path]) -> dict[str, Options]:
    """By engine. An overlay's rows replace the earlier ones of their roles."""
    options = {engine.name: Options() for engine in engines}
    for folder in folders:
        tables = [load(path, _OptionFile).engines for path in data_files(folder, "options.toml")]
        if folder != folders[0]:
            migrated = {engine.name: options_of_format_1(folder, engine) for engine in engines}
            tables.insert(0, convert(migrated, dict[str, tuple[Option, ...]], folder))
        for name, rows in (item for table in tables for item in table.items()):
            roles = {row.role for row in rows}
            kept = (row for row in options.get(name, Options()).rows if row.role not in roles)
            options[name] = Options((*rows, *kept))
    return options
