"""`export`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from envbuild.api.arguments import catalog_of, stack_of, texts
from envbuild.deploy.pods import Cluster
from envbuild.deploy.run import ExportOptions, Wish, check_export, export_services
from envbuild.errors import InputError
from envbuild.image.chosen import choose_image
from envbuild.image.export import Exported, export_pylock, export_venv
from envbuild.image.image_list import IMAGE_LIST_FILE
from envbuild.index.settings import load_settings
from envbuild.progress import SILENT, Progress
from envbuild.publish.sbom_export import export_sbom
from envbuild.service.own import OwnSetup
from envbuild.stack.record import Stack

Format = Literal["pylock", "venv", "cyclonedx", "compose", "kubernetes", "apptainer"]


def export(
    stack: Stack | str | Path,
    *,
    format: Format = "pylock",
    force: bool = False,
    image: str | None = None,
    catalogue: Path | None = None,
    gpus: Sequence[str] = (),
    model: str | Path | None = None,
    serve_args: Sequence[str] = (),
    env: Sequence[str] = (),
    trust_remote_code: bool = False,
    name: str | None = None,
    port: int | None = None,
    gpu_count: int | None = None,
    cpus: int | None = None,
    memory: int | None = None,
    model_claim: str | None = None,
    cache_claim: str | None = None,
    env_secret: str | None = None,
    pull_secret: str | None = None,
    runtime_class: str | None = None,
    plain_http: bool = False,
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
    wishes: Sequence[Wish] = (),
) -> Exported:
    """Write the stack as `format`. The result has the files, and the shell lines that install or start it.

    A fleet's run passes its pools' models and cards as `wishes`.
    """
    found = stack_of(stack, out)
    if format == "pylock":
        return export_pylock(found, load_settings(index_url, texts(find_links)), Path(out), force)
    if format == "venv":
        return export_venv(found)
    if format not in get_args(Format):
        raise InputError("usage", f"Unknown format {format!r}. Choose one of {', '.join(get_args(Format))}.")
    record, out, catalog = found.record, Path(out), catalog_of(matrices)
    image_list = Path(catalogue) if catalogue else out / IMAGE_LIST_FILE
    if format == "cyclonedx":
        return export_sbom(
            record, choose_image(record, image, image_list, plain_http, progress), out, progress
        )
    cluster = Cluster(
        gpu_count, runtime_class, pull_secret, env_secret, model_claim, cache_claim, cpus, memory
    )
    own = OwnSetup.parse(texts(serve_args), texts(env), trust_remote_code)
    options = ExportOptions(own, cluster, name, port, force)
    wishes = wishes or [
        Wish(None if model is None else str(model), tuple(catalog.gpus.parse_all(texts(gpus))))
    ]
    check_export(format, wishes, options)
    chosen = choose_image(record, image, image_list, plain_http, progress)
    if chosen is None:
        message = f"{record.name} has no image in {image_list} or in Docker. Build one, or pass --image REF."
        raise InputError("no-image", message)
    return export_services(record, chosen, format, wishes, options, out, catalog)
