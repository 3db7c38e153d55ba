"""`build` and `publish`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from envbuild.api.arguments import catalog_of, checked_level, stack_of, texts
from envbuild.errors import InputError
from envbuild.fleet.file import repository_for
from envbuild.image.options import BuildOptions
from envbuild.image.run import BuildOutcome, build_and_push
from envbuild.progress import SILENT, Progress
from envbuild.publish import run as publishing
from envbuild.publish.run import Published, PublishOptions
from envbuild.publish.signing import signing_of
from envbuild.stack.freshness import refuse_stale_copies
from envbuild.stack.record import Stack
from envbuild.stack.report import Level
from envbuild.verify.options import parse_options
from envbuild.warm.build import build_warm


def build(
    stack: Stack | str | Path,
    *,
    builder: str | None = None,
    base_image: str | None = None,
    update_base: bool = False,
    build_network: str | None = None,
    no_cache: bool = False,
    wheels: Path | None = None,
    no_disk_check: bool = False,
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    push: str | None = None,
    oci: Path | None = None,
    check_reproducible: bool = False,
    warm: bool = False,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    model: str | Path | None = None,
    gpu_count: int | None = None,
    serve_args: Sequence[str] = (),
    timeout: float | None = None,
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> BuildOutcome:
    """Build the stack's image: as a candidate in `push`, in the folder `oci`, or else in the local Docker."""
    options = BuildOptions(
        builder=builder,
        base_image=base_image,
        update_base=update_base,
        network=build_network,
        no_cache=no_cache,
        wheels=Path(wheels) if wheels else None,
        index_url=index_url,
        find_links=texts(find_links),
        disk_check=not no_disk_check,
        push=push,
        oci=Path(oci) if oci else None,
        check_reproducible=check_reproducible,
    )
    if not warm:
        if any((gpus, driver, model, gpu_count, serve_args, timeout)):
            raise InputError("usage", "An image serves every GPU and model. Those keywords need `warm`.")
        return build_and_push(stack_of(stack, out), options, Path(out), progress)
    starting = parse_options(
        gpus=texts(gpus),
        require="rehearsed",
        model=None if model is None else str(model),
        serve_args=texts(serve_args),
        timeout=timeout,
        driver=driver,
        gpu_count=gpu_count,
    )
    return build_warm(stack_of(stack, out), options, starting, Path(out), catalog_of(matrices), progress)


def publish(
    stack: Stack | str | Path,
    *,
    to: str | None = None,
    gpus: Sequence[str] = (),
    image: str | None = None,
    reports: Sequence[Path] = (),
    require: Level = "served",
    tags: Sequence[str] = (),
    force: bool = False,
    catalogue: Path | None = None,
    sign: bool = False,
    key: str | Path | None = None,
    transparency_log: bool = False,
    plain_http: bool = False,
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> Published:
    """Push the image that passed `verify`, with its SBOM and reports. Raises Refusal if none has passed.

    `to` defaults to the fleet file's `registry`.
    """
    out, catalog = Path(out), catalog_of(matrices)
    repository = repository_for(to, out, catalog)
    options = PublishOptions(
        gpus=texts(gpus),
        image=image,
        reports=tuple(map(Path, reports)),
        require=checked_level(require),
        tags=texts(tags),
        force=force,
        image_list=Path(catalogue) if catalogue else None,
        plain_http=plain_http,
        signing=signing_of(sign, key, transparency_log),
    )
    found = stack_of(stack, out)
    refuse_stale_copies(found, progress)
    return publishing.publish(found.record, repository, options, out, catalog, progress)
