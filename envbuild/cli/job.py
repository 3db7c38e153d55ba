"""`envbuild job`: verification on a Kubernetes cluster."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from envbuild import api
from envbuild.api import groups
from envbuild.api.keywords import Unpack, only
from envbuild.api.options import Job
from envbuild.cli import verify
from envbuild.cli.printer import Printer
from envbuild.errors import InputError
from envbuild.formats import read_text

KEYS = ("stack", "image_id", "jobs")


def command(
    printer: Printer,
    stack: Annotated[str | None, Argument(metavar="[STACK]", help="A stack's name or record.")] = None,
    image: Annotated[
        str | None, Option("--image", metavar="REF", help="What `build --push` printed.")
    ] = None,
    read: Annotated[
        Path | None, Option("--read", metavar="LOG|-", help="Turn a Job's log into a report.")
    ] = None,
    **options: Unpack[Job],
) -> None:
    """Write a Kubernetes Job per GPU that verifies a pushed image, or read a Job's log into a report.

    Example: envbuild job vllm-0.35.0-cu130-py312-x86_64 --gpu H100 --image registry.example.com/c@sha256:...
    """
    if read is not None and image is None:
        printer.present = verify.present
        api.read_job(_read(read), stack=stack, **only(groups.General, options))
        return
    if stack is None or image is None or read is not None:
        raise InputError(
            "usage", "Give STACK with --image REF to write Jobs, or --read LOG to read one back."
        )
    done = api.job(stack, image=image, **options)
    jobs = [{"gpu": arch, "name": path.stem, "file": str(path)} for arch, path in done.files.items()]
    printer.found |= {"stack": done.stack, "image": done.image, "image_id": done.image_id, "jobs": jobs}
    if not printer.as_json:
        for arch, steps in done.steps.items():
            typer.echo("\n  ".join([f"For {arch}:", *steps]))


def _read(log: Path) -> str:
    from envbuild.deploy.job import LARGEST_LOG

    if str(log) != "-":
        return read_text(log, LARGEST_LOG)
    content = sys.stdin.buffer.read(LARGEST_LOG + 1)
    if len(content) > LARGEST_LOG:
        raise InputError("bad-file", f"The log is over the limit of {LARGEST_LOG >> 20} MiB.")
    return content.decode(errors="replace")
