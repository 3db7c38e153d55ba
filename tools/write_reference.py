"""Writes the reference of commands, keys and errors in docs/reference/ from the code."""

from __future__ import annotations

import ast
import importlib
import inspect
import textwrap
import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from envbuild import api, errors
from envbuild.audit.fixes import Verdict
from envbuild.audit.run import Vulnerability
from envbuild.cli.app import COMMANDS, build_app
from envbuild.fleet.schema import FleetFile, Pool, ServiceTable
from envbuild.image.image_list import Image, PublishedCell
from envbuild.matrix.cells import Cell
from envbuild.matrix.evidence import Evidence
from envbuild.stack.record import Inputs, Pin, Record, Support
from envbuild.stack.report import Check, Rehearsal, Report

ROOT = Path(__file__).parent.parent
NOTICE = "`python tools/write_reference.py` writes this page from the code."

INNER_OBJECTS = {
    "findings": api.Finding,
    "cells": Cell,
    "evidence": Evidence,
    "checks": Check,
    "rehearsals": Rehearsal,
    "vulnerabilities": Vulnerability,
    "machines": Verdict,
}
STORED_OBJECTS = {
    "A record": Record,
    "Its `inputs`": Inputs,
    "Its `archs`": Support,
    "Its `wheels`": Pin,
    "A report": Report,
    "The catalogue's `cells`": PublishedCell,
    "The catalogue's `images`": Image,
}
ERRORS = {
    errors.Refusal: "the answer is no",
    errors.InputError: "bad usage or input",
    errors.SurroundingsError: "the machine or the network is at fault",
}

Option = tuple[str, str]
"""How it is written, and its help."""


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in dict.fromkeys(words))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False)


def option_of(parameter: Any) -> Option:
    if parameter.param_type_name == "argument":
        return parameter.metavar, parameter.help
    choices = [str(getattr(choice, "value", choice)) for choice in getattr(parameter.type, "choices", ())]
    value = parameter.metavar or "|".join(choices)
    return f"{', '.join(parameter.opts)} {value}".strip(), parameter.help


def listing(options: Iterable[Option]) -> str:
    return "\n".join(["```text", *(f"{written:<28}  {meaning}" for written, meaning in options), "```"])


def flag_of(option: Option) -> str:
    return option[0].split()[0].rstrip(",")


def commands_page() -> Iterator[str]:
    commands = typer.main.get_command(build_app()).commands
    options = {name: list(map(option_of, commands[name].params)) for name in COMMANDS}
    uses = Counter(option for own in options.values() for option in own)
    # Of a flag's several meanings, only the commonest is shared, so that the list has each flag once.
    commonest = {flag_of(option): option for option, count in reversed(uses.most_common()) if count > 1}
    shared = sorted(commonest.values())
    yield "# Commands"
    yield paragraph(
        f"{NOTICE} `envbuild COMMAND --help` shows all the options of one command, with an example. "
        "`envbuild --install-completion` sets up your shell, and `NO_COLOR` turns colours off."
    )
    yield "## Shared options"
    yield "Every command takes these:"
    yield listing(option for option in shared if uses[option] == len(options))
    yield "Several commands take these, as each one's section says:"
    yield listing(option for option in shared if uses[option] < len(options))
    for name, own in options.items():
        yield f"## {name}"
        yield commands[name].help.partition("\n\n")[0]
        if alone := [option for option in own if option not in shared]:
            yield listing(alone)
        if flags := [flag_of(option) for option in shared if option in own and uses[option] < len(options)]:
            yield paragraph(f"Shared: {names(flags)}.")


def dictionaries_in(code: Any) -> Iterator[list[str]]:
    """The keys of each dictionary that is written out in a module or a function."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))):
        if isinstance(node, ast.Dict):
            yield [key.value for key in node.keys if isinstance(key, ast.Constant)]


def json_keys(command: str) -> list[str]:
    """`KEYS` are there even after a failure. The dictionary that has most of them is that of a success."""
    module = importlib.import_module(f"envbuild.cli.{command}")
    always = set(module.KEYS)
    whole = [keys for keys in dictionaries_in(module) if 2 * len(always & set(keys)) > len(always)]
    return [*module.KEYS, *(key for keys in whole for key in keys)]


def attributes(result: type) -> list[str]:
    properties = [name for name, value in vars(result).items() if isinstance(value, property)]
    return [name for name in (*result.__struct_fields__, *properties) if not name.startswith("_")]


def results_in(hint: Any) -> list[str]:
    """The names of the public classes in a type, outermost first."""
    name = getattr(typing.get_origin(hint) or hint, "__name__", "")
    inner = [found for argument in typing.get_args(hint) for found in results_in(argument)]
    return [name, *inner] if name in api.__all__ else inner


def api_lines() -> Iterator[str]:
    public = {name: getattr(api, name) for name in api.__all__}
    returned = {
        name: results_in(typing.get_type_hints(value)["return"])[:1]
        for name, value in public.items()
        if inspect.isfunction(value)
    }
    for name, value in public.items():
        if hasattr(value, "__struct_fields__"):
            functions = names(f"{function}()" for function, result in returned.items() if result == [name])
            yield f"- `{name}`{f', from {functions}' if functions else ''}: {names(attributes(value))}"


def keys_page() -> Iterator[str]:
    def bullets(lists: dict[str, Iterable[str]]) -> str:
        return "\n".join(f"- {label}: {names(keys)}" for label, keys in lists.items())

    def beyond_a_pool(table: type[Pool]) -> list[str]:
        return [key for key in table.__struct_fields__ if key not in Pool.__struct_fields__]

    yield "# Keys"
    yield f"{NOTICE} [JSON and stored files](formats.md) explains how to read them."
    yield "## The output of `--json`"
    yield bullets({f"`{command}`": json_keys(command) for command in COMMANDS})
    yield "These keys hold objects:"
    inner = {f"`{key}`": value.__struct_fields__ for key, value in INNER_OBJECTS.items()}
    yield bullets({"`model`": max(dictionaries_in(api.ModelPlan.as_object), key=len), **inner})
    yield "## The fleet file"
    yield bullets(
        {
            "Anywhere": Pool.__struct_fields__,
            "Only at the top": beyond_a_pool(FleetFile),
            "Only in a `[[service]]`": beyond_a_pool(ServiceTable),
        }
    )
    yield "## Stored files"
    yield bullets({label: value.__struct_fields__ for label, value in STORED_OBJECTS.items()})
    yield "## Results of the Python API"
    yield "\n".join(api_lines())


def errors_page() -> Iterator[str]:
    yield "# Exit codes and errors"
    yield paragraph(
        "A command exits 0 if the answer is yes, and 130 if it was interrupted. A failure has a message for "
        "people, which may change, and a cause for programs, which is `error.code` in `--json`. When `make` "
        "or `inspect` refuses, the cause is the code of the deciding [finding](../rules.md)."
    )
    yield f"{NOTICE} [`errors.py`](../../envbuild/errors.py) explains each cause."
    for kind, meaning in ERRORS.items():
        causes = typing.get_args(typing.get_type_hints(kind.__init__)["code"])
        yield f"## Exit {kind.exit_code}: {meaning}"
        yield paragraph(f"The API raises `{kind.__name__}`. The causes are {names(causes)}.")


def pages() -> dict[Path, str]:
    parts = {"commands": commands_page(), "keys": keys_page(), "errors": errors_page()}
    return {ROOT / f"docs/reference/{name}.md": "\n\n".join(page) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
