"""`verify` and `job`, in each of their forms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.api.arguments import catalog_of, checked_level, stack_of, texts
from envbuild.deploy.job import find_candidate, read_job_log, write_job
from envbuild.deploy.pods import Cluster
from envbuild.image.options import BuildOptions
from envbuild.progress import SILENT, Progress
from envbuild.stack.record import Stack
from envbuild.stack.report import Level, Report, report_path
from envbuild.stack.targets import choose_archs
from envbuild.verify import run
from envbuild.verify import url as servers
from envbuild.verify.options import parse_options
from envbuild.verify.reports import write_report
from envbuild.verify.url import ServerReport, write_server_report
from envbuild.verify.verdict import refuse_failures, require_level


@dataclass(frozen=True)
class Verified:
    """A report that reached the required level, and the file that holds it."""

    report: Report
    path: Path


@dataclass(frozen=True)
class VerifiedServer:
    report: ServerReport
    path: Path


@dataclass(frozen=True)
class Jobs:
    """`image` has the digest. `files` are for `kubectl apply`, by architecture."""

    image: str
    image_id: str
    files: dict[str, Path]


def verify(
    stack: Stack | str | Path,
    *,
    gpus: Sequence[str] = (),
    driver: str | int | None = None,
    gpu_count: int | None = None,
    image: str | None = None,
    require: Level = "served",
    model: str | Path | None = None,
    serve_args: Sequence[str] = (),
    env: Sequence[str] = (),
    timeout: float | None = None,
    builder: str | None = None,
    base_image: str | None = None,
    update_base: bool = False,
    build_network: str | None = None,
    no_cache: bool = False,
    wheels: Path | None = None,
    no_disk_check: bool = False,
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> Verified:
    """Prove that the stack's image reaches `require`, building it if needed.

    Raises Refusal if a check fails, and SurroundingsError if this machine cannot reach the level.
    The report is written even then, and the error's `partial["report"]` is its path.
    """
    options = parse_options(
        gpus=texts(gpus),
        image=image,
        require=checked_level(require),
        model=None if model is None else str(model),
        serve_args=texts(serve_args),
        env=texts(env),
        timeout=timeout,
        driver=None if driver is None else str(driver),
        gpu_count=gpu_count,
    )
    building = BuildOptions(
        builder=builder,
        base_image=base_image,
        update_base=update_base,
        network=build_network,
        no_cache=no_cache,
        wheels=Path(wheels) if wheels else None,
        index_url=index_url,
        find_links=texts(find_links),
        disk_check=not no_disk_check,
    )
    out = Path(out)
    report = run.verify(stack_of(stack, out), options, building, out, catalog_of(matrices), progress)
    return _verified(report, report_path(out, report))


def verify_venv(
    folder: str | Path,
    *,
    gpus: Sequence[str] = (),
    driver: str | int | None = None,
    gpu_count: int | None = None,
    require: Level = "served",
    model: str | Path | None = None,
    serve_args: Sequence[str] = (),
    env: Sequence[str] = (),
    timeout: float | None = None,
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> Verified:
    """Prove that an environment made by `install` reaches `require`. Raises as `verify` does."""
    options = parse_options(
        gpus=texts(gpus),
        require=checked_level(require),
        model=None if model is None else str(model),
        serve_args=texts(serve_args),
        env=texts(env),
        timeout=timeout,
        driver=None if driver is None else str(driver),
        gpu_count=gpu_count,
    )
    report = run.verify_venv(Path(folder), None, options, Path(out), catalog_of(matrices), progress)
    return _verified(report, report_path(Path(out), report))


def verify_url(
    url: str,
    *,
    gpus: Sequence[str] = (),
    model: str | None = None,
    timeout: float | None = None,
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> VerifiedServer:
    """Check a running server, as `verify --url` does. Raises Refusal if a check fails."""
    catalog = catalog_of(matrices)
    seconds = parse_options(timeout=timeout).timeout
    on_cpu = any(gpu.arch.is_cpu for gpu in catalog.gpus.parse_all(texts(gpus)))
    report = servers.verify_url(url, catalog, model=model, on_cpu=on_cpu, timeout=seconds, progress=progress)
    path = write_server_report(report, Path(out))
    refuse_failures(report.url, report.checks, {"checks": report.checks, "report": str(path)})
    return VerifiedServer(report, path)


def job(
    stack: Stack | str | Path,
    *,
    image: str,
    gpus: Sequence[str] = (),
    model: str | None = None,
    model_claim: str | None = None,
    require: Level = "served",
    driver: str | int | None = None,
    serve_args: Sequence[str] = (),
    env: Sequence[str] = (),
    env_secret: str | None = None,
    pull_secret: str | None = None,
    runtime_class: str | None = None,
    gpu_count: int | None = None,
    cpus: int | None = None,
    memory: int | None = None,
    timeout: float | None = None,
    plain_http: bool = False,
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> Jobs:
    """Write a Kubernetes Job for each architecture, which verifies the pushed `image`."""
    record = stack_of(stack, out).record
    options = parse_options(
        gpus=texts(gpus),
        require=checked_level(require),
        driver=None if driver is None else str(driver),
        model=model,
        serve_args=texts(serve_args),
        env=texts(env),
        timeout=timeout,
    )
    catalog = catalog_of(matrices)
    archs = choose_archs(record, texts(gpus), [], catalog.gpus)
    cluster = Cluster(
        gpu_count, runtime_class, pull_secret, env_secret, model_claim, cpus=cpus, memory=memory
    )
    candidate = find_candidate(record, image, plain_http, progress)
    files = {arch: write_job(record, arch, candidate, options, cluster, Path(out), catalog) for arch in archs}
    return Jobs(candidate.reference, candidate.image_id, files)


def read_job(
    log: str, *, stack: str | Path | None = None, out: Path = Path(), matrices: Sequence[Path] = ()
) -> Verified:
    """Turn the text of a Job's log into a report, as `job --read` does. Raises as `verify` does."""
    report = read_job_log(log, str(stack) if stack else None, Path(out), catalog_of(matrices))
    return _verified(report, write_report(report, Path(out)))


def _verified(report: Report, path: Path) -> Verified:
    require_level(report, {"levels": report.levels, "checks": report.checks, "report": str(path)})
    return Verified(report, path)
