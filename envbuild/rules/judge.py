"""Every rule, run over one set of wheels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.hardware.gpus import Gpu
from envbuild.rules.advisories import advisory_findings
from envbuild.rules.compilers import assembler_findings, nvcc_findings
from envbuild.rules.conflicts import conflict_findings
from envbuild.rules.driver import driver_findings, hardware_findings, mix_findings
from envbuild.rules.kernels import kernel_findings
from envbuild.rules.linkage import Linkage
from envbuild.rules.loading import glibc_findings, library_findings, symbol_findings
from envbuild.rules.subject import Subject
from envbuild.rules.vendors import vendor_findings


def judge(subject: Subject, gpus: Sequence[Gpu], catalog: Catalog) -> list[Finding]:
    """The findings for all drivers; `on_driver` narrows them to one. With no GPU, those that need none."""
    each: Sequence[Gpu | None] = gpus or [None]
    found = [finding for gpu in each for finding in judge_on(subject, gpu, catalog)]
    return list(dict.fromkeys(found + judge_set(subject, catalog)))


def judge_set(subject: Subject, catalog: Catalog) -> list[Finding]:
    """The rules for which the GPU makes no difference."""
    found = [*conflict_findings(subject.wheels), *nvcc_findings(subject, catalog)]
    # A port to other hardware is named after the original, as sglang-kernel-rdna3 is.
    stems = tuple(f"{name}-" for name in subject.engine.own_packages) if subject.engine else ()
    for name, wheel in subject.wheels.items():
        if f"{name}-".startswith(stems):
            found += vendor_findings(wheel, catalog)
    return found


def judge_on(subject: Subject, gpu: Gpu | None, catalog: Catalog) -> list[Finding]:
    """The rules that depend on the GPU, if only through which libraries it requires."""
    links = Linkage(subject, gpu.arch if gpu else None, catalog)
    found: list[Finding] = []
    if gpu and not gpu.arch.is_cpu:
        found += kernel_findings(subject, links, gpu.arch, catalog)
        found += assembler_findings(subject, gpu.arch, catalog)
    found += mix_findings(links)
    if not (gpu and gpu.arch.is_cpu):
        found += driver_findings(links, catalog)
    if gpu:
        found += hardware_findings(gpu, catalog)
    found += symbol_findings(subject, links)
    found += library_findings(subject, links, catalog)
    found += glibc_findings(subject, links)
    found += advisory_findings(subject, [gpu] if gpu else [], catalog)
    return found


def waive(findings: Iterable[Finding], allowed: Collection[str]) -> list[Finding]:
    """Turn each error that an `--allow CODE:PACKAGE` names into a warning that says so."""
    return [
        replace(f, severity="warning", message=f"{f.message} Allowed by --allow {f.code}:{f.package}.")
        if f.severity == "error" and f"{f.code}:{f.package}" in allowed
        else f
        for f in findings
    ]
