"""The walk down an engine's releases to the newest sound stack that serves the user's models.

A release is first judged by its own source, which costs nothing. Only one that passes is looked up in
the matrix, or else resolved.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.version import Version

from envbuild.errors import SurroundingsError
from envbuild.findings import Finding, errors, min_driver, on_driver
from envbuild.make.models.advice import model_refusal, overrides_transformers, release_errors
from envbuild.make.models.plan import ModelJudge
from envbuild.make.outcome import RUN_ONLINE
from envbuild.make.shipped import Answer
from envbuild.make.stock import Stock
from envbuild.matrix.ladder import Step
from envbuild.models.knowledge import TRANSFORMERS
from envbuild.resolve.request import Request
from envbuild.rules.models.machines import INFINIBAND
from envbuild.rules.models.needs import missing_requirements
from envbuild.rules.models.support import releases_with
from envbuild.rules.models.transformers import better_transformers
from envbuild.stack.record import Record

if TYPE_CHECKING:
    from envbuild.make.models.live import LiveReleases

# No other release has more memory, or the checkpoint's missing files.
_FINAL = ("does-not-fit", "tensor-parallel", "checkpoint")


class ModelSearch:
    def __init__(self, request: Request, judge: ModelJudge, stock: Stock) -> None:
        self._request, self._judge, self._stock, self._matrix = request, judge, stock, stock.matrix
        self._plain = stock.answer(request)
        self._offline: SurroundingsError | None = None

    def answer(self) -> Answer:
        """Raises NoSoundStack if a model is the reason that there is none."""
        request, plain = self._request, self._plain
        if plain and plain.sealed is None:
            return plain
        passed_over = list(plain.passed_over if plain else ())
        for_models: list[Step] = []
        for version in self._versions():
            # Each further trial installs a whole stack, so only the few releases of the matrix get one.
            if any(
                step.finding and step.finding.code == "model-fails" for step in for_models
            ) and not self._is_shipped(version):
                continue
            found = release_errors(self._judge, request, version)
            if not self._failing(found):
                answer = self._amended(self._stack_of(version))
                passed_over += answer.passed_over
                if answer.sealed is None:
                    continue
                found = self._errors(answer.sealed.record)
                if not self._failing(found):
                    return replace(answer, passed_over=tuple(passed_over), later=self._suiting(answer.later))
            failing = self._failing(found)
            for_models.append(Step(version, min_driver=_curing_driver(failing), finding=failing[0]))
            passed_over.append(for_models[-1])
            if any(finding.code in _FINAL for finding in failing):
                raise model_refusal(self._judge, request, version, failing, passed_over, self._matrix)
            if failing[0].code == "model-unsupported" and not self._in_an_older_release(version):
                break
        if self._offline:
            raise self._offline
        if not for_models:
            return Answer(tuple(passed_over))
        newest = for_models[0]
        assert newest.finding
        raise model_refusal(self._judge, request, newest.version, [newest.finding], passed_over, self._matrix)

    @cached_property
    def _live(self) -> LiveReleases:
        # The index client and the resolver take longer to import than a shipped answer takes in all.
        from envbuild.make.models.live import LiveReleases

        return LiveReleases(self._stock.search_tools(self._request), self._judge.cases.knowledge)

    def _versions(self) -> Iterator[str]:
        """Newest first, from the newest that is sound without a model."""
        request, engine = self._request, self._request.engine
        if not (self._plain and self._plain.sealed):
            yield from self._live.versions(request)
            return
        newest = self._plain.sealed.record.version
        yield newest
        for version in reversed(self._judge.cases.knowledge.history(engine.package).releases):
            if Version(engine.oldest) <= Version(version) < Version(newest) and request.allows(version):
                yield version

    def _in_an_older_release(self, version: str) -> bool:
        """No older release's fallback to Transformers does better than a newer one's."""
        request = self._request
        cases = [
            self._judge.cases.of_release(model, request.engine, version, None) for model in request.models
        ]
        firsts = [releases_with(case, request.engine.package)[:1] for case in cases]
        return all(first and Version(first[0]) < Version(version) for first in firsts)

    def _is_shipped(self, version: str) -> bool:
        ladders = self._matrix.ladders(self._request.engine.name, self._request.target.platform)
        steps = (step for ladder in (ladders.archs.values() if ladders else ()) for step in ladder)
        return any(step.stack and step.version == version for step in steps)

    def _stack_of(self, version: str) -> Answer:
        plain = self._plain
        if plain and plain.sealed and plain.sealed.record.version == version:
            return replace(plain, passed_over=())
        return (plain and self._stock.release(version, self._request)) or self._resolved(
            self._request, version
        )

    def _resolved(self, request: Request, version: str) -> Answer:
        """Offline, a release that cannot be resolved gives way to an older one that is shipped."""
        package = request.engine.package
        if self._offline is None:
            try:
                return self._live.answer(request, version)
            except SurroundingsError as error:
                if error.code != "offline":
                    raise
                message = (
                    f"{package} {version} may serve the model, but must be resolved. Run without --offline."
                )
                self._offline = SurroundingsError("offline", message)
        message = f"{package} {version} may serve the model, but cannot be resolved offline."
        finding = Finding("unresolvable", "error", message, RUN_ONLINE, package)
        return Answer((Step(version, finding=finding),))

    def _amended(self, answer: Answer) -> Answer:
        """The same release, with the packages, the transformers and the libraries that the models need."""
        if answer.sealed is None:
            return answer
        request, record = self._request, answer.sealed.record
        if answer.matrix_date is None and TRANSFORMERS in record.versions:
            self._live.read(TRANSFORMERS, record.versions[TRANSFORMERS])
        cases = [self._judge.cases.of_record(model, record) for model in request.models]
        extras = {line for case in cases for line in missing_requirements(case, request.target.archs)}
        constraints = {line for case in cases if (line := better_transformers(case))}
        if overrides_transformers(request):
            constraints = set()
        apt = self._for_infiniband(record)
        if not (extras or constraints or apt):
            return answer
        inputs = replace(
            request.inputs,
            extras=tuple(sorted({*request.inputs.extras, *extras})),
            constraints=tuple(sorted({*request.inputs.constraints, *constraints})),
            apt=tuple(sorted({*request.inputs.apt, *apt})),
        )
        request = replace(request, inputs=inputs)
        in_stock = None if extras or constraints else self._stock.release(record.version, request)
        amended = in_stock or self._resolved(request, record.version)
        return replace(amended, passed_over=(*answer.passed_over, *amended.passed_over))

    def _for_infiniband(self, record: Record) -> tuple[str, ...]:
        request = self._request
        found = self._judge.verdict(request.models, record, request.target, may_run=False).findings
        is_lacking = any(finding.package == INFINIBAND for finding in errors(found))
        return self._judge.cases.catalog.infiniband if is_lacking else ()

    def _errors(self, record: Record) -> list[Finding]:
        return errors(self._judge.verdict(self._request.models, record, self._request.target).findings)

    def _failing(self, found: list[Finding]) -> list[Finding]:
        """What no driver cures comes first, since a new driver would not be enough."""
        return sorted(on_driver(found, self._request.target.driver), key=lambda f: f.needs_driver is not None)

    def _suiting(self, later: tuple[Step, ...]) -> tuple[Step, ...]:
        """Of the stacks for older drivers, those that serve the models as they are."""
        request = self._request
        if request.target.driver:
            return ()
        return tuple(
            step
            for step in later
            if step.stack
            and self._judge.suits(
                request.models,
                self._matrix.stack(step.stack).record,
                replace(request.target, driver=step.min_driver),
                may_run=False,
            )
        )


def _curing_driver(failing: list[Finding]) -> int | None:
    return min_driver(failing) if all(finding.needs_driver for finding in failing) else None
