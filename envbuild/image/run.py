"""`build`: the image, then the check that it is reproducible and the push, where those were asked for."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.errors import Refusal, known_on_failure
from envbuild.hardware.arch import Arch
from envbuild.image.build import Built, build
from envbuild.image.direct.destinations import ToFolder
from envbuild.image.direct.sending import push_assembled, send, source_of
from envbuild.image.direct.store import open_store
from envbuild.image.options import BuildOptions, candidate_tag, image_name
from envbuild.image.push import push
from envbuild.image.reproducible import Comparison, check_reproducible
from envbuild.oci.reference import Repository, parse_repository
from envbuild.oci.registry import Registry
from envbuild.progress import SILENT, Progress
from envbuild.stack.record import Stack


class WarmStart(Struct, frozen=True):
    """A start with and one without the warm layer. On a real GPU nothing counts the runs of nvcc."""

    gpu: str
    simulated: bool
    cold_seconds: float | None
    warm_seconds: float | None
    cold_nvcc_runs: int | None
    warm_nvcc_runs: int | None


class BuildOutcome(Struct, frozen=True):
    stack: Stack
    built: Built
    comparison: Comparison | None = None
    """Of two clean builds, if they were asked for."""
    reference: str | None = None
    """The pushed candidate, by digest."""
    warm: tuple[WarmStart, ...] = ()
    run: dict[str, list[Arch]] = {}
    """Each distinct `docker run` line, with its architectures."""


def build_and_push(
    stack: Stack,
    options: BuildOptions,
    out: Path,
    progress: Progress = SILENT,
    on_built: Callable[[BuildOutcome], object] | None = None,
) -> BuildOutcome:
    """`on_built` is called as soon as the image exists, which it does even if the check or the push fails."""
    record = stack.record
    with known_on_failure({"stack": record.name, "stack_id": record.stack_id}):
        repository = parse_repository(options.push) if options.push else None
        outcome = _build(stack, options, out, progress)
        built, comparison = outcome.built, outcome.comparison
        if on_built:
            on_built(outcome)
        if comparison and not comparison.reproducible:
            known = {"image": built.image, "image_id": built.image_id, "differences": comparison.differences}
            raise Refusal("not-reproducible", comparison.verdict, known)
        if built.digest and not comparison:  # The direct builder wrote to the destinations itself.
            return replace(outcome, reference=built.image if repository else None)
        return send_on(outcome, options, repository, progress)


def send_on(
    outcome: BuildOutcome, options: BuildOptions, to: Repository | None, progress: Progress
) -> BuildOutcome:
    """From the local engine to `--oci` and `--push`."""
    record, built = outcome.stack.record, outcome.built
    with known_on_failure({"image": built.image, "image_id": built.image_id}):
        if options.oci:
            folder = ToFolder(options.oci, image_name(record))
            with open_store() as store:
                source = source_of(built, store)
                layers = send(source, [folder], store, progress)
            built = replace(built, digest=source.image.manifest.digest, layers=layers)
        if to is None:
            return replace(outcome, built=built)
        tag = candidate_tag(record, built.image_id)
        manifest = push_assembled(built.image_id, Registry(to, push=True, progress=progress), tag, progress)
        digest = manifest.digest if manifest else push(built.docker_id, to, tag, progress)
    return replace(outcome, built=replace(built, digest=digest), reference=f"{options.push}@{digest}")


def _build(stack: Stack, options: BuildOptions, out: Path, progress: Progress) -> BuildOutcome:
    if options.check_reproducible:
        comparison = check_reproducible(stack, replace(options, push=None, oci=None), out, progress)
        return BuildOutcome(stack, comparison.built, comparison)
    return BuildOutcome(stack, build(stack, options, out, progress))
