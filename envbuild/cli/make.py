"""envbuild make"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from envbuild.catalog.catalog import load_catalog
from envbuild.cli import build_options as building
from envbuild.cli import make_options as making
from envbuild.cli import options, output
from envbuild.cli import verify_options as verifying
from envbuild.cli.each import make_fleet
from envbuild.cli.make_models import run_line
from envbuild.cli.make_output import print_outcome
from envbuild.errors import InputError
from envbuild.hardware.arch import Arch
from envbuild.make.outcome import Outcome
from envbuild.make.run import MakeOptions, make
from envbuild.resolve.request import RawRequest
from envbuild.service.own import OwnSetup

KEYS = (
    "stack",
    "stack_id",
    "engine",
    "version",
    "min_driver",
    "lockfile",
    "dockerfile",
    "findings",
    "not_judged",
    "model",
)


def command(
    gpu: options.Gpus = None,
    driver: options.Driver = None,
    cuda: options.Cuda = None,
    engine: making.Engine = None,
    model: making.Model = None,
    gpu_count: making.GpuCount = None,
    trust_remote_code: making.TrustRemoteCode = False,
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
    build: Annotated[bool, Option("--build", help="Then build the image.")] = False,
    verify: Annotated[bool, Option("--verify", help="Then build and verify the image.")] = False,
    builder: building.Builder = None,
    update_base: building.UpdateBase = False,
    build_network: building.BuildNetwork = None,
    no_cache: building.NoCache = False,
    wheels: building.Wheels = None,
    no_disk_check: building.NoDiskCheck = False,
    push: building.Push = None,
    require: verifying.Require = "served",
    serve_arg: verifying.ServeArgs = None,
    env: verifying.Env = None,
    timeout: verifying.Timeout = None,
    matrices: options.Matrices = None,
    out: options.Out = Path(),
    as_json: options.Json = False,
) -> int:
    """Choose the newest stack that runs on a GPU and driver; write its lockfile and Dockerfile.

    Without --gpu, the fleet file envbuild.toml says what to make, or else this machine's GPUs do.

    Example: envbuild make --gpu "RTX 5090" --driver 580 --engine vllm
    """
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
    request = RawRequest(tuple(gpu or ()), driver, cuda, engine, python, platform, inputs, model, gpu_count)
    own = OwnSetup.parse(serve_arg, env, trust_remote_code)
    make_options = MakeOptions(index_url, tuple(find_links or ()), offline, upgrade, resolver, force, own=own)

    build_flags = (builder, update_base, build_network, no_cache, wheels, no_disk_check, push)
    if any(build_flags) and not (build or verify):
        raise InputError("usage", "Options of the build need --build or --verify.")
    if (require != "served" or timeout) and not verify:
        raise InputError("usage", "Options of the verification need --verify.")
    if gpu and (serve_arg or env or trust_remote_code) and not (model or verify):
        raise InputError("usage", "--serve-arg, --env and --trust-remote-code need --model or --verify.")
    image_steps = None
    if build or verify:
        from envbuild.cli.make_image import ImageSteps
        from envbuild.verify.options import parse_options

        image = building.build_options(
            builder=builder,
            update_base=update_base,
            build_network=build_network,
            no_cache=no_cache,
            wheels=wheels,
            no_disk_check=no_disk_check,
            index_url=index_url,
            find_links=find_links,
            push=push,
        )
        checks = parse_options(require=require, model=model, serve_args=serve_arg, env=env, timeout=timeout)
        image_steps = ImageSteps(image, checks if verify else None, out, as_json)
    catalog = load_catalog(matrices or ())
    before = None
    if upgrade:
        from envbuild.diff.run import before_upgrade

        before = before_upgrade(out)

    def after_make(outcome: Outcome, archs: Sequence[Arch]) -> Mapping[str, object]:
        result = _as_object(outcome)
        if not as_json:
            print_outcome(outcome, out, with_next=image_steps is None)
        if before is not None:
            from envbuild.cli.diff import show_upgrade

            result |= show_upgrade(outcome, before, catalog, as_json)
        if image_steps:
            image_steps.run(outcome, archs, catalog, result)
        return result

    if not gpu:
        from envbuild.fleet.file import find_fleet_file

        if fleet := find_fleet_file(out):
            # With a fleet, --model is only the model to verify with.
            if not (replace(request, model=None) if verify else request).is_empty:
                raise InputError("usage", f"{fleet} says what to make. Edit it, or name a GPU with --gpu.")
            return make_fleet(make_options, out, catalog, as_json, KEYS, after_make)
    outcome = make(
        request.parse(catalog, out, offline), make_options, out, catalog, output.TerminalProgress()
    )
    result = after_make(outcome, outcome.target.archs)
    if as_json:
        output.print_json(result)
    return 0


def _as_object(outcome: Outcome) -> dict[str, object]:
    stack, record = outcome.stack, outcome.stack.record
    models = [{**plan.as_object(), "docker_run": run_line(plan)} for plan in outcome.models]
    return {
        "stack": record.name,
        "stack_id": record.stack_id,
        "engine": record.engine,
        "version": record.version,
        "min_driver": str(outcome.min_driver) if outcome.min_driver else None,
        "lockfile": str(stack.lockfile),
        "dockerfile": str(stack.dockerfile),
        "findings": outcome.findings,
        "record": str(stack.record_file),
        "cuda": record.cuda,
        "python": record.python,
        "platform": record.platform,
        "download_size": record.download_size,
        "advisories": record.advisories,
        "passed_over": outcome.passed_over,
        "for_older_drivers": outcome.for_older_drivers,
        "matrix_date": outcome.matrix_date,
        "compat_hint": outcome.compat_hint,
        "glibc": record.glibc,
        "level": outcome.level,
        "evidence": outcome.evidence,
        "not_judged": outcome.not_judged,
        "model": models[0] if models else None,
        "models": models,
    }
