"""A stack's name: a handle for people. Its identity is `stack_id`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from envbuild.catalog.engine import Engine
from envbuild.stack.record import Copy, Inputs


def usual_name(engine: Engine, version: str, cuda: str | None, python: str, platform: str) -> str:
    runtime = "cpu" if engine.device == "cpu" else f"cu{cuda.replace('.', '')}" if cuda else "cuda"
    return f"{engine.name}-{version}-{runtime}-py{python.replace('.', '')}-{platform}"


def same_options(one: Inputs, other: Inputs) -> bool:
    """Whether both were asked for in the same words, whatever the named files and folders held."""
    return full_name("", replace(one, own_builds=())) == full_name("", replace(other, own_builds=()))


def of_wheels(inputs: Inputs) -> Inputs:
    """Only the options that bear on the choice of wheels."""
    return replace(inputs, apt=(), base_image=None, copies=(), entrypoint=(), compat=False)


def full_name(usual: str, inputs: Inputs, departures: Sequence[str] = ()) -> str:
    """The usual name, plus a hash of whatever makes a stack differ from the one that has it.

    What the copied files hold is left out, so a stack keeps its name, and its pins, while the code changes.
    """
    if inputs == Inputs() and not departures:
        return usual
    if inputs.copies:
        inputs = replace(inputs, copies=tuple(Copy(copy.name, copy.dest) for copy in inputs.copies))
    return f"{usual}-{hashlib.sha256(msgspec.json.encode([inputs, departures])).hexdigest()[:8]}"
