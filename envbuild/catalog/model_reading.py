"""Where a package's source lists what it knows of models: the `[[read]]` entries of its model data."""

from __future__ import annotations

from typing import Literal

from envbuild.formats import Model
from envbuild.hardware.gpu import check_patterns

Fact = Literal[
    "architectures",
    "preferred_architectures",
    "plugins",
    "model_types",
    "quantizations",
    "floors",
    "deprecated_quantizations",
    "no_float16",
    "config_keys",
    "layer_algorithms",
    "flags",
    "variables",
    "modules",
    "aliases",
    "exports",
    "requires",
    "tool_parsers",
    "reasoning_parsers",
]
Take = Literal[
    "keys", "values", "pairs", "compared", "passed", "returned", "defined", "matched", "paths", "requirements"
]


class Reading(Model, frozen=True, kw_only=True):
    """One place in a wheel. `files` and `name` are regular expressions for the whole path and name.

    | `take` | Gives |
    |---|---|
    | keys | the keys, items or text that variables called `name` are given |
    | values | the values of such tables |
    | pairs | their keys, each with its value |
    | compared | the strings that such a variable is compared with |
    | passed | the strings that a function called `name` is given |
    | returned | each class whose method `name` returns a constant, with that |
    | defined | the top-level names that match, after the group of `files` and a colon if it has one |
    | matched | the group of `name`, wherever it fits the file's text |
    | paths | the group of `files`, with dots for slashes |
    | requirements | the version range that the metadata gives for packages called `name` |
    """

    fact: Fact
    files: str
    take: Take
    name: str = r"\w+"

    def __post_init__(self) -> None:
        check_patterns([self.files], one_group=self.take == "paths")
        check_patterns([self.name], one_group=self.take == "matched")
