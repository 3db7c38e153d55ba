"""The flags and variables that a user adds to a server."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from envbuild.errors import InputError

if TYPE_CHECKING:
    from envbuild.secret import Secret


class OwnSetup(Struct, frozen=True):
    serve_args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    trust_remote_code: bool = False
    """Whether the engine may run Python code that comes with the model."""

    def __repr__(self) -> str:
        """A value may be a secret."""
        return "OwnSetup(...)"

    @classmethod
    def parse(
        cls, serve_args: Sequence[str] | None, env: Sequence[str] | None, trust_remote_code: bool = False
    ) -> OwnSetup:
        """From `--serve-arg` and `--env` as they are typed."""
        words = tuple(word for text in serve_args or () for word in _words(text))
        return cls(words, dict(map(_variable, env or ())), trust_remote_code)

    @property
    def secrets(self) -> list[Secret]:
        if not (self.env or self.serve_args):
            return []
        # Most runs of `make` have neither, and do without the import.
        from envbuild.secret import find_secrets

        return find_secrets(self.env, self.serve_args)


def _words(text: str) -> list[str]:
    """`--tp 4` is two words. A value alone, or one in JSON, keeps its spaces and quotes."""
    match = re.fullmatch(r"(-[\w.-]+)\s+(.*)", text.strip(), re.DOTALL)
    if not match:
        return [text]
    if match[2].startswith(("{", "[")):
        return [match[1], match[2]]
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError("usage", f"--serve-arg {match[1]} ...: {str(error).lower()}.") from None


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError("usage", f"--env takes NAME=VALUE or NAME, and {name!r} is not a variable's name.")
    if not given and name not in os.environ:
        raise InputError("usage", f"--env {name} passes your own {name} on, but it is not set.")
    return name, value if given else os.environ[name]
