"""From Facts to pins: which layer each wheel belongs in, and which it must be installed after."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from packaging.requirements import Requirement

from envbuild.resolve.request import Request
from envbuild.rules.conflicts import conflicts
from envbuild.rules.requirements import exact_version, parse_all, requirements_of
from envbuild.stack.record import GROUPS, Group, Pin
from envbuild.wheels.facts import Facts

_LARGE = 30_000_000


def make_pins(
    wheels: Mapping[str, Facts],
    roots: Iterable[str],
    request: Request,
    python: str,
    sources: Mapping[str, str],
) -> tuple[Pin, ...]:
    """`roots` are the requirements of the stack without `--with`."""

    def reach(start: Iterable[str], follow: Callable[[Requirement], object]) -> set[str]:
        queue = parse_all(list(start))
        visited: set[tuple[str, frozenset[str]]] = set()
        for requirement in queue:
            key = (requirement.name, frozenset(requirement.extras))
            if key not in visited and requirement.name in wheels:
                visited.add(key)
                asked = requirements_of(wheels[key[0]], python, request.target.platform, key[1])
                queue += filter(follow, asked)
        return {name for name, _ in visited}

    without_extras = reach(roots, bool) if request.inputs.extras else set(wheels)
    fixed_by_torch = reach(["torch"], exact_version)

    def group_of(facts: Facts) -> Group:
        if facts.name not in without_extras:
            return "extra"
        if facts.name in request.engine.own_packages:
            return "engine"
        if facts.name in ("torch", "triton"):
            return "torch"
        if facts.name in fixed_by_torch:
            return "cuda"
        return "large" if facts.size >= _LARGE else "rest"

    groups = {name: group_of(facts) for name, facts in wheels.items()}
    ordered = [
        sorted(pair, key=lambda name: (GROUPS.index(groups[name]), name)) for pair in conflicts(wheels)
    ]
    return tuple(
        Pin(
            name=name,
            version=facts.version,
            filename=facts.filename,
            sha256=facts.sha256,
            size=facts.size,
            unpacked=facts.unpacked,
            group=groups[name],
            license=facts.license,
            source=sources.get(name),
            overwrites=tuple(sorted(loser for loser, winner in ordered if winner == name)),
        )
        for name, facts in sorted(wheels.items())
    )
