"""What a model needs beside the engine: packages (`missing-extra`), its own files, nvcc and downloads."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbuild.hardware.arch import Arch
from envbuild.models.knowledge import TRANSFORMERS
from envbuild.models.weights import listed
from envbuild.rules.models.case import ModelCase, Remark
from envbuild.rules.models.transformers import imports_run
from envbuild.rules.requirements import requirements_of


def missing_requirements(case: ModelCase, archs: Sequence[Arch]) -> dict[str, str]:
    """Each requirement that the model needs and the subject does not show, with who needs it."""
    wanted: dict[str, str] = {}
    for need in case.entries(case.data.need, archs):
        extras = (f"{case.engine.package}[{extra}]" for extra in need.extras if _lacks_extra(case, extra))
        plain = (line for line in need.requirements if _lacks(case, line))
        wanted |= dict.fromkeys([*extras, *plain], f"{case.release} needs for this model")
    packages = case.knowledge.data(TRANSFORMERS).packages
    for module, file in _outside_imports(case).items():
        if module in packages and _lacks(case, packages[module]):
            wanted.setdefault(packages[module], f"{file} imports")
    return wanted


def need_remarks(case: ModelCase, archs: Sequence[Arch], has_nvcc: bool | None) -> Iterator[Remark]:
    yield from _package_remarks(case, archs)
    yield from _code_remarks(case)
    for need in case.entries(case.data.need, archs):
        if need.not_judged:
            yield need.not_judged
        if need.download:
            message = f"At its start {case.release} downloads {need.download}, which no lock pins."
            yield case.finding("advisory", "warning", message, need.staging)
        if need.nvcc_for and has_nvcc is None:
            yield f"Whether there is an nvcc, with which {case.release} compiles {need.nvcc_for}."
        elif need.nvcc_for and not has_nvcc:
            message = f"{case.release} compiles {need.nvcc_for} with nvcc, and there is none."
            if other := need.without_nvcc:
                words = [*(f"{name}={value}" for name, value in other.env.items()), *other.serve_args]
                yield case.finding("no-compiler", "note", message, f"Start it with {' '.join(words)}.")
            else:
                yield case.finding("no-compiler", "error", message, "Use a stack that has nvcc.")


def _lacks(case: ModelCase, line: str) -> bool:
    return canonicalize_name(Requirement(line).name) not in case.versions


def _lacks_extra(case: ModelCase, extra: str) -> bool:
    facts = case.subject.wheels.get(case.engine.package)
    if facts is None:
        return True
    python = case.knowledge.catalog.system.python
    always = requirements_of(facts, python, "x86_64")
    added = (r for r in requirements_of(facts, python, "x86_64", [extra]) if r not in always)
    return any(requirement.name not in case.versions for requirement in added)


def _outside_imports(case: ModelCase) -> dict[str, str]:
    """The top-level modules that are not Python's own, each with a file that imports it."""
    modules = {each.module.partition(".")[0]: each.file for each in reversed(imports_run(case))}
    return {module: file for module, file in sorted(modules.items()) if module not in sys.stdlib_module_names}


def _package_remarks(case: ModelCase, archs: Sequence[Arch]) -> Iterator[Remark]:
    missing = missing_requirements(case, archs)
    if not case.subject.complete:
        if missing:
            yield f"Whether these are installed, which the model needs: {', '.join(missing)}."
        return
    for line, why in missing.items():
        yield case.finding("missing-extra", "error", f"{line}, which {why}, is missing.", f"Add {line}.")
    # A module's name need not be its package's, and a guess could install a stranger's code.
    packages = case.knowledge.data(TRANSFORMERS).packages
    for module, file in _outside_imports(case).items():
        if module not in packages and canonicalize_name(module) not in case.versions:
            message = f"{file} imports {module}, and no package of that name is installed."
            yield case.finding(
                "missing-extra", "warning", message, "Add the package that has it, with --with."
            )


def _code_remarks(case: ModelCase) -> Iterator[Remark]:
    model, code = case.model, case.model.code
    if not case.runs_own_code:
        return
    missing = [*code.missing, *(code.missing_for_network if case.runs_network_code else ())]
    if missing:
        remedy = "Copy the .py files from the base model into the folder. No other package version helps."
        message = f"`auto_map` leads to {listed(missing)}, which {model.name} lacks."
        if model.is_config_only:
            message += " The model will not load unless its whole folder has them."
        is_certain = not model.is_config_only and not case.brings_config_class
        yield case.finding("checkpoint", "error" if is_certain else "warning", message, remedy)
    if unread := [*missing, *code.unread]:
        yield f"What the model's own code imports: {listed(unread)} could not be read."
