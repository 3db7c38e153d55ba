"""Whether a release of the engine removes every error that was found, and what it needs to do so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from envbuild.catalog.advisory import Advisory
from envbuild.catalog.conditions import version_matches
from envbuild.catalog.engine import Engine
from envbuild.doctor.case import Advised, Case, Cure
from envbuild.doctor.model import model_verdict
from envbuild.doctor.nearest import try_release
from envbuild.findings import Finding, errors, on_driver
from envbuild.models.knowledge import TRANSFORMERS

_IN_DEVICE_CODE = ("no-kernel", "driver-too-old")
_NEVER_BY_A_STACK = ("checkpoint", "does-not-fit", "tensor-parallel", "unexplained", "unsupported-vendor")


def cure_of_rule(finding: Finding, case: Case) -> Cure | None:
    """`make` applies the same rules, so a sound stack is free of most of what they find."""
    is_the_drivers = finding.needs_driver and case.environment.driver is None
    return None if finding.code in _NEVER_BY_A_STACK or is_the_drivers else Cure()


class Treatment(Struct, frozen=True):
    """The errors of a case, each with a cure. `in_log` are the codes of those that the log shows."""

    errors: Sequence[Advised]
    in_log: frozenset[str]
    engine: Engine
    case: Case

    @property
    def cure(self) -> Cure:
        """All the cures at once."""
        cures = [error.cure for error in self.errors if error.cure]
        return Cure(
            requirements=tuple(dict.fromkeys(line for cure in cures for line in cure.requirements)),
            constraints=tuple(dict.fromkeys(line for cure in cures for line in cure.constraints)),
            apt=tuple(dict.fromkeys(name for cure in cures for name in cure.apt)),
            engine_range=",".join(dict.fromkeys(cure.engine_range for cure in cures if cure.engine_range)),
        )

    def on_release(self, version: str, locked: Mapping[str, str] | None = None) -> Cure | None:
        """What this release needs beside it; None if it does not help. `locked` are a sound stack's pins."""
        if locked is None and any(version_matches(gone, version) for gone in self.case.unresolvable):
            return None
        cure = self.cure
        constraints = list(cure.constraints)
        for advisory in self._advisories():
            if not version_matches(advisory.when.packages.get(self.engine.package, "<0"), version):
                continue
            fix = advisory.fix
            if not (fix.constraints or fix.overrides or fix.serve_args or fix.env):
                return None
            if advisory.when.model or advisory.when.traits or advisory.when.in_log:
                constraints += fix.constraints
        if not version_matches(cure.engine_range, version) or not self._allows(version, constraints):
            return None
        if not self._is_sound(version, is_locked=locked is not None):
            return None
        unmet = (line for line in dict.fromkeys(constraints) if not _is_met(line, locked or {}))
        return replace(cure, constraints=tuple(unmet), engine_range="")

    def _advisories(self) -> list[Advisory]:
        found = {error.finding.advisory for error in self.errors}
        return [advisory for advisory in self.case.catalog.advisories if advisory.id in found]

    def _allows(self, version: str, constraints: Sequence[str]) -> bool:
        """Whether some transformers meets both the release's own bounds and the constraints."""
        knowledge, package = self.case.knowledge, self.engine.package
        ranges = [str(r.specifier) for r in map(Requirement, constraints) if r.name == TRANSFORMERS]
        if not ranges:
            return True
        own = knowledge.history(package).table("requires", version).get(TRANSFORMERS, "")
        ranges.append(f"=={version}" if package == TRANSFORMERS else own)
        releases = knowledge.history(TRANSFORMERS).releases
        return any(all(version_matches(wanted, release) for wanted in ranges) for release in releases)

    def _is_sound(self, version: str, is_locked: bool) -> bool:
        package = self.engine.package
        shown = [code for code in _IN_DEVICE_CODE if code in self.in_log]
        if shown and version == self.case.builds.versions.get(package) and self._blames_the_release():
            return False
        # A stack's image brings its own glibc.
        case = replace(self.case, environment=replace(self.case.environment, glibc=None))
        if is_locked and not shown:
            return True
        trial = try_release(package, version, case)
        if trial is None or not trial.is_free_of(*shown):
            return trial is None and is_locked
        verdict = model_verdict(self.case, trial.builds.wheels, {package: version})
        return not errors(on_driver(verdict.findings, case.environment.branch))

    def _blames_the_release(self) -> bool:
        """False where the user's torch, or a package that a stack does not have, is at fault."""
        builds = self.case.builds
        blamed = {error.finding.package for error in self.errors if error.finding.code in _IN_DEVICE_CODE}
        is_as_released = builds.unread.keys().isdisjoint({"torch", *self.engine.own_packages})
        return is_as_released and not blamed.isdisjoint({None, *self.engine.own_packages, *builds.pinned_by})


def _is_met(constraint: str, locked: Mapping[str, str]) -> bool:
    requirement = Requirement(constraint)
    return requirement.name in locked and requirement.specifier.contains(locked[requirement.name], True)
