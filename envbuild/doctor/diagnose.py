"""The library's entry point: a report or an installed environment in, a Diagnosis out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog, load_catalog
from envbuild.doctor import live
from envbuild.doctor.account.unjudged import unjudged_text
from envbuild.doctor.builds import Builds, find_builds, is_decisive
from envbuild.doctor.case import Case
from envbuild.doctor.compilers import compiler_findings
from envbuild.doctor.crash import survived
from envbuild.doctor.culprits import with_culprit, with_culprits_read
from envbuild.doctor.deployed import container_findings, unread_files
from envbuild.doctor.environment import Environment
from envbuild.doctor.evidence import read_log
from envbuild.doctor.image.report import ImageReport
from envbuild.doctor.judging import engines_of, judge_builds
from envbuild.doctor.make_line import FROM_MATRIX_ONLY, MakeLine
from envbuild.doctor.model import FoundModel, folder_findings, given_model, model_verdict, reported_model
from envbuild.doctor.pasted import read_environment
from envbuild.doctor.prescription import Prescription, prescribe
from envbuild.doctor.resolving import resolve_ranges
from envbuild.doctor.shipped import Tried
from envbuild.doctor.skew import skew_findings
from envbuild.doctor.source import FactsSource
from envbuild.doctor.trials import Trialled, check_can_try, try_prescription, try_report
from envbuild.doctor.unknowns import unknowns
from envbuild.doctor.verdict import weigh, without_unexplained
from envbuild.errors import InputError
from envbuild.findings import Finding, errors
from envbuild.index.settings import load_settings
from envbuild.logs.signatures import Match
from envbuild.models.knowledge import ModelKnowledge
from envbuild.progress import SILENT, Progress
from envbuild.resolve.supply import Sources

if TYPE_CHECKING:
    from envbuild.doctor.image.examined import Examined


class Diagnosis(Struct, frozen=True):
    """`findings` has the likeliest cause first. `environment` includes what exact pins imply."""

    environment: Environment
    findings: tuple[Finding, ...]
    unknown: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    """The packages of the engines that were judged."""
    evidence: tuple[Match, ...] = ()
    prescription: Prescription | None = None
    trials: tuple[Tried, ...] = ()
    image: ImageReport | None = None

    @property
    def fix(self) -> str | None:
        """The smallest change that removes the first error; None if there is no error."""
        return next((finding.remedy for finding in errors(self.findings)), None)


def diagnose(
    report: bytes | str | None = None,
    *,
    python: Path | None = None,
    image: str | None = None,
    platform: str | None = None,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    cuda: str | None = None,
    model: Path | str | None = None,
    try_model: bool = False,
    matrices: Sequence[Path] = (),
    offline: bool = False,
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    out: Path = Path(),
    progress: Progress = SILENT,
) -> Diagnosis:
    """Diagnose the text `report`, or an `image`, or else the environment of `python` (default: this one).

    `gpus` and `driver` or `cuda` replace what is read or detected. `model`, a folder or a hub id,
    replaces the one that the report names. With `try_model`, the engine is started on the simulated GPU.
    Nothing is written: `out` has the stored trials, and goes into the `make` command that is suggested.
    """
    if sum(subject is not None for subject in (report, python, image)) > 1:
        raise InputError("usage", "Give only one of a report, --python and --image.")
    if platform is not None and image is None:
        raise InputError("usage", "--platform goes with --image, and chooses among an index's images.")
    catalog = load_catalog(matrices)
    given = _given(gpus, driver, cuda, catalog)
    found = given_model(model, offline) if model else None
    log = read_log(report or "", catalog)
    builds, packages = None, {}
    examined: Examined | None = None
    if image is not None:
        from envbuild.doctor.image.opening import Settled, examine

        opened = examine(image, platform, given, catalog, offline, progress)
        if isinstance(opened, Settled):
            return Diagnosis(given, opened.findings, (opened.unknown,), image=opened.report)
        examined, environment, builds = opened, opened.environment, opened.builds
    elif report is not None:
        environment = read_environment(log.text, catalog, log.containers)
        if not (log.matches or log.failure or found or log.containers or log.may_tell_of_trouble):
            _require_an_environment(environment, catalog)
    elif packages := _installed(python, catalog, required=found is None or python is not None):
        environment, builds = live.read_live(packages, catalog, progress)
    else:
        environment = Environment()
    environment = _overlaid(environment, given, model)
    found = found or reported_model(environment.model, offline)

    source = FactsSource(environment, catalog, load_settings(index_url, find_links, offline), progress)
    unresolvable: list[Finding] = []
    if not log.shows_trouble:
        # What ran, and failed, need not be what the ranges give today.
        environment, unresolvable = resolve_ranges(environment, source, catalog)
    builds = builds or find_builds(environment, source, catalog)
    engines = engines_of(environment, builds, catalog)
    case = Case(
        environment, builds, engines, source, catalog, ModelKnowledge(catalog), log.failure, found.description
    )
    matches = [with_culprit(match, case) for match in log.matches]
    case, judged = judge_builds(with_culprits_read(case, matches), matches)
    judged += [*unresolvable, *skew_findings(case)]
    for engine in (engine for engine in engines if engine.package in packages):
        version, info = packages[engine.package]
        judged += compiler_findings(engine, version, environment.python, live.prefixes(info))
    if examined:
        judged = examined.judge(case, judged)
    of_model, model_unknown = _judge_model(found, case)

    in_files = list(container_findings(log, case))
    verdict = weigh(case, [*of_model, *judged], replace(log, matches=matches), in_files)
    blamed = [match.finding.package for match in matches if match.signature.confirms]
    line = MakeLine(case, found.name, matrices, out)
    if examined:
        line, blamed = examined.moving_over(line, judged), [*examined.owners.names]
    options = FROM_MATRIX_ONLY
    if try_model:
        check_can_try(case)
        sources = Sources(index_url, (), tuple(find_links))
        options = replace(options, offline=offline, try_model=True, sources=sources)
    of_report = try_report(line, verdict.errors, log, options, progress)
    if of_report.accounts_for(log):
        verdict = without_unexplained(verdict)
    prescription = prescribe(verdict.errors, verdict.in_log, line)
    if (
        errors(of_report.findings)
        and of_report.is_cured
        and all(error.cure is None for error in verdict.errors)
    ):
        prescription = Prescription("No other stack is needed: this release starts with other flags.")
    of_prescription = Trialled()
    if try_model:
        prescription, of_prescription = try_prescription(prescription, line, options, progress)
    # With no release to judge the model on, what is known is whether any release would serve it.
    on_any_release = prescription.refusal if case.model and not case.engine_version else ()
    return Diagnosis(
        _with_implied(environment, builds),
        (*on_any_release, *_with_stops(verdict.findings, of_report)),
        (
            *unknowns(case, judged, blamed),
            *(examined.unknown(judged, try_model) if examined else ()),
            *model_unknown,
            *survived(log, case),
            *unjudged_text(log),
            *unread_files(log, case),
            *of_report.unknown,
            *of_prescription.unknown,
        ),
        tuple(engine.package for engine in engines),
        verdict.evidence,
        prescription,
        (*of_report.tried, *of_prescription.tried),
        examined.report(case, judged) if examined else None,
    )


def _with_stops(findings: Sequence[Finding], trialled: Trialled) -> list[Finding]:
    """A trial's stop comes after the errors that have a cause, unless it has a better cure."""
    stops, at = trialled.findings, sum(finding.code != "unexplained" for finding in errors(findings))
    if trialled.is_cured and trialled.refutes_a_remedy:
        at = 0
    is_error = bool(errors(stops))
    return [*findings[:at], *stops, *findings[at:]] if is_error else [*findings, *stops]


