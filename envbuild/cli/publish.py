"""`envbuild publish`: a verified image to a registry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from envbuild.catalog.catalog import Catalog, load_catalog
from envbuild.cli import options, output
from envbuild.cli.build import print_run_lines, run_lines_object
from envbuild.cli.each import for_each_stack
from envbuild.cli.verify_options import Require
from envbuild.errors import InputError, known_on_failure
from envbuild.fleet.file import repository_for
from envbuild.hardware.arch import Arch
from envbuild.service.lines import docker_run_lines
from envbuild.stack.freshness import refuse_stale_copies
from envbuild.stack.record import Record, Stack
from envbuild.stack.report import lowest

if TYPE_CHECKING:
    from envbuild.publish.run import Published

KEYS = ("stack", "reference", "tags", "level")

PlainHttp = Annotated[bool, Option("--plain-http", help="Allow a registry that has no TLS.")]


def _present(record: Record, published: Published, catalog: Catalog, as_json: bool) -> Mapping[str, object]:
    image = published.image
    levels = {arch: proof.level for arch, proof in image.gpus.items()}
    lines = docker_run_lines(record, image.reference, [Arch.named(name) for name in levels], catalog)
    if not as_json:
        typer.echo(f"{output.styled('Published', 'green')} {image.reference}")
        typer.echo(f"  tags       {', '.join(image.tags)}")
        stand_in = ", on a stand-in base" if image.stand_in_base else ""
        typer.echo(f"  verified   {', '.join(f'{arch} {level}' for arch, level in levels.items())}{stand_in}")
        count = len(published.attachments) - 1
        typer.echo(f"  attached   the SBOM and {count} report{'s' * (count > 1)}")
        if published.signed:
            typer.echo("  signed     the image and each attachment, with cosign")
        typer.echo(f"  catalogue  {published.image_list}")
        print_run_lines(lines)
    return {
        "stack": record.name,
        "reference": image.reference,
        "tags": image.tags,
        "level": lowest(levels.values()),
        "levels": levels,
        "stack_id": record.stack_id,
        "image_id": image.image_id,
        "stand_in_base": image.stand_in_base,
        "attachments": published.attachments,
        "signed": published.signed,
        "catalogue": str(published.image_list),
        "run": run_lines_object(lines),
    }


def command(
    stack: options.StackName = None,
    to: Annotated[
        str | None, Option("--to", metavar="REGISTRY/REPO", help="Default: `registry` in envbuild.toml.")
    ] = None,
    gpu: options.Gpus = None,
    image: Annotated[
        str | None, Option("--image", metavar="REF", help="Promote this pushed candidate, or local image.")
    ] = None,
    report: Annotated[
        list[Path] | None, Option("--report", metavar="FILE", help="Go by these reports, not by reports/.")
    ] = None,
    require: Require = "served",
    tag: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A further tag.")] = None,
    force: Annotated[bool, Option("--force", help="Move a tag that names other content.")] = False,
    catalogue: Annotated[
        Path | None, Option("--catalogue", metavar="FILE", help="Default: catalogue.json under --out.")
    ] = None,
    sign: Annotated[
        bool, Option("--sign", help="Sign the image, and attest its SBOM and reports, with cosign.")
    ] = False,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="cosign's key file or KMS URI. Default: keyless.")
    ] = None,
    transparency_log: Annotated[
        bool, Option("--transparency-log", help="With --key: also enter the signatures in the public log.")
    ] = False,
    plain_http: PlainHttp = False,
    matrices: options.Matrices = None,
    out: options.Out = Path(),
    as_json: options.Json = False,
) -> int:
    """Push the image that passed `verify`, attach its SBOM and report, and record it in the catalogue.

    Example: envbuild publish vllm-0.35.0-cu130-py312-x86_64 --gpu H100 --to registry.example.com/serving
    """
    from envbuild.publish.run import PublishOptions, publish
    from envbuild.publish.signing import signing_of

    catalog = load_catalog(matrices or ())
    if stack is None and (image or tag or gpu):
        raise InputError("usage", "--image, --tag and --gpu are about one image. Name its stack.")
    signing = signing_of(sign, key, transparency_log)
    repository = repository_for(to, out, catalog)

    def publish_one(found: Stack, archs: Sequence[Arch]) -> Mapping[str, object]:
        chosen = PublishOptions(
            gpus=tuple(gpu or map(str, archs)),
            image=image,
            reports=tuple(report or ()),
            require=require,
            tags=tuple(tag or ()),
            force=force,
            image_list=catalogue,
            plain_http=plain_http,
            signing=signing,
        )
        with known_on_failure({"stack": found.record.name}):
            refuse_stale_copies(found, output.TerminalProgress())
            published = publish(found.record, repository, chosen, out, catalog, output.TerminalProgress())
        return _present(found.record, published, catalog, as_json)

    return for_each_stack(stack, out, matrices, as_json, KEYS, publish_one)
