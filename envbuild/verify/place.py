"""Where the checks run: in an image, or in an environment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from envbuild.hardware.detect import LocalGpu
from envbuild.models.fetch import LocalModel
from envbuild.probe.plan import Plan

GRACE = 30.0
"""The program keeps the time limit itself. This long after it, it is killed."""


class Task(Struct, frozen=True):
    """One run of the probe program, with what it must find there."""

    plan: Plan
    env: Mapping[str, str]
    model: LocalModel | None = None
    cards: Sequence[LocalGpu] = ()

    @property
    def rehearsed_arch(self) -> str | None:
        """A rehearsal gets the home folder of earlier ones for this architecture."""
        return self.plan.targets[0].arch if self.plan.serve and self.plan.serve.simulated else None


class Place(Protocol):
    @property
    def id(self) -> str:
        """What the report has as its `image_id`."""

    @property
    def is_image(self) -> bool:
        """An image cannot change, and keeps what runs in it from the user's files."""

    @property
    def entry_point(self) -> Sequence[str]: ...

    def path_of(self, model: LocalModel) -> str: ...

    def compile_jobs(self) -> int: ...

    def run(self, task: Task, on_line: Callable[[str], None]) -> str:
        """Hand each line of output to `on_line`. Returns how it ended, for a person."""
