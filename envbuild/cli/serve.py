"""`envbuild serve`: from a model to a running server."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envbuild.catalog.catalog import load_catalog
from envbuild.cli import build_options as building
from envbuild.cli import make_options as making
from envbuild.cli import options, output
from envbuild.cli.sources import among_settings
from envbuild.errors import EnvbuildError
from envbuild.make.outcome import Outcome
from envbuild.make.run import MakeOptions, make
from envbuild.resolve.request import RawRequest
from envbuild.service.own import OwnSetup

if TYPE_CHECKING:
    from envbuild.serve.run import Serving

KEYS = (
    "stack",
    "stack_id",
    "url",
    "model",
    "curl",
    "image",
    "folder",
    "startup_seconds",
    "findings",
    "not_judged",
)


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A hub model (ID[@REVISION]) or a folder.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ENGINE ARGS]", help="More flags for the engine.")
    ] = None,
    port: Annotated[int, typer.Option("--port", metavar="N", help="The port on 127.0.0.1.")] = 8000,
    venv: Annotated[
        bool, typer.Option("--venv", help="Use a virtual environment, and no container.")
    ] = False,
    trust_remote_code: making.TrustRemoteCode = False,
    timeout: Annotated[
        float | None,
        typer.Option("--timeout", metavar="S", min=1, help="Seconds to turn healthy. Default: any."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin", metavar="URL", help="Let this site's pages call the server. Repeatable."
        ),
    ] = None,
    gpu: options.Gpus = None,
    driver: options.Driver = None,
    cuda: options.Cuda = None,
    engine: making.Engine = None,
    gpu_count: making.GpuCount = None,
    python: options.Python = None,
    platform: options.Platform = None,
    requirements: making.Requirements = None,
    extras: making.Extras = None,
    constraint: making.Constraints = None,
    override: making.Overrides = None,
    apt: making.Apt = None,
    allow: making.Allow = None,
    base_image: making.BaseImage = None,
    variant: making.Variant = None,
    glibc: making.Glibc = None,
    copy: making.Copies = None,
    entrypoint: making.Entrypoint = None,
    compat: making.Compat = False,
    index_url: options.IndexUrl = None,
    find_links: options.FindLinks = None,
    offline: options.Offline = False,
    upgrade: making.Upgrade = False,
    resolver: making.Resolver = "uv",
    force: making.Force = False,
    builder: building.Builder = None,
    wheels: building.Wheels = None,
    no_disk_check: building.NoDiskCheck = False,
    matrices: options.Matrices = None,
    out: options.Out = Path(),
    as_json: options.Json = False,
) -> int:
    """Serve a model on this machine: choose its stack, build or install that, and start it. Ctrl-C stops it.

    Example: envbuild serve HuggingFaceTB/SmolLM2-135M-Instruct
    """
    from envbuild.serve.run import ServeOptions, gpus_to_serve_on, serve

    inputs = making.raw_inputs(
        requirements=requirements,
        extras=extras,
        constraint=constraint,
        override=override,
        apt=apt,
        allow=allow,
        base_image=base_image,
        variant=variant,
        glibc=glibc,
        copy=copy,
        entrypoint=entrypoint,
        compat=compat,
    )
    image = building.build_options(
        builder=builder,
        wheels=wheels,
        no_disk_check=no_disk_check,
        index_url=index_url,
        find_links=find_links,
    )
    origins = tuple(allow_origin or ())
    chosen = ServeOptions(port, venv, timeout, image, origins)
    catalog, progress = load_catalog(matrices or ()), output.TerminalProgress()
    gpus = gpus_to_serve_on(tuple(gpu or ()), catalog, progress)
    request = RawRequest(gpus, driver, cuda, engine, python, platform, inputs, model, gpu_count)
    own = OwnSetup.parse(arguments, (), trust_remote_code)
    make_options = MakeOptions(index_url, tuple(find_links or ()), offline, upgrade, resolver, force, own=own)
    outcome = make(request.parse(catalog, out, offline), make_options, out, catalog, progress)
    if not as_json:
        _print_choice(outcome)
    with among_settings(outcome.sources), serve(outcome, chosen, out, catalog, progress) as serving:
        try:
            _announce(serving, as_json)
            serving.wait()
        except KeyboardInterrupt:
            progress.say("Stopping the server")
            raise
        except EnvbuildError as error:
            # The one JSON object has been printed.
            output.print_error(error)
            return error.exit_code
    return 0


def _print_choice(outcome: Outcome) -> None:
    typer.echo(f"{output.styled(outcome.stack.record.name, 'green', bold=True)} for {outcome.target}")
    output.print_findings(outcome.findings)
    for sentence in outcome.not_judged:
        typer.echo(f"{output.styled('not judged', 'cyan')} {sentence}")


def _announce(serving: Serving, as_json: bool) -> None:
    if not as_json:
        typer.echo(f"{output.styled('Serving', 'green', bold=True)} at {serving.url}. Ctrl-C stops it. Try:")
        typer.echo(f"  {serving.curl}")
        return
    outcome = serving.outcome
    output.print_json(
        {
            "stack": outcome.stack.record.name,
            "stack_id": outcome.stack.record.stack_id,
            "url": serving.url,
            "model": serving.model,
            "curl": serving.curl,
            "image": serving.image,
            "folder": str(serving.folder) if serving.folder else None,
            "startup_seconds": round(serving.startup_seconds, 1),
            "findings": outcome.findings,
            "not_judged": outcome.not_judged,
        }
    )
