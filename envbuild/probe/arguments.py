"""Runs an image's real entry point as far as the engine's argument parser, and no further."""

from __future__ import annotations

import argparse
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from envbuild.probe.process import ROOT, Process
from envbuild.probe.session import Failed

# Python runs this module at its start, so the entry point may be any program that ends up starting Python.
_SITECUSTOMIZE = """\
import sys
sys.path.append({root!r})
from {module} import intercept
intercept({model!r}, {accepted!r})
"""


def parse_only(command: Sequence[str], model: str, seconds: float, env: Mapping[str, str]) -> str:
    """The parser that counts takes every word and ends up holding `model`."""
    ends = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        accepted = Path(folder, "accepted")
        hook = _SITECUSTOMIZE.format(root=str(ROOT), module=__name__, model=model, accepted=str(accepted))
        Path(folder, "sitecustomize.py").write_text(hook)
        search = filter(None, [folder, env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))])
        with Process(command, {**env, "PYTHONPATH": os.pathsep.join(search)}) as process:
            while (code := process.wait(0.1)) is None and not accepted.exists():
                if time.monotonic() > ends:
                    raise Failed("the entry point was still running at the time limit", process.log())
            if accepted.exists():
                return "the engine's parser accepts the serve command"
            if code:
                raise process.ending("the entry point")
            raise Failed(
                "the entry point ended without handing the model to the engine's parser", process.log()
            )


def intercept(model: str, accepted: str) -> None:
    """Runs in the entry point's process, and ends it as soon as a parser holds `model`."""

    def inspect(values: Iterable[object]) -> None:
        for value in values:
            if model in map(str, value if isinstance(value, list | tuple) else [value]):
                Path(accepted).touch()
                os._exit(0)

    _intercept_argparse(inspect)
    _intercept_click(inspect)


def _intercept_argparse(inspect: Callable[[Iterable[object]], None]) -> None:
    original = argparse.ArgumentParser.parse_known_args
    depth = 0

    def parse_known_args(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1  # Sub-commands are parsed by nested calls.
        try:
            namespace, rest = original(*args, **kwargs)
        finally:
            depth -= 1
        if not depth and not rest:
            inspect(vars(namespace).values())
        return namespace, rest

    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign]


def _intercept_click(inspect: Callable[[Iterable[object]], None]) -> None:
    # typer carries a copy of click.
    for name in ("click.core", "typer._click.core"):
        try:
            command = importlib.import_module(name).Command
        except ImportError:
            continue

        def parse_args(self: Any, ctx: Any, args: Any, original: Any = command.parse_args) -> Any:
            rest = original(self, ctx, args)
            if not rest:
                inspect(ctx.params.values())
            return rest

        command.parse_args = parse_args
