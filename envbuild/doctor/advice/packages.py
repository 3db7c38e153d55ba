"""Which package to add or change, from the name of a missing extra, module or library."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.requirements import Requirement

from envbuild.doctor.case import Advised, Case, Cure
from envbuild.doctor.culprits import packages_in
from envbuild.doctor.unknowns import with_unjudged_gpu_code
from envbuild.logs.signatures import Match
from envbuild.models.knowledge import TRANSFORMERS
from envbuild.rules.requirements import parse_all, requirements_of
from envbuild.wheels.facts import Facts

_FROM_WHEELS = re.compile(r"lib(?:cu(?!rl|ps)|nv|nccl|torch|c10)")
_MOST_NAMED = 8


def extra(match: Match, case: Case) -> Advised | None:
    name, wanted = match.groups.get("package", ""), match.groups.get("extra")
    if not wanted or not any(name == engine.package for engine in case.catalog.engines.values()):
        return Advised(match.finding, None)
    pin = f"=={case.builds.versions[name]}" if name in case.builds.versions else ""
    finding = replace(match.finding, remedy=f"Install '{name}[{wanted}]{pin}'.", package=name)
    return Advised(finding, Cure(requirements=(f"{name}[{wanted}]",)))


def _engine_facts(case: Case) -> Facts | None:
    """The installed release's, else the newest one's."""
    if case.engine is None:
        return None
    name = case.engine.package
    return case.builds.wheels.get(name) or next(reversed(case.source.summaries.wheels(name)), None)


def _required_by(facts: Facts, case: Case, extras: tuple[str, ...] = ()) -> dict[str, Requirement]:
    python = case.environment.python or case.catalog.system.python
    return {r.name: r for r in requirements_of(facts, python, case.environment.cpu, extras)}


def _extras_with(name: str, facts: Facts) -> Iterator[str]:
    for requirement in parse_all(facts.requires):
        if requirement.name == name and (found := re.search(r'extra == "([\w-]+)"', str(requirement.marker))):
            yield found[1]


def module(match: Match, case: Case) -> Advised | None:
    """A module that cannot be imported: a dependency, an extra's, a known optional one, or a stranger."""
    written = match.groups.get("module")
    if not written:
        return None
    name = case.vocabulary.package_of(written, case.builds.versions)
    finding = replace(match.finding, package=name, remedy=f"Install {name}.")
    if name in case.environment.packages and name not in case.environment.inferred:
        message = f"{written} cannot be imported, although {case.named(name)} is listed."
        remedy = "Run the engine with the Python that the list came from, or reinstall the package."
        return Advised(replace(finding, message=message, remedy=remedy), None)
    if facts := _engine_facts(case):
        required = _required_by(facts, case)
        if name in required or name == facts.name:
            wanted = f"{name}{required[name].specifier}" if name in required else name
            return Advised(replace(finding, remedy=f"Install '{wanted}'."), Cure())
        if found := next((e for e in _extras_with(name, facts) if e not in ("all", "dev", "test")), None):
            remedy = f"Install '{facts.name}[{found}]', which brings {name}."
            return Advised(replace(finding, remedy=remedy), Cure(requirements=(f"{facts.name}[{found}]",)))
    if name in case.vocabulary.optional:
        return Advised(finding, Cure(requirements=(name,)))
    if case.vocabulary.has_gpu_code(name):
        return Advised(replace(finding, remedy=f"Install a build of {name} for {case.named('torch')}."), None)
    return Advised(match.finding, None)


