"""`model-unsupported` and `quantization-unsupported`: whether the engine's release has the model.

An architecture that an engine with a fallback never had is a warning; one that it has dropped is an error.
Of the config keys that came to an architecture later, only those that the data names are judged.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from packaging.version import Version

from envbuild.catalog.model_reading import Fact
from envbuild.errors import did_you_mean
from envbuild.findings import Finding
from envbuild.hardware.arch import Arch
from envbuild.models.knowledge import TRANSFORMERS, describe_releases
from envbuild.rules.models.case import ModelCase, Remark


def support_remarks(case: ModelCase, archs: Sequence[Arch]) -> Iterator[Remark]:
    if not case.was_read:
        yield f"Whether {case.release} has this model and its quantisation: its source was not read."
    else:
        yield from _architecture(case)
        yield from _quantization(case, archs)
        yield from _ignored_settings(case)
    for limit in case.entries(case.data.limit, archs):
        yield case.finding(limit.code, limit.severity, f"{case.release}: {limit.reason}", limit.remedy)


def falls_back_to_transformers(case: ModelCase) -> bool:
    """Whether the engine would try Transformers' class for an architecture that it never had itself."""
    if not case.was_read or case.is_implemented or not case.data.has_fallback:
        return False
    name = case.model.architecture
    in_transformers = name is not None and case.knowledge.with_architecture(TRANSFORMERS, name)
    return bool(in_transformers) and not _was_dropped(case)


def _name(case: ModelCase) -> str | None:
    return case.model.model_type if case.data.chooses_by == "model_type" else case.model.architecture


def releases_with(case: ModelCase, package: str) -> list[str]:
    """Those of a package that implement the model themselves."""
    knowledge, model = case.knowledge, case.model
    if knowledge.data(package).chooses_by == "model_type":
        return knowledge.with_model_type(package, model.model_type or "")
    return knowledge.with_architecture(package, model.architecture or "")


def _was_dropped(case: ModelCase) -> bool:
    releases = releases_with(case, case.engine.package)
    return bool(releases) and Version(releases[0]) < Version(case.version)


def _architecture(case: ModelCase) -> Iterator[Remark]:
    name = _name(case)
    if case.is_implemented:
        yield from _language_model(case)
        yield from _backend(case)
    elif name is None:
        yield f"Whether {case.release} has this model: its config does not name the {case.data.chooses_by}."
    elif falls_back_to_transformers(case):
        message = f"{case.release} has no {name} of its own. It will try Transformers' class, which may fail."
        yield case.finding("model-unsupported", "warning", message, _elsewhere(case))
    elif case.runs_network_code and not _was_dropped(case):
        message = f"{case.release} has no {name} of its own. It will try the model's code, which may fail."
        yield case.finding("model-unsupported", "warning", message, _elsewhere(case))
    else:
        yield lacking_architecture(case, name)


def lacking_architecture(case: ModelCase, name: str) -> Finding:
    package = case.engine.package
    if releases := releases_with(case, package):
        held = describe_releases(releases, case.knowledge.history(package))
        message = f"{case.release} lacks {name}, which is in {package} {held}."
    else:
        known = case.knowledge.architectures(package, case.version) or ()
        # Half of every name is the same ending, so it takes more than usual to be near.
        hint = "" if _elsewhere(case) else did_you_mean(name, get_close_matches(name, known, cutoff=0.85))
        message = f"No release of {package} has {name}.{hint}"
    remedy = _elsewhere(case) or "Check `architectures` and `model_type` in its config.json."
    if plugin := case.table("plugins").get(name):
        remedy += f" This release leaves it to the plug-in {plugin}."
    return case.finding("model-unsupported", "error", message, remedy)


def _elsewhere(case: ModelCase) -> str:
    if releases := releases_with(case, case.engine.package):
        return case.use_instead(releases)
    knowledge = case.knowledge
    others = [
        f"{engine.name} {describe_releases(releases, knowledge.history(engine.package))}"
        for engine in knowledge.catalog.engines.values()
        if engine.device == case.engine.device and (releases := releases_with(case, engine.package))
    ]
    return f"These have it: {', '.join(others)}." if others else ""


