"""`make --build` and `make --verify`: what becomes of a stack once it is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.catalog.catalog import Catalog
from envbuild.cli.build import run_build
from envbuild.cli.sources import among_settings
from envbuild.cli.verify import run_verify
from envbuild.errors import known_on_failure
from envbuild.hardware.arch import Arch
from envbuild.image.options import BuildOptions
from envbuild.make.outcome import Outcome
from envbuild.verify.options import VerifyOptions


@dataclass(frozen=True)
class ImageSteps:
    build: BuildOptions
    verify: VerifyOptions | None
    out: Path
    as_json: bool

    def run(
        self, outcome: Outcome, archs: Sequence[Arch], catalog: Catalog, result: dict[str, object]
    ) -> None:
        """Adds each step's keys to `result`, which an error then carries."""
        with known_on_failure(result), among_settings(outcome.sources):
            result |= run_build(outcome.stack, self.build, self.out, catalog, self.as_json, archs)
            if self.verify:
                checks = _for_target(self.verify, outcome, archs)
                reusing = replace(self.build, no_cache=False, update_base=False, push=None)
                result |= run_verify(outcome.stack, checks, reusing, self.out, catalog, self.as_json)


def _for_target(checks: VerifyOptions, outcome: Outcome, archs: Sequence[Arch]) -> VerifyOptions:
    """The cards that the model was given. A rehearsal also simulates the stack's target driver."""
    target = outcome.target
    names = {gpu.arch: gpu.label for gpu in target.gpus} if checks.require == "rehearsed" else {}
    counts = {
        plan.gpu.arch: f"{plan.gpus_used}x " for plan in outcome.models if checks.model and plan.gpus_used > 1
    }
    gpus = tuple(f"{counts.get(arch, '')}{names.get(arch) or arch}" for arch in archs)
    # A fleet's stack serves machines with several drivers, of which the target is only one.
    driver = str(target.driver) if target.driver and set(archs) <= set(names) else None
    return replace(checks, gpus=gpus, driver=driver)
