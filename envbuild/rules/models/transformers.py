"""What a model asks of the installed transformers: its model type, and what its own code imports."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.conditions import version_matches
from envbuild.findings import Finding
from envbuild.models.description import Import
from envbuild.models.knowledge import TRANSFORMERS
from envbuild.models.weights import listed
from envbuild.rules.advisories import advisory_findings, command_matches, packages_match
from envbuild.rules.models.case import ModelCase, Remark
from envbuild.rules.models.support import falls_back_to_transformers, lacking_architecture


class _Demand(Struct, frozen=True):
    """`releases` is None if it is unknown which have it."""

    what: str
    releases: list[str] | None


def imports_run(case: ModelCase) -> list[Import]:
    """The imports of those of the model's files that this release loads."""
    imports = case.model.code.imports if case.runs_own_code else ()
    return [each for each in imports if case.runs_network_code or not each.only_for_network]


def transformers_remarks(case: ModelCase) -> Iterator[Remark]:
    history = case.knowledge.history(TRANSFORMERS)
    demands = list(_demands(case))
    version = case.versions.get(TRANSFORMERS)
    installed = history.release(version or "")
    catalog = case.knowledge.catalog
    by_traits = {advisory.id for advisory in catalog.advisories if advisory.when.traits}
    found = advisory_findings(case.subject, [], catalog, traits=_traits(case))
    yield from (finding for finding in found if finding.advisory in by_traits)
    if unknown := [demand.what for demand in demands if demand.releases is None]:
        yield f"Whether transformers has {listed(unknown)}."
    if installed:
        for demand in demands:
            if demand.releases is not None and installed not in demand.releases:
                yield _lacking(case, f"transformers {version}", demand)
        yield from _unread_rope(case, installed)
    elif demands:
        why = f"the source of {version} was not read" if version else "its version is not known"
        yield f"Whether the installed transformers suits the model: {why}."


def _unread_rope(case: ModelCase, installed: str) -> Iterator[Finding]:
    if not (case.model.has_only_rope_parameters and _takes_config_class(case)):
        return
    if installed not in (
        case.knowledge.with_import("transformers.modeling_rope_utils", "RopeParameters") or ()
    ):
        message = (
            f"transformers {installed} does not read `rope_parameters`, so the model may get its class's "
            "default rotary settings, and answer wrongly with no error."
        )
        remedy = "State them in config.json as `rope_theta` and `rope_scaling` too."
        yield case.finding("model-unsupported", "warning", message, remedy)


def out_of_bounds(case: ModelCase) -> Iterator[Finding]:
    """The error, if no transformers that the engine's release allows would suit the model."""
    bounds, allowed = _bounds(case)
    demands = [demand for demand in _demands(case) if demand.releases is not None]
    if demands and allowed and not _suitable(case):
        unmet = [demand for demand in demands if set(allowed).isdisjoint(demand.releases or ())]
        if unmet and case.model.architecture and falls_back_to_transformers(case):
            lacking = lacking_architecture(case, case.model.architecture)
            why = f"Every transformers{bounds} that could stand in lacks {unmet[0].what}."
            yield replace(lacking, message=f"{lacking.message} {why}")
        elif unmet:
            yield _lacking(case, f"Every transformers{bounds} that works with {case.release}", unmet[0])
        else:
            message = f"No transformers{bounds} has all that the model's code imports."
            yield case.finding("model-unsupported", "error", message, "Use newer code for the model.")


def better_transformers(case: ModelCase) -> str | None:
    """A constraint for the series nearest to the locked one that suits the model and the engine.

    The nearest is the one that the engine's release is most likely to work with.
    """
    suitable = [Version(release) for release in _suitable(case)]
    locked = case.knowledge.history(TRANSFORMERS).release(case.versions.get(TRANSFORMERS, ""))
    if case.engine.package == TRANSFORMERS or not locked or not suitable or Version(locked) in suitable:
        return None
    nearest = next((version for version in suitable if version > Version(locked)), suitable[-1])
    series = [version for version in suitable if version.release[:2] == nearest.release[:2]]
    return f"{TRANSFORMERS}>={series[0]},<={series[-1]}"


def _bounds(case: ModelCase) -> tuple[str, list[str]]:
    is_engine = case.engine.package == TRANSFORMERS
    bounds = f"=={case.version}" if is_engine else case.table("requires").get(TRANSFORMERS, "")
    releases = case.knowledge.history(TRANSFORMERS).releases
    allowed = (release for release in releases if version_matches(bounds, release))
    faulty = list(_faulty_ranges(case))
    return bounds, [release for release in allowed if not any(version_matches(r, release) for r in faulty)]


def _faulty_ranges(case: ModelCase) -> Iterator[str]:
    """The ranges of transformers that advisories rule out for this release, or for it with this model."""
    names = (case.model.name, case.model.model_type)
    for advisory in case.knowledge.catalog.advisories:
        when = advisory.when
        if (
            advisory.severity == "error"
            and TRANSFORMERS in when.packages
            and packages_match(when, {case.engine.package: case.version}, ignoring=[TRANSFORMERS])
            and not when.gpus
            and any(command_matches(when, (), name, traits=_traits(case)) for name in names)
        ):
            yield when.packages[TRANSFORMERS]


def _traits(case: ModelCase) -> set[str]:
    return {*case.model.traits, *case.model.types}


def _suitable(case: ModelCase) -> list[str]:
    wanted = [set(demand.releases) for demand in _demands(case) if demand.releases is not None]
    return [release for release in _bounds(case)[1] if all(release in releases for releases in wanted)]


def _takes_config_class(case: ModelCase) -> bool:
    """Whether the model's config is read by a class of transformers."""
    has_other = case.brings_config_class or "AutoConfig" in case.model.code.classes
    return case.was_read and case.data.needs_config_class and not has_other


def _demands(case: ModelCase) -> Iterator[_Demand]:
    model, knowledge = case.model, case.knowledge
    if model.model_type and _takes_config_class(case):
        releases = knowledge.with_model_type(TRANSFORMERS, model.model_type)
        yield _Demand(f"the model type {model.model_type}", releases)
    if model.architecture and falls_back_to_transformers(case) and not case.has_network_code:
        yield _Demand(model.architecture, knowledge.with_architecture(TRANSFORMERS, model.architecture))
    by_name = {(each.module, each.name): each.file for each in imports_run(case)}
    for (module, name), file in by_name.items():
        if module.partition(".")[0] == TRANSFORMERS:
            whole = f"{module}.{name}" if name else module
            found = knowledge.with_import(module, name)
            if found is not None:
                yield _Demand(f"{whole}, which {file} imports", found)
                continue
            yield _Demand(whole, None)
            if with_module := knowledge.with_import(module):
                yield _Demand(f"{module}, which {file} imports", with_module)


def _lacking(case: ModelCase, holder: str, demand: _Demand) -> Finding:
    if not demand.releases:
        message = f"No release of transformers has {demand.what}, and the model brings no config class."
        return case.finding("model-unsupported", "error", message, "Check `model_type` in its config.json.")
    remedy = case.use_instead(demand.releases, TRANSFORMERS)
    return Finding("model-unsupported", "error", f"{holder} lacks {demand.what}.", remedy, TRANSFORMERS)
