"""The program's input: what to check, with nothing left to look up."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

PLAN_FORMAT = 1


@dataclass(frozen=True)
class Script:
    """Python that makes one of the engine's own run-time compilers build for a target."""

    name: str
    code: str
    env: dict[str, str]


@dataclass(frozen=True)
class Target:
    """One architecture. `args` go after the plan's command."""

    arch: str
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    scripts: list[Script] = field(default_factory=list)


@dataclass(frozen=True)
class Contents:
    """What the image should hold. `env` lets the engine start as far as its parser with no GPU."""

    packages: dict[str, str]
    imports: list[str] = field(default_factory=list)
    compilers: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cuda: bool = False


@dataclass(frozen=True)
class Serve:
    """`model` is a folder, or a hub id to download first."""

    model: str
    port: int
    health: str
    revision: str | None = None


@dataclass(frozen=True)
class Plan:
    """With `contents` the `loaded` checks run; with `serve`, the `served` ones on each target.

    `subject` is echoed in the output, so that a log says what it is about.
    """

    targets: list[Target]
    command: list[str]
    timeout: float
    contents: Contents | None = None
    serve: Serve | None = None
    subject: dict[str, Any] = field(default_factory=dict)
    format: int = PLAN_FORMAT

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Plan:
        if raw.get("format") != PLAN_FORMAT:
            raise ValueError(f"this program reads plans of format {PLAN_FORMAT}")
        targets = [Target(**{**t, "scripts": [Script(**s) for s in t["scripts"]]}) for t in raw["targets"]]
        contents = Contents(**raw["contents"]) if raw["contents"] else None
        serve = Serve(**raw["serve"]) if raw["serve"] else None
        return cls(**{**raw, "targets": targets, "contents": contents, "serve": serve})

    def command_for(self, target: Target, model: str) -> list[str]:
        return [*(word.replace("{model}", model) for word in self.command), *target.args]
