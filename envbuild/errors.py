"""One error type per exit code, each with its causes. The command line catches them once.

mypy refuses a cause that is not declared here, and a test refuses one that docs/reference/errors.md lacks.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

RefusalCause = Literal[
    "build-failed",
    "check-failed",
    "checkpoint",
    "hash-mismatch",
    "image-changed",
    "no-kernel",
    "not-reproducible",
    "not-verified",
    "server-failed",
    "stale",
    "tag-exists",
    "unresolvable",
    "vulnerable",
    "wrong-image",
]
InputCause = Literal[
    "bad-allow",
    "bad-apt",
    "bad-base-image",
    "bad-builder",
    "bad-database",
    "bad-driver",
    "bad-engine",
    "bad-file",
    "bad-gpu",
    "bad-image",
    "bad-index",
    "bad-key",
    "bad-model",
    "bad-platform",
    "bad-python",
    "bad-repository",
    "bad-requirement",
    "bad-resolver",
    "bad-source",
    "bad-tag",
    "bad-text",
    "bad-url",
    "bad-wheel",
    "edited-file",
    "foreign-folder",
    "newer-format",
    "no-cells",
    "no-environment",
    "no-gpu",
    "no-image",
    "no-wheel",
    "report-too-large",
    "too-many-jobs",
    "unknown-engine",
    "unknown-gpu",
    "unknown-release",
    "unknown-stack",
    "unknown-variant",
    "usage",
    "wheel-missing",
    "wheel-too-large",
]
SurroundingsCause = Literal[
    "bad-index",
    "build-failed",
    "cannot-write",
    "container-engine",
    "database-unreachable",
    "digest-mismatch",
    "disk-full",
    "hash-mismatch",
    "inconclusive",
    "index-denied",
    "index-unreachable",
    "install-failed",
    "model-unreachable",
    "no-base-image",
    "no-builder",
    "no-compiler",
    "no-container-engine",
    "no-cosign",
    "no-gpu",
    "no-gpu-runtime",
    "no-python",
    "no-sandbox",
    "offline",
    "old-glibc",
    "os-error",
    "other-platform",
    "port-taken",
    "push-failed",
    "registry-error",
    "registry-login",
    "registry-unreachable",
    "server-unreachable",
    "signing-failed",
    "source-unreachable",
    "wheel-missing",
]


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

    def __init__(self, code: RefusalCause, message: str, partial: Mapping[str, object] | None = None) -> None:
        super().__init__(code, message, partial)


class InputError(EnvbuildError):
    """Bad usage or bad input."""

    exit_code = 2
    code: InputCause

    def __init__(self, code: InputCause, message: str, partial: Mapping[str, object] | None = None) -> None:
        super().__init__(code, message, partial)


class SurroundingsError(EnvbuildError):
    """The machine or the network is at fault: no container engine, no index, no matching GPU."""

    exit_code = 3
    code: SurroundingsCause

    def __init__(
        self, code: SurroundingsCause, message: str, partial: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(code, message, partial)


@contextmanager
def known_on_failure(keys: Mapping[str, object]) -> Iterator[None]:
    """Adds `keys`, as they are when the block fails, to the error's `partial`. The error's own keys win."""
    try:
        yield
    except EnvbuildError as error:
        error.partial = {**keys, **error.partial}
        raise


def did_you_mean(text: str, choices: Iterable[str]) -> str:
    """A sentence naming the choices nearest to `text`, with a leading space; empty if none is near."""
    by_key = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(text.lower(), by_key, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(by_key[key] for key in near)}?" if near else ""
