"""The releases that have a model type, an architecture or a name that an error says is missing."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.conditions import version_matches
from envbuild.doctor.case import Advised, Case, Cure
from envbuild.doctor.culprits import packages_in
from envbuild.errors import did_you_mean
from envbuild.logs.signatures import Match
from envbuild.models.knowledge import TRANSFORMERS


def _range(releases: Sequence[str], package: str, case: Case) -> str:
    """Open at an end where the releases that were read are."""
    read = case.knowledge.history(package).releases
    lower = f">={releases[0]}" if releases[0] != read[0] else ""
    upper = f"<={releases[-1]}" if releases[-1] != read[-1] else ""
    return ",".join(filter(None, (lower, upper)))


def _engines_allowing(releases: Sequence[str], case: Case) -> list[str]:
    """The engine's releases that can be installed with one of these of transformers."""
    if case.engine is None or case.engine.package == TRANSFORMERS:
        return []
    history = case.knowledge.history(case.engine.package)
    bounds = {
        version: history.table("requires", version).get(TRANSFORMERS, "") for version in history.releases
    }
    return [
        v for v, wanted in bounds.items() if any(version_matches(wanted, release) for release in releases)
    ]


def _use_transformers(match: Match, releases: Sequence[str], case: Case) -> Advised | None:
    installed = case.knowledge.history(TRANSFORMERS).release(case.builds.versions.get(TRANSFORMERS, ""))
    wanted = _range(releases, TRANSFORMERS, case)
    if installed in releases or not wanted:
        return None
    remedy = f"Install '{TRANSFORMERS}{wanted}'."
    allowing = _engines_allowing(releases, case)
    if case.engine and case.engine_version and allowing:
        name = case.engine.package
        current = case.knowledge.history(name).release(case.engine_version)
        if current and current not in allowing:
            later = next((v for v in allowing if Version(v) > Version(current)), None)
            nearest = f">={later}" if later else f"<={allowing[-1]}"
            remedy += f" {case.named(name)} does not allow that; {name}{nearest} does."
    return Advised(replace(match.finding, remedy=remedy), Cure(constraints=(f"{TRANSFORMERS}{wanted}",)))


def model_type(match: Match, case: Case) -> Advised | None:
    name, knowledge = match.groups.get("model_type", ""), case.knowledge
    if releases := knowledge.with_model_type(TRANSFORMERS, name):
        return _use_transformers(match, releases, case) or _not_the_listed_one(match)
    package = case.engine.package if case.engine else TRANSFORMERS
    if own := knowledge.with_model_type(package, name):
        wanted = _range(own, package, case)
        remedy = f"No transformers has it, and {package} brings it itself: use '{package}{wanted}'."
        return Advised(replace(match.finding, remedy=remedy), Cure(engine_range=wanted))
    history = knowledge.history(TRANSFORMERS)
    hint = did_you_mean(name, history.table("model_types", history.releases[-1]))
    remedy = f"No release up to {history.releases[-1]} has it.{hint}"
    if flag := case.options.flag("trust") if case.engine else "trust_remote_code=True":
        remedy += f" If the model brings its own code, pass {flag}."
    return Advised(replace(match.finding, remedy=remedy), None)


def _not_the_listed_one(match: Match) -> Advised:
    remedy = "The transformers that is listed has it. Check that the engine runs in that environment."
    return Advised(replace(match.finding, remedy=remedy), None)


def import_name(match: Match, case: Case) -> Advised | None:
    module, name = match.groups.get("module") or TRANSFORMERS, match.groups.get("name")
    releases = case.knowledge.with_import(module, name)
    importer = next((package for package in packages_in(case.failure, case) if package != TRANSFORMERS), None)
    paths = case.failure.paths if case.failure else ()
    is_models = any("transformers_modules" in path for path in paths)
    is_engines = not is_models and case.engine is not None and importer in (None, case.engine.package)
    advised = _use_transformers(match, releases, case) if releases else None
    if advised is None:
        finding = match.finding
        if releases:
            remedy = (
                "The transformers that is listed has it, so its own import failed. Look above for that error."
            )
            finding = replace(finding, remedy=remedy)
        return Advised(finding, Cure() if is_engines and not releases else None)
    # A stack's engine goes with its own transformers. The model's code, or another package, stays as it is.
    return Advised(advised.finding, Cure()) if is_engines and paths else advised


def architecture(match: Match, case: Case) -> Advised | None:
    name, knowledge = match.groups.get("architecture", ""), case.knowledge
    package = case.engine.package if case.engine else None
    finding = replace(match.finding, package=package)
    if package and (releases := knowledge.with_architecture(package, name)):
        wanted = _range(releases, package, case)
        if knowledge.history(package).release(case.engine_version or "") in releases:
            message = f"{case.named(package)} has the architecture {name}, so its module failed to import."
            remedy = "Look above this line for that error, and run `pip check`."
            return Advised(replace(finding, message=message, remedy=remedy), None)
        return Advised(replace(finding, remedy=f"Use '{package}{wanted}'."), Cure(engine_range=wanted))
    others = [
        f"{engine.package}{_range(releases, engine.package, case)}"
        for engine in case.catalog.engines.values()
        if (releases := knowledge.with_architecture(engine.package, name))
    ]
    lead = f"No release of {package} has it. " if package else ""
    remedy = f"These have it: {'; '.join(others)}." if others else "Check `architectures` in its config.json."
    return Advised(replace(finding, remedy=lead + remedy), None)


def config_class(match: Match, case: Case) -> Advised | None:
    """A config class is named after its model, which the engine may not have at all."""
    family = match.groups.get("family")
    if not family or case.engine is None:
        return None
    package, history = case.engine.package, case.knowledge.history(case.engine.package)
    current = history.release(case.engine_version or "")
    releases = [
        version
        for version in history.releases
        if any(name.startswith(f"{family}For") for name in history.table("architectures", version))
    ]
    if current is None or not releases or current in releases:
        return None
    wanted = _range(releases, package, case)
    finding = replace(
        match.finding,
        code="model-unsupported",
        message=f"{case.named(package)} has no {family} model, and so misreads its config.",
        remedy=f"Use '{package}{wanted}'.",
        package=package,
    )
    return Advised(finding, Cure(engine_range=wanted))


def preferred_back_end(match: Match, case: Case) -> Advised | None:
    """Without the model's config, its name is compared with those of the architectures."""
    package, history = match.finding.package or "", case.knowledge.history(match.finding.package or "")
    name = case.model.architecture if case.model else None
    if name is None and history.releases:
        written = re.sub(
            r"[^a-z0-9]", "", (case.environment.model or "").rstrip("/").rpartition("/")[2].lower()
        )
        known = history.table("architectures", history.releases[-1])
        stems = {re.sub(r"For[A-Z]\w+|_", "", each).lower(): each for each in known}
        name = stems.get(max((stem for stem in stems if written.startswith(stem)), key=len, default=""))
    if name is None:
        return None
    releases = case.knowledge.with_architecture(package, name, preferred=True)
    if history.release(case.engine_version or "") in releases:
        return None
    remedy = f"TurboMind has {name} in '{package}{_range(releases, package, case)}'." if releases else ""
    remedy = remedy or f"No release's TurboMind has {name}."
    return Advised(
        replace(match.finding, remedy=f"{remedy} To accept the other, pass --backend pytorch."), None
    )