def _language_model(case: ModelCase) -> Iterator[Finding]:
    """A wrapper that comes with its own config, such as InternVL's, takes any language model."""
    inner, package = case.model.language_architecture, case.engine.package
    if inner is None or "AutoConfig" not in case.model.code.classes or case.data.chooses_by != "architecture":
        return
    releases = case.knowledge.with_architecture(package, inner)
    if releases and inner not in case.table("architectures"):
        message = f"{case.release} lacks {inner}, the language model inside {case.model.architecture}."
        yield case.finding("model-unsupported", "error", message, case.use_instead(releases))


def _backend(case: ModelCase) -> Iterator[Finding]:
    preferred = case.table("preferred_architectures")
    name = case.model.architecture
    if case.data.other_backend and preferred and name and name not in preferred:
        releases = case.knowledge.with_architecture(case.engine.package, name, preferred=True)
        message = f"{case.release} serves {name} only with {case.data.other_backend}."
        yield case.finding(
            "model-unsupported", "note", message, case.use_instead(releases) if releases else ""
        )


def _ignored_settings(case: ModelCase) -> Iterator[Finding]:
    """A release that has the architecture still loads another network, if only later ones read a setting."""
    model, history = case.model, case.knowledge.history(case.engine.package)

    def only_later(fact: Fact, names: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
        for name in sorted(names):
            releases = history.having(fact, name)
            if releases and Version(case.version) < Version(releases[0]):
                yield name, releases

    for key, releases in only_later("config_keys", model.config_keys if case.is_implemented else ()):
        message = f"{case.release} ignores `{key}` in the config, and so would build another network."
        yield case.finding("model-unsupported", "error", message, case.use_instead(releases))
    algorithms = model.quantization.layer_algorithms if model.quantization else ()
    for name, releases in only_later("layer_algorithms", algorithms):
        message = f"{case.release} would take the checkpoint's {name} layers for unquantised ones."
        yield case.finding("quantization-unsupported", "error", message, case.use_instead(releases))


def is_method_deprecated(case: ModelCase, archs: Sequence[Arch]) -> bool:
    return _method(case, archs) in case.table("deprecated_quantizations")


def _method_names(case: ModelCase, archs: Sequence[Arch]) -> list[str]:
    """What releases may call the checkpoint's quantisation method, the most exact first."""
    if case.model.quantization is None:
        return []
    return [*(entry.to for entry in case.entries(case.data.renamed, archs)), case.model.quantization.method]


def _method(case: ModelCase, archs: Sequence[Arch]) -> str | None:
    methods = case.table("quantizations")
    return next((name for name in _method_names(case, archs) if name in methods), None)


def _quantization(case: ModelCase, archs: Sequence[Arch]) -> Iterator[Remark]:
    quantization = case.model.quantization
    if quantization is None or quantization.method in case.data.own_quantizations:
        return
    methods, history = case.table("quantizations"), case.knowledge.history(case.engine.package)
    names, name = _method_names(case, archs), _method(case, archs)
    if (flag := case.options.flag("deprecated_quantization")) and is_method_deprecated(case, archs):
        message = f"{case.release} has deprecated {name}, and refuses it unless told otherwise."
        remedy = f"Start it with {flag}."
        yield case.finding("quantization-unsupported", "note", message, remedy)
    if not methods:
        yield f"Whether {case.release} loads {quantization.method} weights: its source lists no methods."
    elif name is None:
        releases = sorted({r for name in names for r in history.having("quantizations", name)}, key=Version)
        remedy = case.use_instead(releases) if releases else "Use another checkpoint of the model."
        message = f"{case.release} cannot load weights quantised with {quantization.method!r}."
        yield case.finding("quantization-unsupported", "error", message, remedy)
    elif not methods[name]:
        if any(not arch.is_cpu for arch in archs):
            yield f"The oldest GPU for {name} in {case.release}: its source states none."
    else:
        floor = Arch(int(methods[name]))
        for arch in (arch for arch in archs if arch < floor):
            message = f"{name} in {case.release} needs {floor} or newer, so it does not run on {arch}."
            remedy = f"Use a GPU from {floor} on, or a checkpoint that is quantised in another way."
            yield case.finding("quantization-unsupported", "error", message, remedy)
