"""The serve command, or the Python call that stands for it: engine, model and options. Never run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Engine
from envbuild.doctor.readers.claims import Claim, Reader, Trust

_MODEL_FLAGS = ("--model", "--model-path")
_AFTER_THE_NAME = (
    r"(?: (?:serve|chat)\b|\.(?:entrypoints[\w.]{0,40}|launch_server|server)\b|-openai:[\w.-]{1,40})"
)
_ARGUMENTS_FOLLOW = r"(?= ?[\\^`]\n| --| \S{0,200}/| \S{1,200}(?:\n| --| \\))"
"""A sentence or a help text may name the command too."""
_MODEL_IN_CODE = re.compile(
    r"""(?:pipeline\(|LLM\(|from_pretrained\(|model(?:_path|_tag)?(?: ?= ?|': ))"""
    r"""\n?r?(?:'([^'\n]{1,300})'|"([^"\n]{1,300})")"""
)
_AS_A_LIST = re.compile(r"""--model(?:-path)?["']?(?:,\s?|[ =]|\n- )["']?(?=[\w.-]{0,100}/)""")
"""In a Compose file or a pod, the options follow the image and no command."""
_LISTED = re.compile(r"""\n- ["']?--model\b.*(?:\n- .*){1,200}""")
"""A piece of such a file, with an argument on each line."""
_LONGEST = 4000
_SIZES = ("split", "context", "memory_share")


def _command_pattern(engine: Engine) -> str:
    name = re.escape(engine.package.replace("-", "_"))
    subcommands = "|".join(f" {re.escape(word)}" for word in engine.mentions.subcommands)
    return f"{name}{_AFTER_THE_NAME}(?:{subcommands})?{_ARGUMENTS_FOLLOW}"


def _read(text: str, catalog: Catalog) -> Iterator[Claim]:
    commands = []
    for engine in catalog.engines.values():
        if found := re.search(_command_pattern(engine), text):
            commands.append((found.start(), engine.name, _words(text[found.end() : found.end() + _LONGEST])))
    options: list[str] = []
    if commands:
        at, engine_name, options = min(commands)
        yield Claim(at, "engine", engine_name)
    elif listed := _LISTED.search(text):
        at, options = listed.start(), _words(listed[0][:_LONGEST].replace("\n- ", " "))
    else:
        at, options = _keywords(text, catalog)
    if model := model_in(options):
        yield Claim(at, "model", model)
    if options:
        yield Claim(at, "serve_args", " ".join(options))
    if model:
        return
    if found := _MODEL_IN_CODE.search(text):
        yield Claim(found.start(), "model", found[1] or found[2])
    elif (found := _AS_A_LIST.search(text)) and (
        name := re.match(r"[\w./-]+", text[found.end() : found.end() + 300])
    ):
        yield Claim(found.start(), "model", name[0])


def _words(rest: str) -> list[str]:
    """The command's words, over lines that a shell continues or that begin with an option."""
    joined = re.sub(r" ?[\\^`]\n{1,2}(?!`)|\n(?=--\w)", " ", rest).partition("\n")[0]
    command = re.split(r" (?:\||&|\d?>|#)|[;`]", joined, maxsplit=1)[0]
    return [word.strip("'\"") for word in command.replace("=", " ").split()]


def model_in(words: list[str]) -> str | None:
    for flag, value in pairwise(words):
        if flag.replace("_", "-") in _MODEL_FLAGS:
            return value
    return words[0] if words and not words[0].startswith("-") else None


def _keywords(text: str, catalog: Catalog) -> tuple[int, list[str]]:
    """The options that matter, from code such as `LLM(max_model_len=8)` or the arguments that a log lists."""
    asked = [option for a in catalog.advisories for option in (*a.when.serve_args, *a.when.without_flags)]
    rows = (row for engine in catalog.engines for row in catalog.options(engine).rows)
    asked += (flag for row in rows if row.role in _SIZES for flag in (row.flag, *row.aliases))
    at, words = 0, []
    for flag in sorted({option.split()[0] for option in asked if option.startswith("--")}):
        keyword = re.escape(flag.lstrip("-").replace("-", "_"))
        pattern = rf"""{keyword}(?<!\w{keyword})(?: ?= ?|': )['"]?(?!None)(?:torch\.)?(\w[\w.]{{0,40}})"""
        if found := re.search(pattern, text):
            at = found.start()
            words += [flag, found[1]]
    return at, words


READER = Reader(_read, Trust.LOG)
