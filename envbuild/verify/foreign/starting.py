"""How an image's own entry point is given a model.

It runs with its own user, variables and folder. If it is a script that runs other programs, the engine's
usual command follows it. One that ignores its arguments fails `serve-command`.
"""

from __future__ import annotations

import itertools

from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.oci.image import Image
from envbuild.stack.record import Record
from envbuild.verify.foreign.survey import names_engine

_BY_FLAG = ("--model", "{model}")


class Start(Struct, frozen=True):
    """`command` begins with the image's entry point, and ends with the port at which the checks ask."""

    command: tuple[str, ...]
    model_args: tuple[str, ...]


def ways_to_start(image: Image, record: Record, catalog: Catalog) -> list[Start]:
    """The likeliest first. An entry point may be the server, or a script that runs whatever follows it."""
    engine, runtime = catalog.engine(record.engine), record.runtime
    entry, default = image.entry_point, tuple(image.settings.get("Cmd") or ())
    flag = catalog.options(record.engine, record.version).flag("port")
    port = (flag, str(runtime.port)) if flag else ()
    # Another server of the engine may take a bare model and then not serve it, as vLLM's api_server does.
    by_flag = runtime.model_args if runtime.model_args[0].startswith("--") else _BY_FLAG

    def as_server(words: tuple[str, ...]) -> list[Start]:
        is_usual = _subcommands(runtime.command) == _subcommands(words)
        forms = (runtime.model_args, by_flag) if is_usual else (by_flag, runtime.model_args)
        return [Start((*words, *port), form) for form in dict.fromkeys(forms)]

    if names_engine(entry, engine):
        return as_server(entry)
    after_entry = Start((*entry, *runtime.command), runtime.model_args)
    if names_engine(default, engine):
        return [*as_server((*entry, *default)), after_entry]
    if not entry:
        return [after_entry]
    # With a shell for its default command, the entry point is there to run other programs.
    runs_others = bool(default) and not default[0].startswith("-")
    return [after_entry, *as_server(entry)] if runs_others else [*as_server(entry), after_entry]


def _subcommands(words: tuple[str, ...]) -> list[str]:
    return list(itertools.takewhile(lambda word: not word.startswith("--"), words[1:]))
