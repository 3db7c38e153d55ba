"""Runs an engine's real entry point as far as its argument parser, and no further."""

from __future__ import annotations

import argparse
import importlib
import runpy
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from envbuild.verify.probe.session import Failed


class _Accepted(BaseException):
    """Not an Exception, so that no handler of the engine's catches it."""


def parse_only(command: Sequence[str], model: str) -> str:
    """Runs isolated. The parser that counts takes every word and ends up holding `model`."""
    _intercept_argparse(model)
    _intercept_click(model)
    try:
        _run(command)
    except _Accepted:
        return "the engine's parser accepts the serve command"
    except SystemExit as stop:
        if stop.code:
            # The parser has printed why; the parent quotes it from the log.
            raise
    raise Failed("the command ended without parsing the serve command with argparse or click")


def _run(command: Sequence[str]) -> None:
    if command[0].startswith("python") and command[1] == "-m":
        sys.argv = list(command[2:])
        runpy.run_module(command[2], run_name="__main__", alter_sys=True)
        return
    words = command[1:] if command[0].startswith("python") else command
    script = shutil.which(words[0]) if words is command else words[0]
    if script is None:
        raise Failed(f"{words[0]} is not on the image's PATH")
    sys.argv = [script, *words[1:]]
    runpy.run_path(script, run_name="__main__")


def _holds(values: Iterable[object], model: str) -> bool:
    return any(model in map(str, v) if isinstance(v, list | tuple) else str(v) == model for v in values)


def _intercept_argparse(model: str) -> None:
    original = argparse.ArgumentParser.parse_known_args
    depth = 0

    def parse_known_args(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1  # Sub-commands are parsed by nested calls.
        try:
            namespace, rest = original(*args, **kwargs)
        finally:
            depth -= 1
        if not depth and not rest and _holds(vars(namespace).values(), model):
            raise _Accepted
        return namespace, rest

    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign]


def _intercept_click(model: str) -> None:
    # typer carries a copy of click.
    for name in ("click.core", "typer._click.core"):
        try:
            command = importlib.import_module(name).Command
        except ImportError:
            continue

        def parse_args(self: Any, ctx: Any, args: Any, original: Any = command.parse_args) -> Any:
            rest = original(self, ctx, args)
            if not rest and _holds(ctx.params.values(), model):
                raise _Accepted
            return rest

        command.parse_args = parse_args
