"""A finished stack, judged for the user's models, with the arguments that serve each."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding, errors, min_driver, on_driver
from envbuild.hardware.target import Target
from envbuild.make.kernel_warning import affected_models, is_kernel_warning
from envbuild.make.options import MakeOptions
from envbuild.make.outcome import ModelPlan, Outcome
from envbuild.models.description import ModelDescription
from envbuild.progress import SILENT, Progress
from envbuild.resolve.request import Request
from envbuild.rules.models.judge import ModelVerdict, as_loaded
from envbuild.service.cases import ModelCases
from envbuild.service.judge import judge_launch
from envbuild.service.launch import Launch
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.stack.record import Record
from envbuild.trial.result import Trial, name_of, write_trial
from envbuild.trial.settle import Ask, Settled, settle, stored
from envbuild.trial.shipped import Shipped


class ModelJudge:
    """Judges stacks for the services that a request asks for: by the rules, and then by trials."""

    def __init__(
        self,
        catalog: Catalog,
        options: MakeOptions,
        out: Path,
        progress: Progress = SILENT,
        takes_shipped: bool = True,
    ) -> None:
        self.cases, self.own = ModelCases(catalog), options.own
        self._options, self._out, self._progress = options, out, progress
        self._ran: dict[tuple[str, int | None], Trial | None] = {}
        self._shipped = Shipped(catalog) if takes_shipped else None
        self.service: str | None = None

    def with_options(self, options: MakeOptions, service: str | None = None) -> ModelJudge:
        """A judge for the fleet's service of that name. Neither repeats a trial that the other has run."""
        other = copy.copy(self)
        other.own, other._options, other.service = options.own, options, service
        return other

    def _judged(
        self, model: ModelDescription, record: Record, target: Target, may_run: bool = True
    ) -> Iterator[tuple[Settled, ModelVerdict]]:
        """For each kind of card. What the rules refuse is not tried."""
        for gpu in target.gpus:
            launch = plan_launch(Service.of(model, gpu, self.own), record, self.cases)
            findings = judge_launch(launch, self.cases).findings
            driver = target.driver or min_driver(findings)
            ask = self.asking(driver, may_run and not errors(on_driver(findings, target.driver)))
            shipped = self._shipped
            settled = settle(launch, ask, self.cases, shipped.asking(target.driver) if shipped else None)
            verdict = settled.verdict(self.cases)
            if shipped and not (settled.trial and settled.trial.source == "run"):
                verdict = replace(
                    verdict, findings=(*verdict.findings, *shipped.driver_findings(settled.launch))
                )
            yield settled, verdict

    def asking(self, driver: int | None, may_run: bool = True) -> Ask:
        """Where a trial comes from: a run with --try, else those that are stored."""
        return (
            partial(self._run, driver) if may_run and self._options.try_model else stored(self._out, driver)
        )

    def _run(self, driver: int | None, launch: Launch) -> Trial | None:
        # Only --try pays for these imports.
        from envbuild.image.venv.run import InstallOptions
        from envbuild.trial.run import Trials

        options, key = self._options, (name_of(launch), driver)
        if key not in self._ran:
            installing = InstallOptions(sources=options.sources)
            trials = Trials(self.cases.catalog, installing, self._progress, options.offline)
            self._ran[key] = trials.run(launch, driver)
        if (trial := self._ran[key]) and options.write:
            write_trial(self._out, launch, trial)
        return trial

    def verdict(
        self, models: Sequence[ModelDescription], record: Record, target: Target, may_run: bool = True
    ) -> ModelVerdict:
        """The findings hold for all drivers. With several models, each remark says whose it is."""
        findings: list[Finding] = []
        not_judged: list[str] = []
        for model in models:
            for _, verdict in self._judged(model, record, target, may_run):
                findings += (named(finding, model, models) for finding in verdict.findings)
                not_judged += (f"{model.name}: {s}" if len(models) > 1 else s for s in verdict.not_judged)
        return ModelVerdict(tuple(dict.fromkeys(findings)), tuple(not_judged))

    def added_to(self, outcome: Outcome, request: Request) -> Outcome:
        return with_models(outcome, [(self, request)])

    def plans(self, request: Request, record: Record) -> Iterator[ModelPlan]:
        for model in request.models:
            case = self.cases.of_record(model, record)
            for settled, _ in self._judged(model, record, request.target):
                gpu = settled.launch.service.gpu
                yield ModelPlan(as_loaded(case, gpu.arch), gpu, settled.launch, settled.trial, self.service)

    def suits(
        self, models: Sequence[ModelDescription], record: Record, target: Target, may_run: bool = True
    ) -> bool:
        """Whether a stack that serves the target serves these models there."""
        return not errors(on_driver(self.verdict(models, record, target, may_run).findings, target.driver))


def with_models(outcome: Outcome, judged: Sequence[tuple[ModelJudge, Request]]) -> Outcome:
    """The outcome with what holds for the models of each request, all of which its stack serves."""
    record = outcome.stack.record
    findings = list(outcome.findings)
    # Where no data says whose the kernels are, the warning stands.
    if all(
        request.models and affected_models(record, request.target, judge.cases.catalog)
        for judge, request in judged
    ):
        findings = [_not_needed(f) if is_kernel_warning(f, record) else f for f in findings]
    lowest = outcome.min_driver or 0
    not_judged = list(outcome.not_judged)
    plans: dict[object, ModelPlan] = {}
    for judge, request in judged:
        verdict = judge.verdict(request.models, record, request.target)
        whose = f"{judge.service}: " if judge.service else ""
        lowest = max(lowest, min_driver(verdict.findings) or 0)
        findings += (
            replace(finding, message=whose + finding.message)
            for finding in on_driver(verdict.findings, request.target.driver)
        )
        not_judged += (whose + sentence for sentence in verdict.not_judged)
        plans |= {(plan.service, plan.model, plan.gpu): plan for plan in judge.plans(request, record)}
    return replace(
        outcome,
        min_driver=lowest or None,
        findings=tuple(on_driver(findings, outcome.target.driver or lowest)),
        not_judged=tuple(dict.fromkeys(not_judged)),
        models=tuple(plans.values()),
    )


def named(finding: Finding, model: ModelDescription, among: Sequence[ModelDescription]) -> Finding:
    if len(among) == 1:
        return finding
    return replace(finding, message=f"{model.name}: {finding.message}")


def _not_needed(warning: Finding) -> Finding:
    remedy = "No model that was named is known to launch them."
    return replace(warning, severity="note", remedy=remedy)
