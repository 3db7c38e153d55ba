"""`envbuild job`: verification on a Kubernetes cluster."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from envbuild.catalog.catalog import Catalog, load_catalog
from envbuild.cli import cluster_options, make_options, options, output, verify_options
from envbuild.cli.publish import PlainHttp
from envbuild.cli.verify import print_report, report_object
from envbuild.deploy.pods import Cluster
from envbuild.errors import InputError
from envbuild.formats import read_text
from envbuild.stack.store import find_stack
from envbuild.verify.options import parse_options
from envbuild.verify.verdict import require_level

KEYS = ("stack", "image_id", "jobs")


def _read_stdin(limit: int) -> str:
    content = sys.stdin.buffer.read(limit + 1)
    if len(content) > limit:
        raise InputError("bad-file", f"The log is over the limit of {limit >> 20} MiB.")
    return content.decode(errors="replace")


def _read(log: Path, stack: str | None, out: Path, catalog: Catalog, as_json: bool) -> Mapping[str, object]:
    from envbuild.deploy.job import LARGEST_LOG, read_job_log
    from envbuild.verify.reports import write_report

    text = _read_stdin(LARGEST_LOG) if str(log) == "-" else read_text(log, LARGEST_LOG)
    report = read_job_log(text, stack, out, catalog)
    path = write_report(report, out)
    if not as_json:
        print_report(report)
        typer.echo(f"Report: {path}")
    result = report_object(report, path)
    require_level(report, result)
    return result


def _print_steps(files: Mapping[str, Path], out: Path) -> None:
    from envbuild.deploy.job import steps_for

    for arch, path in files.items():
        typer.echo("\n  ".join([f"For {arch}:", *steps_for(path, out)]))


def command(
    stack: Annotated[str | None, Argument(metavar="[STACK]", help="A stack's name or record.")] = None,
    image: Annotated[
        str | None, Option("--image", metavar="REF", help="The candidate that `build --push` printed.")
    ] = None,
    gpu: options.Gpus = None,
    read: Annotated[
        Path | None, Option("--read", metavar="LOG|-", help="Turn a Job's log into a report instead.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="ID|DIR", help="A hub model, or a folder on --model-claim.")
    ] = None,
    model_claim: cluster_options.ModelClaim = None,
    require: verify_options.Require = "served",
    driver: Annotated[
        str | None, Option("--driver", metavar="VERSION", help="The driver that a rehearsal simulates.")
    ] = None,
    serve_arg: verify_options.ServeArgs = None,
    env: verify_options.Env = None,
    env_secret: cluster_options.EnvSecret = None,
    pull_secret: cluster_options.PullSecret = None,
    runtime_class: cluster_options.RuntimeClass = None,
    gpu_count: make_options.GpuCount = None,
    cpus: cluster_options.Cpus = None,
    memory: cluster_options.Memory = None,
    timeout: verify_options.Timeout = None,
    plain_http: PlainHttp = False,
    matrices: options.Matrices = None,
    out: options.Out = Path(),
    as_json: options.Json = False,
) -> int:
    """Write a Kubernetes Job per GPU that verifies a pushed image, or read a Job's log into a report.

    Example: envbuild job vllm-0.35.0-cu130-py312-x86_64 --gpu H100 --image registry.example.com/c@sha256:...
    """
    from envbuild.deploy.job import find_candidate, write_job
    from envbuild.stack.targets import choose_archs

    catalog = load_catalog(matrices or ())
    if read is not None and image is None:
        result = _read(read, stack, out, catalog, as_json)
    elif stack is not None and image is not None and read is None:
        record = find_stack(stack, out).record
        asked = parse_options(
            gpus=gpu,
            require=require,
            driver=driver,
            model=model,
            serve_args=serve_arg,
            env=env,
            timeout=timeout,
        )
        archs = choose_archs(record, gpu or (), [], catalog.gpus)
        cluster = Cluster(
            gpu_count, runtime_class, pull_secret, env_secret, model_claim, cpus=cpus, memory=memory
        )
        candidate = find_candidate(record, image, plain_http, output.TerminalProgress())
        files = {arch: write_job(record, arch, candidate, asked, cluster, out, catalog) for arch in archs}
        if not as_json:
            _print_steps(files, out)
        jobs = [{"gpu": arch, "name": path.stem, "file": str(path)} for arch, path in files.items()]
        result = {
            "stack": record.name,
            "image": candidate.reference,
            "image_id": candidate.image_id,
            "jobs": jobs,
        }
    else:
        raise InputError(
            "usage", "Give STACK with --image REF to write Jobs, or --read LOG to read one back."
        )
    if as_json:
        output.print_json(result)
    return 0
