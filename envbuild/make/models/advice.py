"""Why a release does not serve a model, and what would: a driver, a release, an engine or more cards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.version import Version

from envbuild.findings import Finding, errors, min_driver, on_driver
from envbuild.make.models.plan import ModelJudge, named
from envbuild.make.outcome import NoSoundStack
from envbuild.matrix.ladder import Step
from envbuild.matrix.select import Matrix, choose
from envbuild.models.knowledge import TRANSFORMERS
from envbuild.resolve.request import Request
from envbuild.rules.judge import waive
from envbuild.rules.models.judge import judge_model
from envbuild.rules.models.support import releases_with
from envbuild.rules.models.transformers import out_of_bounds
from envbuild.rules.requirements import parse_all


def overrides_transformers(request: Request) -> bool:
    """Then the user has chosen its version, whatever the engine's bounds are."""
    return any(requirement.name == TRANSFORMERS for requirement in parse_all(request.inputs.overrides))


def release_errors(judge: ModelJudge, request: Request, version: str) -> list[Finding]:
    """The errors, for all drivers, that a release shows before it is resolved."""
    target, found = request.target, []
    for model in request.models:
        case = judge.cases.of_release(
            model, request.engine, version, None if request.variant else target.platform
        )
        subject = replace(case.subject, serve_args=judge.own.serve_args)
        findings = [*judge_model(model, subject, target.gpus, judge.cases.knowledge).findings]
        if not overrides_transformers(request):
            findings += out_of_bounds(case)
        found += [named(f, model, request.models) for f in errors(waive(findings, request.inputs.allow))]
    return found


def model_refusal(
    judge: ModelJudge,
    request: Request,
    version: str,
    failing: Sequence[Finding],
    passed_over: Sequence[Step],
    matrix: Matrix,
) -> NoSoundStack:
    first, engine = failing[0], request.engine
    ways = [
        *_newer_driver(judge, request, passed_over),
        *_other_release(judge, request),
    ] or [_unsound_release(judge, request, version, passed_over) or first.remedy]
    if first.code != "checkpoint" and (others := list(_other_engines(judge, request, matrix))):
        ways.append(f"Not ruled out: {', '.join(f'--engine {name}' for name in others)}.")
    names = " and ".join(model.name for model in request.models)
    message = f"No sound {engine.name}{request.specifier} stack for {names} on {request.target}."
    message += f" [{first.code}] {first.message}"
    return NoSoundStack(message, engine.name, version, failing, " ".join(ways).strip())


def _newer_driver(judge: ModelJudge, request: Request, passed_over: Sequence[Step]) -> Iterator[str]:
    """Of the releases that only the driver rules out, the newest of those that ask least."""
    cures: dict[int, str] = {}
    for step in (step for step in passed_over if step.min_driver):
        found = release_errors(judge, request, step.version)
        if all(finding.needs_driver for finding in found):
            cures.setdefault(max(step.min_driver or 0, min_driver(found) or 0), step.version)
    if cures:
        yield f"With driver {min(cures)} or newer, {request.engine.name} {cures[min(cures)]} has the model."


def _having(judge: ModelJudge, request: Request) -> list[str]:
    """The releases that implement every model themselves, newest first."""
    engine = request.engine
    cases = (judge.cases.of_release(model, engine, engine.oldest, None) for model in request.models)
    each = [set(releases_with(case, engine.package)) for case in cases]
    return sorted(set.intersection(*each), key=Version, reverse=True)


def _other_release(judge: ModelJudge, request: Request) -> Iterator[str]:
    """One outside the request's range, or one before the engine's `oldest` if no later one has the model."""
    engine, having = request.engine, _having(judge, request)
    recent = [version for version in having if Version(version) >= Version(engine.oldest)]
    for version in [v for v in recent if not request.allows(v)] if recent else having:
        if not on_driver(release_errors(judge, request, version), request.target.driver):
            yield f"{engine.name} {version} has the model: try --engine {engine.name}=={version}."
            return


def _unsound_release(
    judge: ModelJudge, request: Request, refused: str, passed_over: Sequence[Step]
) -> str | None:
    """The newest release that has what the `refused` one lacks, and why the search passed over it too."""
    having = _having(judge, request)
    for step in passed_over:
        if not step.finding or step.version not in having or step.version == refused:
            continue
        if refused not in having or not release_errors(judge, request, step.version):
            why = f"{step.finding.message} {step.finding.remedy}"
            return f"{request.engine.name} {step.version} has it, but fails here: {why}"
    return None


def _other_engines(judge: ModelJudge, request: Request, matrix: Matrix) -> Iterator[str]:
    """Those whose shipped stack for the target has the models, if need be with added packages."""
    target = request.target
    for ladders in matrix.all_ladders():
        if ladders.engine == request.engine.name or ladders.platform != target.platform:
            continue
        other = replace(request, engine=judge.cases.catalog.engine(ladders.engine))
        steps = [choose(ladders.archs.get(str(arch), ()), target.driver) for arch in target.archs]
        if all(
            step and not on_driver(release_errors(judge, other, step.version), target.driver)
            for step in steps
        ):
            yield ladders.engine
