"""`export --format cyclonedx`. What an image holds beside its lock comes from a report, or from the image."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path

import msgspec

from envbuild.errors import SurroundingsError
from envbuild.files import write_atomic
from envbuild.image import daemon
from envbuild.image.build import describe_image
from envbuild.image.chosen import ChosenImage
from envbuild.image.export import Exported
from envbuild.probe import inventory
from envbuild.progress import Progress
from envbuild.publish.sbom import DescribedImage, not_listed, sbom
from envbuild.stack.record import Record
from envbuild.stack.report import Report, read_reports


def export_sbom(record: Record, image: ChosenImage | None, out: Path, progress: Progress) -> Exported:
    described = _describe(record, image, read_reports(out, progress))
    path = out / "exports" / record.name / "sbom.cdx.json"
    write_atomic(path, sbom(record, described))
    notes = [f"Not listed: {'; '.join(not_listed(record, described))}."]
    if not described.inventory:
        notes.append("The packages beside the lock are listed once the image is built here, or verified.")
    return Exported((), tuple(notes), files=(path,), image=image.reference if image else None)


def _describe(record: Record, image: ChosenImage | None, reports: Sequence[Report]) -> DescribedImage:
    """Nothing is pulled, so a pushed image has an inventory only once it has been verified."""
    if image is None:
        return DescribedImage()
    reference = None if image.local else image.reference
    for report in reversed(reports):
        if report.image_id == image.image_id and report.inventory:
            return DescribedImage.of_report(report, reference)
    if image.local is None:
        return DescribedImage(image.image_id, reference)
    built = describe_image(image.reference, record)
    can_run = image.local.platform == daemon.engine_platform()
    packages = _inventory(image.reference) if can_run else {}
    return DescribedImage(image.image_id, None, built.base_image, built.unpinned, packages)


def _inventory(docker_id: str) -> dict[str, str]:
    command = ["python", "-c", inspect.getsource(inventory)]
    with daemon.container(
        docker_id, entrypoint=command, network_mode="none", log_config={"type": "json-file"}
    ) as container:
        container.wait()
        printed, complaints = container.logs(stderr=False), container.logs(stdout=False)
    try:
        return msgspec.json.decode(printed, type=dict[str, str])
    except msgspec.MsgspecError:
        ending = complaints[-300:].decode(errors="replace").strip()
        raise SurroundingsError(
            "container-engine", f"The image did not list its packages: {ending}"
        ) from None