def _judge_model(found: FoundModel, case: Case) -> tuple[list[Finding], list[str]]:
    """The check of a folder's files names each that is missing, so the rules' word on that is left out."""
    verdict = model_verdict(case, case.builds.wheels, case.builds.versions, case.builds.complete)
    of_files = folder_findings(found, case)
    checked = {finding.code for finding in errors(of_files)}
    findings = [*of_files, *(finding for finding in verdict.findings if finding.code not in checked)]
    open_questions = (f"model: not judged. {sentence}" for sentence in verdict.not_judged)
    return findings, [*found.unknown, *open_questions]


def _given(gpus: Sequence[str], driver: str | None, cuda: str | None, catalog: Catalog) -> Environment:
    branch = catalog.cuda.parse_driver(driver, cuda)
    return Environment(
        gpus=catalog.gpus.parse_all(gpus),
        driver=driver.strip().lstrip("rR") if driver else str(branch) if branch else None,
    )


def _overlaid(environment: Environment, given: Environment, model: Path | str | None) -> Environment:
    replaced = {"gpus": given.gpus, "driver": given.driver}
    return replace(
        environment,
        gpus=given.gpus or environment.gpus,
        sized_gpus=() if given.gpus else environment.sized_gpus,
        gpu_count=None if given.gpus else environment.gpu_count,
        vendor=None if given.gpus else environment.vendor,
        driver=given.driver or environment.driver,
        model=environment.model or (str(model) if model else None),
        inferred={key: how for key, how in environment.inferred.items() if not replaced.get(key)},
    )


def _require_an_environment(environment: Environment, catalog: Catalog) -> None:
    stated = [
        key for key in ("gpus", "driver") if getattr(environment, key) and key not in environment.inferred
    ]
    named = {**environment.packages, **environment.ranges}
    if not (stated or environment.engine or environment.vendor or _has_stack(named, catalog)):
        raise InputError(
            "no-environment",
            "The text names no engine, no torch and no error. Add the output of `pip list` and "
            "`nvidia-smi`, or run `envbuild doctor` with no file in that environment.",
        )


def _has_stack(packages: Mapping[str, object], catalog: Catalog) -> bool:
    engines = {engine.package for engine in catalog.engines.values()}
    return any(
        name in engines or name.startswith("nvidia-cuda-") or is_decisive(name, catalog) for name in packages
    )


def _installed(python: Path | None, catalog: Catalog, required: bool) -> dict[str, tuple[str, Path]]:
    """envbuild often has an environment of its own, so the one that is active in the shell counts too."""
    active = [Path(folder) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (folder := os.environ.get(name))]
    for place in [python] if python else [None, *filter(Path.is_dir, active)]:
        if _has_stack(packages := live.installed(live.site_folders(place)), catalog):
            return packages
    if required:
        raise InputError(
            "no-environment",
            f"Neither an engine nor torch is installed in {python or 'this environment'}. Pass --python with "
            "the interpreter that serves, a report's file, or - to read one from standard input.",
        )
    return {}


def _with_implied(environment: Environment, builds: Builds) -> Environment:
    implied = {
        name: f"pinned by {owner} {builds.versions[owner]}"
        for name, owner in builds.pinned_by.items()
        if name not in environment.packages
    }
    return replace(
        environment,
        packages=dict(sorted(builds.versions.items())),
        inferred={**environment.inferred, **implied},
    )
