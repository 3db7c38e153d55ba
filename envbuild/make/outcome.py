"""What `make` returns, and how it says no."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from envbuild.findings import Finding, Unsound
from envbuild.hardware.gpus import Gpu
from envbuild.hardware.target import Target
from envbuild.matrix.evidence import Evidence
from envbuild.matrix.ladder import Step
from envbuild.models.description import ModelDescription
from envbuild.redact import redact_values
from envbuild.resolve.supply import Sources
from envbuild.service.launch import Launch
from envbuild.stack.record import Stack
from envbuild.trial.result import Trial

if TYPE_CHECKING:
    from envbuild.stack.report import Level

RUN_ONLINE = "Run without --offline."


class ModelPlan(Struct, frozen=True):
    """How to serve one model on one kind of card. A figure that could not be worked out is None."""

    model: ModelDescription
    gpu: Gpu
    launch: Launch
    trial: Trial | None = None
    service: str | None = None
    """Its name, if it is a service of the fleet file."""

    @property
    def gpus_used(self) -> int:
        return self.launch.gpus or 1

    @property
    def gpus_needed(self) -> int | None:
        return self.launch.gpus_needed

    @property
    def max_context(self) -> int | None:
        return self.launch.max_context

    @property
    def serve_args(self) -> tuple[str, ...]:
        """All that follows the model's name, the stack's own flags for this GPU included."""
        return self.launch.flags

    @property
    def env(self) -> dict[str, str]:
        return self.launch.env

    @property
    def runs_own_code(self) -> bool:
        return self.launch.runs_own_code

    def as_object(self) -> dict[str, object]:
        """For JSON, so with no secret."""
        model, secrets = self.model, [secret.value for secret in self.launch.service.own.secrets]
        return {
            "name": model.name,
            "task": model.task,
            "adapters": [
                {"name": each.given.name, "source": str(each.given.ref), "rank": each.rank}
                for each in model.adapters
            ],
            "draft": {"name": str(model.draft.ref), "kind": model.draft.kind} if model.draft else None,
            "architecture": model.architecture,
            "quantization": model.quantization.method if model.quantization else None,
            "weight_bytes": model.weight_bytes,
            "weight_basis": model.weights.basis if model.weights else None,
            "kv_bytes_per_token": model.kv_bytes_per_token,
            "gpu": self.gpu.label,
            "gpus_needed": self.gpus_needed,
            "gpus_used": self.gpus_used,
            "nodes": self.launch.layout.nodes,
            "max_context": self.max_context,
            "serve_args": redact_values(self.serve_args, secrets),
            "env": redact_values(self.env, secrets),
            "runs_own_code": self.runs_own_code,
            "trial": self.trial,
            "service": self.service,
        }


class Outcome(Struct, frozen=True):
    stack: Stack
    target: Target
    min_driver: int | None
    findings: tuple[Finding, ...]
    passed_over: tuple[Step, ...] = ()
    """The newer candidates, each with the reason."""
    for_older_drivers: tuple[Step, ...] = ()
    matrix_date: str | None = None
    """When the matrix that answered was derived; None for a live search."""
    variant_hint: str | None = None
    compat_hint: str | None = None
    not_judged: tuple[str, ...] = ()
    """A sentence for each thing that was asked for or matters, and of which the answer says nothing."""
    sources: Sources = Sources()
    """Where the wheels were looked for, beyond the user's settings. A build must look there too."""
    models: tuple[ModelPlan, ...] = ()
    """How to serve each model that was named, on each kind of card."""
    evidence: tuple[Evidence, ...] = ()
    """What the matrix's own runs showed of this very stack on the target's GPUs, with their own model."""

    @property
    def level(self) -> Level:
        rehearsed = {each.gpu for each in self.evidence if each.result == "rehearsed"}
        return "rehearsed" if rehearsed.issuperset(map(str, self.target.archs)) else "inspected"

    @property
    def passed_over_offline(self) -> bool:
        """Whether a network might give a newer stack."""
        return any(step.finding and step.finding.remedy == RUN_ONLINE for step in self.passed_over)

    @property
    def model(self) -> ModelPlan | None:
        return next(iter(self.models), None)


class NoSoundStack(Unsound):
    """No candidate fits. `nearest` says what would."""

    def __init__(
        self, message: str, engine: str, version: str | None, findings: Sequence[Finding], nearest: str
    ) -> None:
        super().__init__(
            f"{message} {nearest}".strip(), findings, engine=engine, version=version, nearest=nearest
        )
        self.nearest = nearest
