"""Says when a requested package got a release far below its newest, and why.

Far means an earlier major version (minor, below 1.0), or 180 days.
"""

from __future__ import annotations

from datetime import timedelta

from msgspec.structs import replace
from packaging.version import Version

from envbuild.findings import Finding
from envbuild.index.client import WheelFile
from envbuild.index.urls import origin
from envbuild.resolve.requested import SUPPLY_A_WHEEL, Wanted
from envbuild.resolve.resolver import Problem, Resolver, Unresolvable
from envbuild.resolve.source_offers import allow_flags

_LONG_AGO = timedelta(days=180)


def held_back(
    wanted: Wanted, chosen: WheelFile, problem: Problem, resolver: Resolver, fault: Finding | None
) -> Finding | None:
    """`problem` is the one that gave `chosen`. `fault` is the error of a newer release that was tried."""
    released = (*(file.version for file in wanted.offered if not file.yanked), *wanted.source_releases)
    newest = max((v for v in map(Version, released) if not v.is_prerelease), default=None)
    if newest is None or newest <= Version(chosen.version):
        return None
    if not (fault or _is_far_below(chosen, newest, wanted)):
        return None
    why, remedy = (fault.message, "") if fault else _why(wanted, chosen, newest, problem, resolver)
    message = f"{wanted.name} is held at {chosen.version}, though its newest release is {newest}: {why}"
    return Finding("version-skew", "warning", message, remedy, wanted.name)


def _series(version: Version) -> tuple[int, ...]:
    """What a project raises when it breaks things: the major version, or below 1.0 the minor."""
    return (version.epoch, version.major, 0 if version.major else version.minor)


def _is_far_below(chosen: WheelFile, newest: Version, wanted: Wanted) -> bool:
    if _series(Version(chosen.version)) != _series(newest):
        return True
    times = [f.upload_time for f in wanted.offered if f.upload_time and Version(f.version) == newest]
    return bool(times and chosen.upload_time and min(times) - chosen.upload_time > _LONG_AGO)


def _why(
    wanted: Wanted, chosen: WheelFile, newest: Version, problem: Problem, resolver: Resolver
) -> tuple[str, str]:
    best = next((file for file in wanted.current if Version(file.version) > Version(chosen.version)), None)
    if best is None:
        target = f"Python {problem.python} on Linux {problem.platform} with glibc {problem.glibc}"
        can_build = str(newest) in wanted.source_releases
        build = f" Or add {allow_flags([wanted.name])}." if can_build else ""
        return f"no later release has a wheel for {target}.", SUPPLY_A_WHEEL + build
    ask = f"--with '{wanted.name}>={Version(best.version).public}'"
    forced = (*problem.requirements, f"{wanted.name}=={best.version}")
    try:
        resolver.resolve(replace(problem, requirements=forced, cutoff=None))
    except Unresolvable as failure:
        if failure.without_wheels:
            return f"{failure.reason}.", f"Add {allow_flags(failure.without_wheels)} and {ask}."
        return f"{failure.reason}.", f"{ask} looks for a release of the engine that allows it."
    if problem.preferred.get(wanted.name) == chosen.version:
        return "an existing lock pins it.", f"--upgrade or {ask} moves it."
    if not chosen.supplied and origin(chosen.url) != origin(best.url):
        return "an index that is asked earlier has a release that fits.", f"{ask} goes on to the next."
    if problem.cutoff and not best.uploaded_before(problem.cutoff):
        return (
            f"this engine release gets the packages of its own time, up to {problem.cutoff[:10]}.",
            f"{ask} moves it.",
        )
    return "a later one would move other packages' pins.", f"{ask} moves them."
