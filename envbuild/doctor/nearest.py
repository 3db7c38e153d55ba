"""The smallest change of version that removes a fault, found by judging the shipped summaries."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace
from packaging.version import Version

from envbuild.data.catalog import Catalog
from envbuild.doctor.builds import Builds, find_builds
from envbuild.doctor.environment import Environment
from envbuild.doctor.source import FactsSource
from envbuild.rules.finding import Finding, errors, on_driver
from envbuild.rules.judge import judge
from envbuild.rules.subject import Subject

_BY_RELEASE = ("no-kernel", "driver-too-old", "no-compiler", "glibc-too-old")
"""The faults that lie in one release's binaries, so that another release can be free of them."""


def with_nearest_release(
    finding: Finding, environment: Environment, builds: Builds, source: FactsSource, catalog: Catalog
) -> Finding:
    """The finding, its remedy naming the nearest release without the fault, or saying that none is known."""
    culprit = finding.package or ""
    if finding.severity != "error" or finding.code not in _BY_RELEASE or culprit not in builds.wheels:
        return finding
    if finding.needs_driver and environment.driver is None:
        return finding
    name = _movable(culprit, builds, catalog)
    current = Version(Version(builds.versions[name]).public)
    others = [version for version in source.summaries.versions(name) if Version(version) != current]
    newer = [version for version in others if Version(version) > current]
    older = [version for version in reversed(others) if Version(version) < current]
    if not others or (finding.code == "no-compiler" and not builds.wheels[culprit].assemblers):
        return finding
    sound = next((v for v in newer + older if _is_sound(name, v, environment, source, catalog)), None)
    if sound is None:
        gpus = " and ".join(str(gpu.arch) for gpu in environment.gpus)
        remedy = f"No release of {name} that envbuild has read serves {gpus}."
        # With no sound release, a newer driver or system is the remedy, and the rule has named it.
        return replace(finding, remedy=remedy) if finding.code == "no-kernel" else finding
    why = f", since it pins {culprit}" if name != culprit else ""
    if name == culprit and name in builds.pinned_by:
        why = f", over the pin of {builds.pinned_by[name]}"
    change = f"{name}{'>=' if sound in newer else '=='}{sound}{why}"
    remedy = f"Use {change}: {sound} is the nearest release read that runs here."
    if finding.needs_driver:
        remedy = f"Use driver {finding.needs_driver} or newer. Or keep the driver and use {change}."
    return replace(finding, remedy=remedy)


def _movable(culprit: str, builds: Builds, catalog: Catalog) -> str:
    """An engine is linked against the torch and the kernels that it pins, so those move only with it."""
    owner = builds.pinned_by.get(culprit)
    engine = next((engine for engine in catalog.engines.values() if engine.package == owner), None)
    return engine.package if engine and culprit in ("torch", *engine.kernel_packages) else culprit


def _is_sound(
    name: str, version: str, environment: Environment, source: FactsSource, catalog: Catalog
) -> bool:
    alone = dataclasses.replace(
        environment, packages={name: version}, foreign=frozenset(), torch_cuda=None, torch_targets=()
    )
    builds = find_builds(alone, source, catalog, fetch=False)
    engine = next((engine for engine in catalog.engines.values() if name in engine.own_packages), None)
    judged_parts = ("torch", *(engine.own_packages if engine else (name,)))
    if name not in builds.wheels or any(part in builds.unread for part in judged_parts):
        return False
    subject = Subject(builds.wheels, builds.versions, engine=engine, glibc=environment.glibc)
    found = on_driver(judge(subject, environment.gpus, catalog), environment.branch)
    return not any(finding.package and not finding.advisory for finding in errors(found))
