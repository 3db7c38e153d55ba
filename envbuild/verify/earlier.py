"""The `loaded` checks that an image has passed, so that its next rehearsal need not wait for them."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from envbuild.errors import EnvbuildError
from envbuild.files import write_atomic
from envbuild.formats import Model, load, to_json
from envbuild.paths import cache_root
from envbuild.probe.program import program_source
from envbuild.stack.report import Check
from envbuild.verify.place import Task
from envbuild.verify.results import now

_FORMAT = 1


class Passed(Model, frozen=True):
    format: int
    created: str
    checks: tuple[Check, ...]
    inventory: dict[str, str]


def _file(image_id: str, task: Task) -> Path:
    """The name stands for all that the results depend on: the image, the checks, and what they are told."""
    plan = dataclasses.asdict(dataclasses.replace(task.plan, timeout=0, subject={}))
    inputs = json.dumps([image_id, program_source(), plan, dict(task.env)], sort_keys=True)
    return cache_root() / "loaded" / f"{hashlib.sha256(inputs.encode()).hexdigest()}.json"


def recall(image_id: str, task: Task) -> Passed | None:
    with suppress(EnvbuildError):
        return load(_file(image_id, task), Passed, _FORMAT)
    return None


def remember(image_id: str, task: Task, checks: Sequence[Check], inventory: dict[str, str]) -> None:
    """A cache that cannot be written only costs time."""
    with suppress(EnvbuildError, OSError):
        write_atomic(_file(image_id, task), to_json(Passed(_FORMAT, now(), tuple(checks), inventory)))
