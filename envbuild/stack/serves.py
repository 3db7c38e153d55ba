"""What a finished record says about one target, with no wheel at hand."""

from __future__ import annotations

from collections.abc import Sequence

from envbuild.findings import Finding, on_driver
from envbuild.hardware.gpus import Gpu
from envbuild.hardware.target import Target
from envbuild.stack.record import Record


def either(choices: Sequence[object]) -> str:
    """`a, b or c`."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def _native_driver(record: Record, target: Target) -> int:
    return max((record.archs[str(arch)].min_driver or 0 for arch in target.archs), default=0)


def compat_drivers(record: Record, target: Target) -> list[int]:
    """The branches too old for the stack on which its forward-compatibility libraries run all the GPUs."""
    if record.compat is None:
        return []
    return [
        branch
        for branch in record.compat.branches
        if branch < _native_driver(record, target) <= record.compat.stands_for
        and all(branch in record.compat.drivers.get(gpu.name or str(gpu.arch), ()) for gpu in target.gpus)
    ]


def lowest_driver(record: Record, target: Target) -> int | None:
    """The oldest driver branch that runs the stack on all the target's GPUs; None for a CPU."""
    return min([*compat_drivers(record, target), _native_driver(record, target)]) or None


def driver_in_effect(record: Record, target: Target) -> int | None:
    """The branch whose CUDA the engine gets: the target's, or else the lowest, or that of the libraries."""
    driver = target.driver or lowest_driver(record, target)
    return record.compat.stands_for if record.compat and driver in compat_drivers(record, target) else driver


def through_compat(record: Record, gpu: Gpu, driver: int) -> int:
    """The branch whose CUDA the engine gets, which the stack's forward-compatibility libraries may raise."""
    return driver_in_effect(record, Target((gpu,), driver, record.platform)) or driver


def drivers_text(record: Record, target: Target) -> str:
    """The drivers that run a CUDA stack on the target's GPUs, for a person."""
    bridged = compat_drivers(record, target)
    through = f"; {either(bridged)} through --compat (unproven)" if bridged else ""
    return f"{_native_driver(record, target)} or newer{through}"


def serves(record: Record, target: Target) -> bool:
    """Whether the stack is sound on every GPU of the target, under its driver if it names one."""
    if record.platform != target.platform or any(str(arch) not in record.archs for arch in target.archs):
        return False
    driver = driver_in_effect(record, target) or 0
    return _native_driver(record, target) <= driver and all(
        driver <= (record.archs[str(a)].max_driver or driver) for a in target.archs
    )


def findings_on(record: Record, target: Target) -> list[Finding]:
    """The warnings and notes that hold for a target that the stack serves."""
    found = [finding for arch in target.archs for finding in record.archs[str(arch)].findings]
    found += _compat_findings(record, target)
    return on_driver([*found, *record.findings], driver_in_effect(record, target))


def _compat_findings(record: Record, target: Target) -> list[Finding]:
    if not record.inputs.compat:
        return []
    if record.compat is None:
        message = "--compat adds nothing: this stack runs without it on each driver that it could bridge."
        return [Finding("driver-too-old", "note", message, "Leave out --compat.")]
    message = (
        f"On driver {either(record.compat.branches)} the image switches to NVIDIA's forward-compatibility "
        f"libraries {record.compat.version}, for data-centre cards. That is unproven: no GPU has run it."
    )
    return [Finding("driver-too-old", "warning", message, "Run `envbuild verify` on such a machine first.")]
