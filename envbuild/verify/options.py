"""What the user asks of a verification."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from envbuild.errors import InputError
from envbuild.redact import redact
from envbuild.secret import find_secrets
from envbuild.stack.report import Level

DEFAULT_TIMEOUT = 3600.0
MOST_GPUS = 16


@dataclass(frozen=True)
class VerifyOptions:
    """With no `gpus`: the detected ones that the stack covers, else all that it covers."""

    gpus: tuple[str, ...] = ()
    image: str | None = None
    require: Level = "served"
    model: str | None = None
    serve_args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = DEFAULT_TIMEOUT
    driver: str | None = None
    """The driver to simulate; by default, the stack's minimum."""
    gpu_count: int | None = None
    """How many cards share the model; by default, as many as `gpus` names for the user's own, or one."""

    @property
    def secrets(self) -> list[str]:
        """Values that no report or message may show."""
        return [secret.value for secret in find_secrets(self.env, self.serve_args, self.model)]

    @property
    def own_setup(self) -> tuple[str, ...]:
        """What sets this run apart from the standard one, without secrets."""
        hidden = self.secrets
        words = [
            *([f"--model {self.model}"] if self.model else []),
            *([shlex.join(self.serve_args)] if self.serve_args else []),
            *(f"{name}={value}" for name, value in self.env.items()),
            *([f"--driver {self.driver}"] if self.driver else []),
            *([f"--gpu-count {self.gpu_count}"] if self.gpu_count else []),
        ]
        return tuple(redact(word, hidden) for word in words)


def parse_options(
    *,
    gpus: Sequence[str] | None = None,
    image: str | None = None,
    require: Level = "served",
    model: str | None = None,
    serve_args: Sequence[str] | None = None,
    env: Sequence[str] | None = None,
    timeout: float | None = None,
    driver: str | None = None,
    gpu_count: int | None = None,
) -> VerifyOptions:
    """Options as they are typed on the command line."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError("usage", "--timeout must be a number of seconds above 0.")
    if driver is not None and require != "rehearsed":
        raise InputError("usage", "--driver chooses the driver to simulate, so it needs --require rehearsed.")
    if gpu_count is not None and not 1 <= gpu_count <= MOST_GPUS:
        raise InputError("usage", f"--gpu-count takes 1 to {MOST_GPUS}: the cards of one machine.")
    if model is None and (gpu_count or 1) > 1:
        raise InputError(
            "usage", "--gpu-count needs --model, as the default model's heads cannot be shared out."
        )
    return VerifyOptions(
        gpus=tuple(gpus or ()),
        image=image,
        require=require,
        model=model,
        serve_args=tuple(word for text in serve_args or () for word in _words(text)),
        env=dict(map(_variable, env or ())),
        timeout=timeout or DEFAULT_TIMEOUT,
        driver=driver,
        gpu_count=gpu_count,
    )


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
