"""`envbuild publish`: a verified image to a registry."""

import typer

from envbuild import api
from envbuild.api.keywords import Unpack
from envbuild.api.options import Publish
from envbuild.cli import output
from envbuild.cli.options import StackName
from envbuild.cli.printer import Printer
from envbuild.stack.report import lowest

KEYS = ("stack", "reference", "tags", "level")


def command(printer: Printer, stack: StackName = None, **options: Unpack[Publish]) -> int:
    """Push the image that passed `verify`, attach its SBOM and report, and record it in the catalogue.

    Example: envbuild publish vllm-0.35.0-cu130-py312-x86_64 --gpu H100 --to registry.example.com/serving
    """
    printer.present = present
    if stack is None:
        return printer.end_fleet(api.publish_fleet(**options))
    api.publish(stack, **options)
    return 0


def present(published: "api.Published", printer: Printer) -> None:
    image = published.image
    levels = {arch: proof.level for arch, proof in image.gpus.items()}
    printer.found |= {
        "stack": image.stack,
        "reference": image.reference,
        "tags": image.tags,
        "level": lowest(levels.values()),
        "levels": levels,
        "stack_id": image.stack_id,
        "image_id": image.image_id,
        "stand_in_base": image.stand_in_base,
        "attachments": published.attachments,
        "signed": published.signed,
        "catalogue": str(published.image_list),
        "run": output.run_lines_object(published.run),
    }
    if printer.as_json:
        return
    typer.echo(f"{output.styled('Published', 'green')} {image.reference}")
    typer.echo(f"  tags       {', '.join(image.tags)}")
    stand_in = ", on a stand-in base" if image.stand_in_base else ""
    typer.echo(f"  verified   {', '.join(f'{arch} {level}' for arch, level in levels.items())}{stand_in}")
    count = len(published.attachments) - 1
    typer.echo(f"  attached   the SBOM and {count} report{'s' * (count > 1)}")
    if published.signed:
        typer.echo("  signed     the image and each attachment, with cosign")
    typer.echo(f"  catalogue  {published.image_list}")
    output.print_run_lines(published.run)
