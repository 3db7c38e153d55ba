"""What a trial showed, and the files that keep it."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from envbuild.catalog.options import Role
from envbuild.files import write_atomic
from envbuild.formats import Model, load, to_json
from envbuild.redact import redact_values

if TYPE_CHECKING:
    from envbuild.service.launch import Launch

TRIAL_FORMAT = 1
FOLDER = "lockfiles/trials"


class Proof(Model, frozen=True, omit_defaults=False):
    """What a parser made of the chat template's own reply. `instead` is one that read it, if this did not."""

    role: Role
    parser: str | None
    result: Literal["proven", "refuted", "open", "not-judged"]
    detail: str
    instead: str | None = None


class Trial(Model, frozen=True, kw_only=True, omit_defaults=False):
    """Sizes are for one GPU. A figure that the engine did not log is None."""

    format: int = TRIAL_FORMAT
    result: Literal["started", "failed", "inconclusive"]
    source: Literal["run", "shipped"] = "run"
    model: str
    stack: str
    card: str
    gpus: int
    driver: int
    detail: str | None = None
    """The engine's own sentence for a failure; else why the trial says nothing."""
    weight_bytes: int | None = None
    kv_cache_bytes: int | None = None
    kv_tokens: int | None = None
    max_context: int | None = None
    backends: dict[str, str] = {}
    parsers: tuple[Proof, ...] = ()
    limits: tuple[str, ...] = ()
    """Each way in which the start differed from the real one, and what was not checked."""
    seconds: float = 0.0
    basis: str = ""
    """A digest of all that the run depended on. Empty for one that may end otherwise another time."""

    @property
    def depends_on_driver(self) -> bool:
        return self.result != "started" and bool(re.search(r"(?i)driver|PTX", self.detail or ""))

    @property
    def place(self) -> str:
        count = f"{self.gpus} x " if self.gpus > 1 else "a "
        return f"{count}simulated {self.card} with driver {self.driver}"

    @property
    def with_whom(self) -> str:
        """Empty for a trial of the user's own model."""
        return f" with {self.model}, which is of the same kind," if self.source == "shipped" else ""

    def describe(self) -> str:
        return f"{self.result}{self.with_whom} on {self.place}"


def for_driver(trials: Sequence[Trial], driver: int | None) -> Trial | None:
    """What was seen under an older driver holds for a newer one, unless the driver may have been its cause.

    `trials` are of one start, the oldest driver's first.
    """
    if driver is None:
        return next(iter(trials), None)
    older = (trial for trial in trials[::-1] if trial.driver < driver and not trial.depends_on_driver)
    return next((trial for trial in trials if trial.driver == driver), None) or next(older, None)


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted", enc_hook=str)).hexdigest()


def name_of(launch: "Launch") -> str:
    """The same for the same start on any machine, and under any later envbuild."""
    service, record, gpu = launch.service, launch.record, launch.service.gpu
    own = redact_values([launch.flags, launch.env], [secret.value for secret in service.own.secrets])
    model: list[object] = [
        service.model.inside,
        service.model.revision,
        service.described and service.described.config,
    ]
    served = service.served
    if served.task != "generate" or served.adapters or served.draft:
        adapters = [
            [each.rank, each.hidden, each.layers, each.traits, each.given.ref.revision]
            for each in served.adapters
        ]
        model += [served.task, adapters, served.draft and served.draft.model and served.draft.model.config]
    cards = [gpu.label, gpu.memory_mib, launch.gpus]
    return f"{record.engine}-{digest(record.hashes, record.runtime.env, model, cards, own)[:16]}"


def read_trials(out: Path, launch: "Launch") -> list[Trial]:
    """Those of this start, the oldest driver's first."""
    paths = (out / FOLDER).glob(f"{name_of(launch)}-*.json")
    return sorted((load(path, Trial, TRIAL_FORMAT) for path in paths), key=lambda trial: trial.driver)


def write_trial(out: Path, launch: "Launch", trial: Trial) -> None:
    write_atomic(out / FOLDER / f"{name_of(launch)}-{trial.driver}.json", to_json(trial))
