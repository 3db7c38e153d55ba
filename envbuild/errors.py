"""One error type per exit code. The command line catches them once."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping


class EnvbuildError(Exception):
    """A failure with a message for a person and a stable `code` for a program.

    `partial` holds the JSON keys that were known when the command stopped.
    """

    exit_code: int

    def __init__(self, code: str, message: str, partial: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.partial = dict(partial or {})


class Refusal(EnvbuildError):
    """The answer is no: no sound stack, an error finding, a failed check."""

    exit_code = 1


class InputError(EnvbuildError):
    """Bad usage or bad input."""

    exit_code = 2


class SurroundingsError(EnvbuildError):
    """The machine or the network is at fault: no container engine, no index, no matching GPU."""

    exit_code = 3


def did_you_mean(text: str, choices: Iterable[str]) -> str:
    """A sentence naming the choices nearest to `text`, with a leading space; empty if none is near."""
    by_key = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(text.lower(), by_key, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(by_key[key] for key in near)}?" if near else ""
