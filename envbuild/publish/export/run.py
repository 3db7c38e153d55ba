"""Writes an image's documents under exports/."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.files import write_atomic
from envbuild.hardware.arch import Arch
from envbuild.image.export import Exported, refuse_to_overwrite
from envbuild.image.run_line import EXAMPLE_MODEL
from envbuild.progress import SILENT, Progress
from envbuild.publish.export import apptainer, compose, kubernetes
from envbuild.publish.export.chosen import ChosenImage, choose_image
from envbuild.publish.export.contents import describe
from envbuild.publish.export.service import Service
from envbuild.publish.image_list import IMAGE_LIST_FILE
from envbuild.publish.sbom import not_listed, sbom
from envbuild.rules.models.knowledge import ModelKnowledge
from envbuild.secret import find_secrets, refuse_secrets
from envbuild.stack.record import Record, Support
from envbuild.stack.report import read_reports
from envbuild.verify.model_args import check_can_split, support_for
from envbuild.verify.options import VerifyOptions
from envbuild.verify.pods import Cluster
from envbuild.verify.targets import choose_archs

Format = Literal["cyclonedx", "compose", "kubernetes", "apptainer"]

_PLATFORMS = {
    "compose": (compose.render, "compose.yaml"),
    "kubernetes": (kubernetes.render, "kubernetes.yaml"),
    "apptainer": (apptainer.render, "sbatch"),
}
_SERVICE_NAME = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")
_HIGHEST_PORT = 65535


@dataclass(frozen=True)
class ExportOptions:
    """Of `server`, only the GPUs, model, flags and variables count."""

    image: str | None = None
    image_list: Path | None = None
    plain_http: bool = False
    server: VerifyOptions = field(default_factory=VerifyOptions)
    cluster: Cluster = field(default_factory=Cluster)
    name: str | None = None
    port: int | None = None
    force: bool = False


def export_document(
    record: Record,
    form: Format,
    options: ExportOptions,
    out: Path,
    catalog: Catalog,
    progress: Progress = SILENT,
) -> Exported:
    _check(form, options)
    image_list = options.image_list or out / IMAGE_LIST_FILE
    image = choose_image(record, options.image, image_list, options.plain_http, progress)
    if form == "cyclonedx":
        return _export_sbom(record, image, out, progress)
    if image is None:
        raise InputError(
            "no-image",
            f"{record.name} has no image in {image_list} or in Docker. Build one, or pass --image REF.",
        )
    render, suffix = _PLATFORMS[form]
    names = choose_archs(record, options.server.gpus or tuple(image.levels), [], catalog.gpus)
    services = [_service(record, Arch.named(name), image, options, len(names) > 1, catalog) for name in names]
    rendered = {
        out / "exports" / record.name / f"{service.name}.{suffix}": render(service) for service in services
    }
    if not options.force:
        for path, document in rendered.items():
            refuse_to_overwrite(path, document.text)
    commands = []
    for path, document in rendered.items():
        write_atomic(path, document.text)
        commands += [line.replace("{file}", shlex.quote(str(path))) for line in document.commands]
    notes = _notes(record, image, names, options)
    return Exported(
        tuple(dict.fromkeys(commands)), tuple(notes), files=tuple(rendered), image=image.reference
    )


def _export_sbom(record: Record, image: ChosenImage | None, out: Path, progress: Progress) -> Exported:
    described = describe(record, image, read_reports(out, progress))
    path = out / "exports" / record.name / "sbom.cdx.json"
    write_atomic(path, sbom(record, described))
    notes = [f"Not listed: {'; '.join(not_listed(record, described))}."]
    if not described.inventory:
        notes.append("The packages beside the lock are listed once the image is built here, or verified.")
    return Exported((), tuple(notes), files=(path,), image=image.reference if image else None)


def _check(form: Format, options: ExportOptions) -> None:
    server, cluster = options.server, options.cluster
    remedy = "Use --env-secret." if form == "kubernetes" else "HF_TOKEN is passed on when the service starts."
    refuse_secrets(find_secrets(server.env, server.serve_args, server.model), remedy)
    of_pods = (
        cluster.runtime_class,
        cluster.pull_secret,
        cluster.env_secret,
        cluster.model_claim,
        cluster.cache_claim,
    )
    if form != "kubernetes" and any(of_pods):
        raise InputError("usage", "Claims, Secrets and runtime classes are for --format kubernetes.")
    if options.name is not None and not _SERVICE_NAME.fullmatch(options.name):
        raise InputError(
            "usage", "--name takes up to 63 lower-case letters, digits and dashes, a letter first."
        )
    if options.port is not None and not 0 < options.port <= _HIGHEST_PORT:
        raise InputError("usage", f"--port takes a number from 1 to {_HIGHEST_PORT}.")


def _service(
    record: Record,
    arch: Arch,
    image: ChosenImage,
    options: ExportOptions,
    is_one_of_several: bool,
    catalog: Catalog,
) -> Service:
    """The name outlives an upgrade, so that the new file replaces the running service."""
    name = options.name or re.sub(r"[^a-z0-9]+", "-", record.engine.lower())
    if is_one_of_several or not options.name:
        name = f"{name[:50]}-{str(arch).replace('_', '')}"
    count = 1 if arch.is_cpu else options.cluster.gpu_count
    check_can_split(record, count, catalog)
    on_a_cpu = Support(serve_args=record.runtime.probe.cpu_args or ())
    support = support_for(record, catalog.gpus.of_arch(arch), count, None, False, catalog) or on_a_cpu
    model, revision_args = _model(record, options, catalog)
    return Service(
        name=name,
        record=record,
        arch=arch,
        image=image,
        model=model,
        engine_args=(*support.serve_args, *revision_args),
        own_args=options.server.serve_args,
        env={**support.env, **options.server.env},
        port=options.port or record.runtime.port,
        cluster=options.cluster,
    )


def _model(record: Record, options: ExportOptions, catalog: Catalog) -> tuple[str, tuple[str, ...]]:
    """The model, and the flags that pin a hub model's revision."""
    if options.cluster.model_claim:
        return options.server.model or "", ()
    model = options.server.model or EXAMPLE_MODEL
    pinned = re.fullmatch(r"(\w[\w./-]*)@(\S+)", model)
    if pinned is None:
        return model, ()
    flag = ModelKnowledge(catalog).data(record.package).serving.revision_flag
    if flag is None:
        raise InputError("bad-model", f"{record.engine} takes no revision. Download it, and name the folder.")
    return pinned[1], (flag, pinned[2])


def _notes(record: Record, image: ChosenImage, archs: list[str], options: ExportOptions) -> list[str]:
    notes = []
    if image.image_id is None:
        notes.append(f"It was not checked that {image.reference} is an image of {record.name}.")
    for arch in archs:
        if (level := image.levels.get(arch)) != "served":
            state = f"only `{level}`" if level else "not published"
            notes.append(f"By the catalogue, this image is {state} for {arch}.")
    if record.inputs.entrypoint:
        where = f"port {record.runtime.port} and {record.runtime.health}"
        notes.append(f"The image starts your own command. It gets no model, and must answer on {where}.")
    elif not (options.server.model or options.cluster.model_claim):
        notes.append(f"It serves the example model {EXAMPLE_MODEL}. --model names yours.")
    return notes
