"""What the ranges of a requirements file resolve to: by the index, else among the releases that ship."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import version_matches
from envbuild.doctor.environment import Environment
from envbuild.doctor.readers.claims import watched
from envbuild.doctor.source import FactsSource
from envbuild.errors import EnvbuildError
from envbuild.findings import Finding
from envbuild.resolve.resolver import Problem, Unresolvable
from envbuild.resolve.uv_resolver import UvResolver
from envbuild.rules.requirements import requirements_of


def resolve_ranges(
    environment: Environment, source: FactsSource, catalog: Catalog
) -> tuple[Environment, list[Finding]]:
    """The environment that installing the file today gives, and the error if nothing can be installed."""
    if not environment.ranges:
        return environment, []
    try:
        versions, how = _from_index(environment, source, catalog), "what the index gives for it today"
    except Unresolvable:
        wanted = ", ".join(_requirements(environment, catalog))
        message = f"No set of wheels meets these requirements together: {wanted}."
        remedy = "Pin the engine alone, and let it choose torch and transformers."
        return environment, [Finding("unresolvable", "error", message, remedy)]
    if versions is None:
        versions, how = _from_summaries(environment, source, catalog), "the newest that envbuild has read"
    added = {name: version for name, version in versions.items() if name not in environment.packages}
    inferred = dict.fromkeys(added, f"a range: {how}")
    packages = dict(sorted({**environment.packages, **added}.items()))
    return replace(environment, packages=packages, inferred={**environment.inferred, **inferred}), []


def _requirements(environment: Environment, catalog: Catalog) -> list[str]:
    """Only the packages that are judged, since any other may come from another index or from source."""
    pins = {
        name: f"=={version}" for name, version in environment.packages.items() if name in watched(catalog)
    }
    return [f"{name}{wanted}" for name, wanted in {**pins, **environment.ranges}.items()]


def _from_index(environment: Environment, source: FactsSource, catalog: Catalog) -> Mapping[str, str] | None:
    """None if the index cannot be asked, or a build from elsewhere is pinned."""
    settings = source.index.settings
    if settings.offline or any("+" in version for version in environment.packages.values()):
        return None
    try:
        from_source = [name for name in {*environment.ranges, *environment.packages} & watched(catalog)
                       if not source.index.files(name)]  # fmt: skip
        lines = _requirements(environment, catalog)
        wanted = tuple(line for line in lines if not line.startswith(tuple(from_source)))
        python = environment.python or catalog.system.python
        problem = Problem(wanted, python, environment.cpu, catalog.system.glibc)
        return {name: file.version for name, file in UvResolver(source.index).resolve(problem).items()}
    except EnvbuildError:
        return None


def _from_summaries(environment: Environment, source: FactsSource, catalog: Catalog) -> Mapping[str, str]:
    """Engines first, so that their own requirements bound the rest."""
    engines = {engine.package for engine in catalog.engines.values() if engine.library}
    python = environment.python or catalog.system.python
    ranges, chosen = dict(environment.ranges), dict(environment.packages)
    for name in sorted(
        {*ranges, *engines.intersection(chosen)}, key=lambda name: (name not in engines, name)
    ):
        if name not in chosen:
            known = (version for version in reversed(source.summaries.versions(name)) if "+" not in version)
            if newest := next((version for version in known if version_matches(ranges[name], version)), None):
                chosen[name] = newest
        if name in chosen and (facts := source.summaries.find(name, chosen[name], environment.cpu)):
            for requirement in requirements_of(facts, python, environment.cpu):
                if requirement.name in ranges:
                    both = (ranges[requirement.name], str(requirement.specifier))
                    ranges[requirement.name] = ",".join(filter(None, both))
    return chosen
