"""What `envbuild rehearse` found of the matrix's stacks, in matrices/evidence/.

Each result has a file of its own, so the results of several machines merge by copying.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Rehearsing
from envbuild.catalog.overlay import data_files
from envbuild.files import write_atomic
from envbuild.formats import Model, load, to_json
from envbuild.hardware.arch import Arch
from envbuild.stack.record import Record

EVIDENCE_FORMAT = 1
SIMULATOR = 4
"""The simulator's version. It rises when an engine could see a difference. A test ties it to the sources."""
Result = Literal["rehearsed", "inconclusive", "failed", "built"]
"""Only a stack that the simulator cannot run is `built`: its image's files are those of its lock."""

_SUFFIX_OF_OPTIONS = re.compile(r"-[0-9a-f]{8}$")


class Evidence(Model, frozen=True, kw_only=True):
    """One stack on one simulated architecture. With no `gpu`, it is about the image's files alone."""

    format: int
    stack: str
    stack_id: str
    engine: str
    gpu: str | None
    setup: str
    """A digest of what decides the run and is not in `stack_id`."""
    result: Result
    date: date
    driver: str | None
    stand_in_base: bool
    card: str | None = None
    detail: str | None = None
    """What failed, which limit stopped the run, or what was compared."""
    backends: dict[str, str] = {}
    limits: tuple[str, ...] = ()
    seconds: int | None = None

    def describe(self) -> str:
        """One sentence, without the stack's name."""
        where = f" on a simulated {self.card or self.gpu}" if self.gpu else ""
        driver = f" with driver {self.driver}" if self.driver else ""
        run = f"{where}{driver} ({self.date}{', on a stand-in base' * self.stand_in_base})"
        opening = {
            "rehearsed": "Rehearsed",
            "inconclusive": "A limit of the simulator stopped its rehearsal",
            "failed": "It failed its rehearsal" if self.gpu else "Its image failed the check of its files",
            "built": "Built and not run",
        }[self.result]
        switches = "".join(f" It was {limit}." for limit in self.limits if limit.startswith("started with"))
        return f"{opening}{run}{f': {self.detail}' if self.detail else ''}.{switches}"


def subject_of(record: Record, arch: str) -> str | None:
    """The `gpu` of the evidence that bears on this architecture. The simulator runs only on x86_64."""
    return arch if record.platform == "x86_64" else None


def plain_name(stack: str) -> str:
    """That of the stack from which this one differs only in options or pins."""
    return _SUFFIX_OF_OPTIONS.sub("", stack)


def evidence_name(stack: str, stack_id: str, gpu: str | None) -> str:
    return f"{stack}-{stack_id[:12]}-{gpu or 'files'}.json"


def evidence_files(matrices: Path, pattern: str = "*.json") -> list[Path]:
    return data_files(matrices / "evidence", pattern)


def read_evidence(path: Path) -> Evidence:
    return load(path, Evidence, EVIDENCE_FORMAT)


def write_evidence(evidence: Evidence, matrices: Path) -> None:
    name = evidence_name(evidence.stack, evidence.stack_id, evidence.gpu)
    write_atomic(matrices / "evidence" / name, to_json(evidence))


def setup_digest(record: Record, gpu: str | None, catalog: Catalog) -> str:
    """A GPU's flags, variables and minimum driver are in no image, and nor are the simulator's switches."""
    parts: list[object] = []
    if gpu:
        engine, support, arch = catalog.engines.get(record.engine), record.archs[gpu], Arch.named(gpu)
        data = engine.rehearsal if engine else Rehearsing()
        parts = [
            SIMULATOR,
            [support.min_driver, support.serve_args, support.env, support.libraries],
            [record.runtime.model_args, record.runtime.smoke_args],
            [[switch.serve_args, switch.env] for switch in data.switches(record.version, arch)],
            [[kernel.pattern, kernel.code] for kernel in data.kernel if kernel.holds(record.version, arch)],
        ]
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def is_current(evidence: Evidence, record: Record, gpu: str | None, catalog: Catalog) -> bool:
    wanted = (record.stack_id, gpu, setup_digest(record, gpu, catalog))
    return (evidence.stack_id, evidence.gpu, evidence.setup) == wanted


class Ledger:
    """The evidence in the catalog's folders and then in `more`; a later folder wins."""

    def __init__(self, catalog: Catalog, more: Sequence[Path] = ()) -> None:
        self._catalog = catalog
        self._folders = [*catalog.folders, *more][::-1]

    def about(self, record: Record, gpu: str | None) -> Evidence | None:
        """None unless it is of this very stack, started as it would be today."""
        name = evidence_name(record.name, record.stack_id, gpu)
        found = (read_evidence(path) for path in self._paths(name))
        return next((each for each in found if is_current(each, record, gpu, self._catalog)), None)

    def on(self, record: Record, archs: Iterable[object]) -> list[Evidence]:
        subjects = dict.fromkeys(subject_of(record, str(arch)) for arch in archs)
        return [evidence for gpu in subjects if (evidence := self.about(record, gpu))]

    def failure(self, record: Record, arch: str) -> Evidence | None:
        """The stack's own. With no evidence of its own, that of one that differs only in options or pins."""
        gpu = subject_of(record, arch)
        if own := self.about(record, gpu):
            return own if own.result == "failed" else None
        family = evidence_name(plain_name(record.name), "*", gpu)
        others = (read_evidence(path) for path in self._paths(family))
        return next((e for e in others if e.result == "failed" and e.stack_id != record.stack_id), None)

    def _paths(self, pattern: str) -> list[Path]:
        return [path for folder in self._folders for path in evidence_files(folder, pattern)]
