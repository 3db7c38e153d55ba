"""The advisories that hold for a stack with the user's own model, flags and card."""

from __future__ import annotations

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.hardware.gpus import Gpu
from envbuild.rules.advisories import advisory_findings
from envbuild.rules.judge import waive
from envbuild.rules.subject import Subject
from envbuild.stack.record import Record, Support
from envbuild.verify.options import VerifyOptions


def open_advisories(record: Record, options: VerifyOptions, gpu: Gpu, catalog: Catalog) -> list[Finding]:
    """All but those that the stack has fixed. One that `make --allow` waived is only a warning."""
    serve_args = (*record.archs.get(str(gpu.arch), Support()).serve_args, *options.own.serve_args)
    subject = Subject({}, record.versions, serve_args=serve_args, model=options.model)
    fixed = {applied.id for applied in record.advisories}
    found = (
        finding for finding in advisory_findings(subject, [gpu], catalog) if finding.advisory not in fixed
    )
    return waive(found, record.inputs.allow)
