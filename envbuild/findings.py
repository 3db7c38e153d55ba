"""What a rule reports."""

from collections.abc import Iterable, Sequence
from typing import Literal

from envbuild.errors import EnvbuildError, Refusal
from envbuild.formats import Model

Severity = Literal["error", "warning", "note"]
Code = Literal[
    "no-kernel",
    "driver-too-old",
    "cuda-mix",
    "missing-library",
    "missing-symbol",
    "glibc-too-old",
    "file-conflict",
    "cpu-only-torch",
    "no-compiler",
    "unresolvable",
    "advisory",
    "checkpoint",
    "runaway-output",
    "model-unsupported",
    "model-fails",
    "quantization-unsupported",
    "does-not-fit",
    "tensor-parallel",
    "missing-extra",
    "version-skew",
    "unsupported-vendor",
    "unexplained",
]

_RANK = {"error": 0, "warning": 1, "note": 2}


class Finding(Model, frozen=True):
    """`package` is the culprit. With `needs_driver`, the finding holds only below that branch."""

    code: Code
    severity: Severity
    message: str
    remedy: str
    package: str | None = None
    needs_driver: int | None = None
    advisory: str | None = None


class Unsound(Refusal):
    """A refusal whose cause is the code of its first finding."""

    def __init__(self, message: str, findings: Sequence[Finding], **partial: object) -> None:
        EnvbuildError.__init__(self, findings[0].code, message, {"findings": list(findings), **partial})
        self.findings = tuple(findings)


def on_driver(findings: Iterable[Finding], driver: int | None) -> list[Finding]:
    """The findings that hold under `driver`, gravest first. With None, under the minimum driver."""
    findings = list(findings)
    branch = driver if driver is not None else min_driver(findings) or 0
    holding = (f for f in findings if f.needs_driver is None or branch < f.needs_driver)
    return sorted(dict.fromkeys(holding), key=lambda finding: _RANK[finding.severity])


def min_driver(findings: Iterable[Finding]) -> int | None:
    """The lowest branch under which no driver-dependent error holds."""
    return max((f.needs_driver for f in errors(findings) if f.needs_driver), default=None)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]
