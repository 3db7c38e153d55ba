"""`envbuild export`: a stack in another tool's terms."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from envbuild import api
from envbuild.cli import cluster_options, make_options, options, output, verify_options
from envbuild.cli.each import for_each_stack
from envbuild.cli.publish import PlainHttp
from envbuild.errors import InputError
from envbuild.hardware.arch import Arch
from envbuild.image.export import Exported
from envbuild.stack.record import Stack

KEYS = ("stack", "pylock", "commands", "notes", "files", "image")

Format = Literal["pylock", "venv", "cyclonedx", "compose", "kubernetes", "apptainer"]


def _print(exported: Exported, commands_are_the_result: bool, may_pipe: bool) -> None:
    for path in exported.files:
        typer.echo(f"Wrote {path}.", err=True)
    for line in exported.commands:
        typer.echo(line, err=not commands_are_the_result)
    for note in exported.notes:
        typer.echo(note, err=True)
    if may_pipe and not commands_are_the_result and len(exported.files) == 1 and not sys.stdout.isatty():
        typer.echo(exported.files[0].read_bytes(), nl=False)


def command(
    stack: options.StackName = None,
    format_: Annotated[
        Format, Option("--format", help="For pip or uv; an SBOM; or a service, by the image's digest.")
    ] = "pylock",
    force: Annotated[bool, Option("--force", help="Overwrite a file that differs.")] = False,
    image: Annotated[
        str | None, Option("--image", metavar="REF", help="Default: the published image, else Docker's.")
    ] = None,
    catalogue: Annotated[
        Path | None, Option("--catalogue", metavar="FILE", help="Default: catalogue.json under --out.")
    ] = None,
    gpu: options.Gpus = None,
    model: Annotated[
        str | None,
        Option("--model", metavar="ID|DIR", help="The hub model or folder that the service serves."),
    ] = None,
    serve_arg: verify_options.ServeArgs = None,
    env: verify_options.Env = None,
    trust_remote_code: make_options.TrustRemoteCode = False,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The service's name.")] = None,
    port: Annotated[
        int | None, Option("--port", metavar="N", help="The port for the service's clients.")
    ] = None,
    gpu_count: make_options.GpuCount = None,
    cpus: cluster_options.Cpus = None,
    memory: cluster_options.Memory = None,
    model_claim: cluster_options.ModelClaim = None,
    cache_claim: Annotated[
        str | None,
        Option("--cache-claim", metavar="NAME", help="A volume claim that keeps downloaded models."),
    ] = None,
    env_secret: cluster_options.EnvSecret = None,
    pull_secret: cluster_options.PullSecret = None,
    runtime_class: cluster_options.RuntimeClass = None,
    plain_http: PlainHttp = False,
    index_url: options.IndexUrl = None,
    find_links: options.FindLinks = None,
    out: options.Out = Path("."),
    matrices: options.Matrices = None,
    as_json: options.Json = False,
) -> int:
    """Write a stack as pylock.toml, pip lines, an SBOM, or a service for Compose, Kubernetes or Slurm.

    Example: envbuild export vllm-0.35.0-cu130-py312-x86_64 --format kubernetes --gpu H100 --model ORG/NAME
    """
    if stack is None and (image or gpu or name):
        raise InputError("usage", "--image, --gpu and --name are about one stack. Name it.")
    if format_ in ("pylock", "venv") and (image or model or serve_arg or env):
        raise InputError(
            "usage", "--image, --model, --serve-arg and --env are about a service. Add its --format."
        )

    def exported_from(found: Stack, archs: Sequence[Arch]) -> Exported:
        return api.export(
            found,
            format=format_,
            force=force,
            image=image,
            catalogue=catalogue,
            gpus=gpu or list(map(str, archs)),
            model=model,
            serve_args=serve_arg or (),
            env=env or (),
            trust_remote_code=trust_remote_code,
            name=name,
            port=port,
            gpu_count=gpu_count,
            cpus=cpus,
            memory=memory,
            model_claim=model_claim,
            cache_claim=cache_claim,
            env_secret=env_secret,
            pull_secret=pull_secret,
            runtime_class=runtime_class,
            plain_http=plain_http,
            index_url=index_url,
            find_links=find_links or (),
            out=out,
            matrices=matrices or (),
            progress=output.TerminalProgress(),
        )

    def export(found: Stack, archs: Sequence[Arch]) -> Mapping[str, object]:
        exported = exported_from(found, archs)
        if not as_json:
            _print(
                exported, commands_are_the_result=format_ in ("pylock", "venv"), may_pipe=stack is not None
            )
        return {
            "stack": found.record.name,
            "pylock": str(exported.pylock) if exported.pylock else None,
            "commands": exported.commands,
            "notes": exported.notes,
            "files": [str(path) for path in exported.files],
            "image": exported.image,
        }

    return for_each_stack(stack, out, matrices, as_json, KEYS, export)
