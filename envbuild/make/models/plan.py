"""A finished stack, judged for the user's models, with the arguments that serve each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding, errors, min_driver, on_driver
from envbuild.hardware.target import Target
from envbuild.make.kernel_warning import affected_models, is_kernel_warning
from envbuild.make.outcome import ModelPlan, Outcome
from envbuild.models.description import ModelDescription
from envbuild.resolve.request import Request
from envbuild.rules.models.judge import ModelVerdict, as_loaded
from envbuild.service.cases import ModelCases
from envbuild.service.judge import judge_launch
from envbuild.service.launch import Launch
from envbuild.service.own import OwnSetup
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.stack.record import Record

_NOT_STARTED = "Whether the engine starts with the model: `verify --require rehearsed --model` tries that."


class ModelJudge:
    """Judges stacks for the services that a request asks for. It needs no network."""

    def __init__(self, catalog: Catalog, own: OwnSetup) -> None:
        self.cases = ModelCases(catalog)
        self.own = own

    def launches(self, model: ModelDescription, record: Record, target: Target) -> list[Launch]:
        return [plan_launch(Service.of(model, gpu, self.own), record, self.cases) for gpu in target.gpus]

    def verdict(self, models: Sequence[ModelDescription], record: Record, target: Target) -> ModelVerdict:
        """The findings hold for all drivers. With several models, each remark says whose it is."""
        findings: list[Finding] = []
        not_judged: list[str] = []
        for model in models:
            for launch in self.launches(model, record, target):
                verdict = judge_launch(launch, self.cases)
                findings += (named(finding, model, models) for finding in verdict.findings)
                not_judged += (f"{model.name}: {s}" if len(models) > 1 else s for s in verdict.not_judged)
        return ModelVerdict(tuple(dict.fromkeys(findings)), tuple(not_judged))

    def with_models(self, outcome: Outcome, requests: Sequence[Request]) -> Outcome:
        """The outcome with what holds for the models of each request, all of which its stack serves."""
        record = outcome.stack.record
        findings = list(outcome.findings)
        # Where no data says whose the kernels are, the warning stands.
        if all(
            request.models and affected_models(record, request.target, self.cases.catalog)
            for request in requests
        ):
            findings = [_not_needed(f) if is_kernel_warning(f, record) else f for f in findings]
        lowest = outcome.min_driver or 0
        not_judged = [*outcome.not_judged, _NOT_STARTED]
        plans = {}
        for request in requests:
            verdict = self.verdict(request.models, record, request.target)
            lowest = max(lowest, min_driver(verdict.findings) or 0)
            findings += on_driver(verdict.findings, request.target.driver)
            not_judged += verdict.not_judged
            for model in request.models:
                case = self.cases.of_record(model, record)
                for launch in self.launches(model, record, request.target):
                    gpu = launch.service.gpu
                    plans[model, gpu] = ModelPlan(as_loaded(case, gpu.arch), gpu, launch)
        return replace(
            outcome,
            min_driver=lowest or None,
            findings=tuple(on_driver(findings, outcome.target.driver or lowest)),
            not_judged=tuple(dict.fromkeys(not_judged)),
            models=tuple(plans.values()),
        )

    def suits(self, models: Sequence[ModelDescription], record: Record, target: Target) -> bool:
        """Whether a stack that serves the target serves these models there."""
        return not errors(on_driver(self.verdict(models, record, target).findings, target.driver))


def named(finding: Finding, model: ModelDescription, among: Sequence[ModelDescription]) -> Finding:
    if len(among) == 1:
        return finding
    return msgspec.structs.replace(finding, message=f"{model.name}: {finding.message}")


def _not_needed(warning: Finding) -> Finding:
    remedy = "No model that was named is known to launch them."
    return msgspec.structs.replace(warning, severity="note", remedy=remedy)