def requirement(match: Match, case: Case) -> Advised | None:
    """A package that lacks a name: the engine's own range for it, or else who imports it."""
    name = case.vocabulary.package_of(match.groups.get("module", ""), case.builds.versions)
    importer = next((package for package in packages_in(case.failure, case) if package != name), None)
    message = (
        f"{case.named(importer) if importer else 'Code'} uses a name that {case.named(name)} does not have."
    )
    finding = replace(match.finding, message=message, package=name)
    if case.engine and name == case.engine.package:
        if importer is None and not any(name == package for package in packages_in(case.failure, case)):
            remedy = (
                f"Use the release of {name} that the calling code was written for, and check that no "
                f"folder named {name} beside the script hides the package."
            )
        elif importer is None:
            remedy = f"Reinstall {name} afresh: its files are of two releases, or a checkout hides it."
            return Advised(replace(finding, remedy=remedy), Cure())
        else:
            remedy = f"Use releases of {importer} and {name} that were made for each other."
        return Advised(replace(finding, remedy=remedy), None)
    facts = _engine_facts(case)
    wanted = _required_by(facts, case).get(name) if facts else None
    version = case.builds.versions.get(name)
    if (
        facts
        and wanted
        and facts.name in case.builds.wheels
        and (wanted.specifier and not (version and wanted.specifier.contains(version, prereleases=True)))
    ):
        finding = replace(
            finding, remedy=f"Install '{name}{wanted.specifier}', as {case.named(facts.name)} requires."
        )
    elif importer:
        finding = replace(finding, remedy=f"Use the {name} of {importer}'s own time, or update {importer}.")
    elif facts:
        remedy = (
            f"If {facts.name} is what imports it, use the {name} of {facts.name}'s own time, or update "
            f"{facts.name}. An open range lets in later releases, of which `pip check` does not complain."
        )
        finding = replace(finding, remedy=remedy)
    # A stack has the dependencies of its engine's time, and none of the user's other packages.
    return Advised(finding, Cure() if facts and (importer in (None, facts.name) or wanted) else None)


def caller(match: Match, case: Case) -> Advised | None:
    """Which package called the engine in a way that this release does not have."""
    engine = case.engine.package if case.engine else None
    other = next((package for package in packages_in(case.failure, case) if package != engine), None)
    if engine is None or other is None:
        return None
    remedy = f"Install the {engine} that {case.named(other)} asks for, or change {other}'s version."
    return Advised(replace(match.finding, remedy=remedy, package=other), None)


def at_least(match: Match, case: Case) -> Advised | None:
    """The report names the package, so it is never added to a stack."""
    name, wanted = match.groups.get("package", ""), match.groups.get("wanted")
    name = case.vocabulary.package_of(name, case.builds.versions)
    finding = replace(match.finding, package=name, remedy=f"Install '{name}>={wanted}'.")
    facts = _engine_facts(case)
    # Only transformers' releases are known well enough to say that the engine allows a later one.
    is_curable = name == TRANSFORMERS and facts is not None and wanted is not None
    return Advised(finding, Cure(constraints=(f"{name}>={wanted}",)) if is_curable else None)


def suspects(match: Match, case: Case) -> Advised | None:
    """A fault in device code with no path may lie in the user's own packages, which no stack replaces."""
    own, _ = with_unjudged_gpu_code(case, ())
    if match.finding.package or not own:
        return None
    named = ", ".join(map(case.named, own[:_MOST_NAMED]))
    message = f"{match.finding.message} The text does not show which. These were not judged: {named}."
    remedy = "Run `envbuild doctor` in that environment, or again with the whole traceback."
    return Advised(replace(match.finding, message=message, remedy=remedy), None)


def soname(match: Match, case: Case) -> Advised | None:
    library = match.groups.get("library", "")
    finding = match.finding
    users = [f.name for f in case.builds.wheels.values() if any(library in lib.needs for lib in f.libraries)]
    own = [name for engine in case.engines for name in engine.own_packages if name in users]
    if (
        user := finding.package
        if finding.package in users
        else None
        if finding.package
        else next(iter(own), None)
    ):
        finding = replace(
            finding, package=user, message=f"{case.named(user)} links {library}. {finding.message}"
        )
    if finding.code == "cuda-mix" and user:
        major = match.groups.get("major")
        remedy = f"Use a build of {user} for the CUDA version of the rest, or a torch for CUDA {major}."
        finding = replace(finding, remedy=remedy)
    if _FROM_WHEELS.match(library):
        return Advised(finding, Cure())
    if package := {**case.vocabulary.debian, **case.catalog.system.debian}.get(library):
        # `make` adds what the engine's own libraries link.
        cure = Cure() if own else Cure(apt=(package,))
        return Advised(
            replace(finding, remedy=f"Install the system package {package} (Debian's name)."), cure
        )
    return Advised(finding, None)
