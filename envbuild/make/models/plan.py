"""A finished stack, judged for the user's models, with the arguments that serve each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import msgspec

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import version_matches
from envbuild.catalog.engine import Engine
from envbuild.findings import Finding, errors, min_driver, on_driver
from envbuild.hardware.gpus import Gpu
from envbuild.hardware.target import Target
from envbuild.make.kernel_warning import affected_models, is_kernel_warning
from envbuild.make.outcome import ModelPlan, Outcome
from envbuild.models.description import ModelDescription
from envbuild.resolve.request import Request
from envbuild.rules.advisories import advisory_findings
from envbuild.rules.judge import waive
from envbuild.rules.models.case import ModelCase
from envbuild.rules.models.judge import ModelVerdict, judge_model, placement, runs_in_float32
from envbuild.rules.models.knowledge import ModelKnowledge
from envbuild.rules.models.support import is_method_deprecated
from envbuild.rules.subject import Subject
from envbuild.stack.record import Pin, Record
from envbuild.wheels.facts import Facts
from envbuild.wheels.summaries import Summaries

_NOT_STARTED = "Whether the engine starts with the model: `verify --require rehearsed --model` tries that."


class ModelJudge:
    """Runs the model rules on releases and records. It needs no network."""

    def __init__(self, catalog: Catalog) -> None:
        self.knowledge = ModelKnowledge(catalog)
        self._catalog = catalog
        self._summaries = Summaries(catalog.folders)

    def of_release(
        self, model: ModelDescription, engine: Engine, version: str, platform: str | None
    ) -> ModelCase:
        """Before anything is resolved. With no `platform`, the index's wheel is not the one in question."""
        facts = self._summaries.find(engine.package, version, platform) if platform else None
        subject = Subject({engine.package: facts} if facts else {}, {engine.package: version}, engine=engine)
        return ModelCase(model, engine, subject, self.knowledge)

    def of_record(self, model: ModelDescription, record: Record) -> ModelCase:
        engine = self._catalog.engine(record.engine)
        pins = (pin for pin in record.wheels if pin.name in engine.own_packages)
        wheels = {pin.name: facts for pin in pins if (facts := self._facts(pin))}
        subject = Subject(wheels, record.versions, complete=True, engine=engine)
        return ModelCase(model, engine, subject, self.knowledge)

    def verdict(self, models: Sequence[ModelDescription], record: Record, target: Target) -> ModelVerdict:
        """The findings hold for all drivers. With several models, each remark says whose it is."""
        findings: list[Finding] = []
        not_judged: list[str] = []
        for model in models:
            case = self.of_record(model, record)
            verdict = judge_model(model, case.subject, target.gpus, self.knowledge, _has_nvcc(record))
            found = waive([*verdict.findings, *self._of_command(case, record, target)], record.inputs.allow)
            findings += (named(finding, model, models) for finding in found)
            not_judged += (f"{model.name}: {s}" if len(models) > 1 else s for s in verdict.not_judged)
        return ModelVerdict(tuple(dict.fromkeys(findings)), tuple(not_judged))

    def with_models(self, outcome: Outcome, requests: Sequence[Request]) -> Outcome:
        """The outcome with what holds for the models of each request, all of which its stack serves."""
        record = outcome.stack.record
        findings = list(outcome.findings)
        # Where no data says whose the kernels are, the warning stands.
        if all(
            request.models and affected_models(record, request.target, self._catalog) for request in requests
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
            for model, gpu in product(request.models, request.target.gpus):
                plans[model, gpu] = self.plan(model, record, gpu)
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

    def plan(self, model: ModelDescription, record: Record, gpu: Gpu) -> ModelPlan:
        case = self.of_record(model, record)
        serving, support, placed = case.data.serving, record.archs[str(gpu.arch)], placement(case, gpu)
        args, env = list(support.serve_args), dict(support.env)
        if runs_in_float32(case, gpu.arch):
            flag, *values = serving.float32_args
            start = args.index(flag) if flag in args else len(args)
            args[start : start + 1 + len(values)] = serving.float32_args
        if serving.split_flag and placed.gpus_used > 1:
            args += [serving.split_flag, str(placed.gpus_used)]
        if serving.context_flag and placed.max_context and placed.max_context != model.context:
            args += [serving.context_flag, str(placed.max_context)]
        args += placed.serve_args
        if serving.deprecated_flag and is_method_deprecated(case, [gpu.arch]):
            args.append(serving.deprecated_flag)
        if serving.revision_flag and model.revision:
            args += [serving.revision_flag, model.revision]
        asks_first = version_matches(serving.trust_flag_versions, record.version)
        if serving.trust_flag and asks_first and case.runs_own_code:
            args.append(serving.trust_flag)
        for need in case.entries(case.data.need, [gpu.arch]):
            args += need.serve_args
            env |= need.env
            if need.without_nvcc and not _has_nvcc(record):
                args += need.without_nvcc.serve_args
                env |= need.without_nvcc.env
        return ModelPlan(
            model=model,
            gpu=gpu,
            gpus_used=placed.gpus_used,
            gpus_needed=placed.gpus_needed,
            max_context=placed.max_context,
            serve_args=tuple(args),
            env=env,
            runs_own_code=case.runs_own_code,
        )

    def _of_command(self, case: ModelCase, record: Record, target: Target) -> list[Finding]:
        """The advisories that the model's name or its flags bring on, and warnings about what will run."""
        found = []
        of_runs = {a.id for a in self._catalog.advisories if a.when.model or a.when.serve_args}
        for gpu in target.gpus:
            args = self.plan(case.model, record, gpu).serve_args
            run = replace(case.subject, serve_args=args, model=case.model.name)
            found += [f for f in advisory_findings(run, [gpu], self._catalog) if f.advisory in of_runs]
        if case.model.revision and not case.data.serving.revision_flag:
            message = f"{case.release} has no flag for a revision, so it will serve the model's newest."
            found.append(case.finding("advisory", "warning", message, "Download that revision to a folder."))
        if case.runs_own_code:
            message = f"The server will run Python code that comes with {case.model.name}."
            remedy = "Read that code, and serve a folder or a revision that you have read."
            found.append(case.finding("advisory", "warning", message, remedy))
        return found

    def _facts(self, pin: Pin) -> Facts | None:
        for facts in self._summaries.wheels(pin.name):
            if facts.sha256 == pin.sha256:
                return facts
        # A wheel that only a live search has read. A shipped answer must not pay for these imports.
        from envbuild.index.cache import FactsCache
        from envbuild.index.client import Index
        from envbuild.index.settings import IndexSettings

        return FactsCache(Index(IndexSettings(offline=True))).lookup(pin.sha256)


def named(finding: Finding, model: ModelDescription, among: Sequence[ModelDescription]) -> Finding:
    if len(among) == 1:
        return finding
    return msgspec.structs.replace(finding, message=f"{model.name}: {finding.message}")


def _not_needed(warning: Finding) -> Finding:
    remedy = "No model that was named is known to launch them."
    return msgspec.structs.replace(warning, severity="note", remedy=remedy)


def _has_nvcc(record: Record) -> bool:
    return "nvcc" in record.runtime.compilers
