"""`build --warm`: the stack's image with a last layer of what its engine compiles at the first start."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError, known_on_failure
from envbuild.image import daemon
from envbuild.image.build import build, describe_image
from envbuild.image.direct.adding import add_layer
from envbuild.image.options import BuildOptions, image_tag
from envbuild.image.run import BuildOutcome, WarmStart, send_on
from envbuild.oci.reference import parse_repository
from envbuild.progress import SILENT, Progress
from envbuild.stack.record import Stack
from envbuild.verify.options import VerifyOptions
from envbuild.warm.collect import check_can_warm, check_warm, warm_up

WARM_LABEL = "io.envbuild.warm"


def build_warm(
    stack: Stack,
    options: BuildOptions,
    starting: VerifyOptions,
    out: Path,
    catalog: Catalog,
    progress: Progress = SILENT,
    on_built: Callable[[BuildOutcome], object] | None = None,
) -> BuildOutcome:
    """Once a second start has shown that it compiles nothing, the warm image takes the stack's tag.

    So it is the one that `verify` and `publish` find.
    """
    record = stack.record
    with known_on_failure({"stack": record.name, "stack_id": record.stack_id}):
        if options.check_reproducible:
            raise InputError(
                "usage", "A warm layer keeps its files' times, so no two builds of it are equal."
            )
        check_can_warm(record, starting, catalog)
        repository = parse_repository(options.push) if options.push else None
        built = build(stack, replace(options, push=None, oci=None), out, progress)
        with tempfile.TemporaryDirectory(prefix="envbuild-") as folder:
            warmed = warm_up(stack, built, starting, Path(folder, "layer.tar"), catalog, progress)
            again = warmed.starts
            if warmed.files:
                labels = {WARM_LABEL: ",".join(start.gpu for start in warmed.starts)}
                tag = add_layer(built, warmed.tar, "warm", labels, progress)
                built = describe_image(tag, record)
                again = check_warm(stack, built, starting, catalog, progress)
                daemon.tag(built.docker_id, image_tag(record))
            else:
                progress.say("The engine compiled nothing that can be kept, so the image gets no warm layer.")
        starts = tuple(
            WarmStart(
                cold.gpu,
                cold.simulated,
                cold.startup_seconds,
                warm.startup_seconds,
                cold.nvcc_runs,
                warm.nvcc_runs,
            )
            for cold, warm in zip(warmed.starts, again, strict=True)
        )
        outcome = BuildOutcome(stack, built, warm=starts)
        if on_built:
            on_built(outcome)
        return send_on(outcome, options, repository, progress)
