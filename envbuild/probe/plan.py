"""The program's input: what to check, with nothing left to look up."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from envbuild.simulator.machine import HostKernel, Machine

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
    machine: Machine | None = None
    """What to simulate, where a check needs a GPU and has none."""
    triton: bool = True
    """Whether the engine compiles with Triton, if the image has it."""

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Target:
        machine = raw["machine"]
        if machine:
            machine = Machine(
                **{**machine, "host_kernels": [HostKernel(**k) for k in machine["host_kernels"]]}
            )
        return cls(**{**raw, "scripts": [Script(**script) for script in raw["scripts"]], "machine": machine})


@dataclass(frozen=True)
class Contents:
    """What the image should hold. `env` lets the engine start as far as its parser with no GPU."""

    packages: dict[str, str]
    imports: list[str] = field(default_factory=list)
    compilers: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cuda: bool = False
    true_hashes: dict[str, str] = field(default_factory=dict)
    is_stack: bool = True
    """Another image has no lock to be held to, and promises no compiler."""


@dataclass(frozen=True)
class Parsing:
    """`chosen` has the parser to prove for each role, or None to find one. `code` calls the engine's own."""

    code: str
    template: str
    chosen: dict[str, str | None]
    tool_parsers: list[str]
    """Those to try, in order, if the chosen one fails."""
    is_stand_in: bool
    """Whether the tokenizer is, so that it must first be given the template's tags."""
    runs_own_code: bool


@dataclass(frozen=True)
class Trying:
    """A trial asks less than a rehearsal, and checks the tokenizer through these routes of the server."""

    encode: dict[str, Any] | None = None
    decode: dict[str, Any] | None = None
    parsing: Parsing | None = None

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Trying:
        return cls(**{**raw, "parsing": Parsing(**raw["parsing"]) if raw["parsing"] else None})


@dataclass(frozen=True)
class Serve:
    """`model` is a folder, or a hub id to download first."""

    model: str
    port: int
    health: str
    revision: str | None = None
    simulated: bool = False
    media: list[str] = field(default_factory=list)
    """What a rehearsal sends beside text: `image`, `audio`."""
    trying: Trying | None = None
    task: str = "generate"
    adapters: list[str] = field(default_factory=list)
    """What a request calls each. `{model}` stands for the base's name."""
    companions: list[str] = field(default_factory=list)
    """The hub ids of adapters and of a draft, to download first."""

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Serve:
        return cls(**{**raw, "trying": Trying.from_json(raw["trying"]) if raw["trying"] else None})


@dataclass(frozen=True)
class Plan:
    """With `contents` the `loaded` checks run; with `serve`, the `served` or `rehearsed` ones.

    `subject` is echoed in the output, so that a log says what it is about.
    """

    targets: list[Target]
    command: list[str]
    timeout: float
    contents: Contents | None = None
    serve: Serve | None = None
    subject: dict[str, Any] = field(default_factory=dict)
    format: int = PLAN_FORMAT
    simulator: str | None = None
    """The folder of one that was built beforehand, which every check then runs on."""
    imports: list[str] = field(default_factory=list)
    """For `standby`: the modules to import beforehand. The server is then a fork of that process."""

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Plan:
        if raw.get("format") != PLAN_FORMAT:
            raise ValueError(f"this program reads plans of format {PLAN_FORMAT}")
        targets = [Target.from_json(target) for target in raw["targets"]]
        contents = Contents(**raw["contents"]) if raw["contents"] else None
        serve = Serve.from_json(raw["serve"]) if raw["serve"] else None
        return cls(**{**raw, "targets": targets, "contents": contents, "serve": serve})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def command_for(self, target: Target, model: str) -> list[str]:
        return [*(word.replace("{model}", model) for word in self.command), *target.args]
