"""The warning that some of an engine's kernels need a newer driver: whom it affects, and how to avoid it."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.hardware.arch import split_target
from envbuild.hardware.target import Target
from envbuild.matrix.select import Matrix
from envbuild.stack.record import Record
from envbuild.stack.serves import findings_on, lowest_driver, serves


def is_kernel_warning(finding: Finding, record: Record) -> bool:
    """A waived error is a warning too, but is about code that every model needs."""
    is_waived = f"{finding.code}:{finding.package}" in record.inputs.allow
    return (
        (finding.code, finding.severity) == ("driver-too-old", "warning")
        and bool(finding.package)
        and not is_waived
    )


def with_affected_models(
    findings: Sequence[Finding], record: Record, target: Target, catalog: Catalog
) -> list[Finding]:
    """`findings`, in which each such warning names the models that it affects and a stack without it."""
    if not any(is_kernel_warning(finding, record) for finding in findings):
        return list(findings)
    affected = affected_models(record, target, catalog)
    whom = f"It affects {'; '.join(affected)}." if affected else "Which models launch them is not known."
    other = _stack_without(record, target, Matrix(catalog))
    if other:
        way = f"{other.name} does not have this warning: --engine {other.engine}=={other.version}."
    else:
        way = "No shipped stack for this driver is free of it."
    check = "have --model judge your model" if affected else "rehearse your model"
    return [
        replace(
            finding,
            message=f"{finding.message} {whom}",
            remedy=f"Use driver {finding.needs_driver} or newer, or {check}. {way}",
        )
        if is_kernel_warning(finding, record)
        else finding
        for finding in findings
    ]


def affected_models(record: Record, target: Target, catalog: Catalog) -> list[str]:
    # Most answers have no such warning, and must not pay for this schema.
    from envbuild.catalog.model_data import ModelData

    files = catalog.read_all(f"models/{record.package}.toml", ModelData)
    affected = (
        kernels.models
        for kernels in (files[-1].kernels if files else ())
        for arch in target.archs
        if any(split_target(built)[0].major < arch.major for built in kernels.with_ptx)
        if kernels.holds(record.version, arch)
    )
    return list(dict.fromkeys(affected))


def _stack_without(record: Record, target: Target, matrix: Matrix) -> Record | None:
    """The newest shipped one, for the same driver."""
    ladders = matrix.ladders(record.engine, record.platform)
    steps = [step for ladder in ladders.archs.values() for step in ladder] if ladders else []
    versions = {
        step.stack: Version(step.version) for step in steps if step.stack and step.stack != record.name
    }
    machine = replace(target, driver=target.driver or lowest_driver(record, target))
    for name in sorted(versions, key=versions.__getitem__, reverse=True):
        other = matrix.stack(name).record
        if serves(other, machine) and not any(
            is_kernel_warning(f, other) for f in findings_on(other, machine)
        ):
            return other
    return None
