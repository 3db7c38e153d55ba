"""The `envbuild make` command that removes every error found, tried against the matrix first."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.conditions import version_matches
from envbuild.catalog.engine import Engine
from envbuild.doctor.builds import is_decisive
from envbuild.doctor.case import Advised, Case, Cure
from envbuild.doctor.cures import Treatment
from envbuild.doctor.make_line import MakeLine
from envbuild.doctor.shipped import is_known_to_stop
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.findings import Finding
from envbuild.make.outcome import NoSoundStack, Outcome
from envbuild.resolve.request import default_engine


class Prescription(Struct, frozen=True):
    """`stack` is what `command` gives, where the matrix could tell. With no `command`, no stack cures."""

    explanation: str
    command: str | None = None
    stack: str | None = None
    refusal: tuple[Finding, ...] = ()
    """Why `make` would refuse."""
    engine_range: str = ""


def prescribe(errors: Sequence[Advised], in_log: frozenset[str], line: MakeLine) -> Prescription:
    """`in_log` are the codes of the errors that the log shows."""
    case = line.case
    if reason := _beyond_a_stack(errors, in_log, case):
        return Prescription(f"No stack is offered: {reason}")
    gpus = case.environment.gpus
    engine = case.engine or (default_engine(gpus, case.catalog) if gpus else None)
    if engine is None or (not gpus and engine.device != "cpu"):
        cure = Treatment(errors, in_log, engine, case).cure if engine else Cure()
        if line.release and not errors:
            cure = replace(cure, engine_range=f"=={line.release}")
        return Prescription(
            "For a sound stack, run this on the GPU's host, or add --gpu:", line.command(engine, cure)
        )
    treatment = Treatment(errors, in_log, engine, case)
    if line.release and (offer := _offer_same_release(line.release, treatment, line)):
        return offer
    try:
        newest: Outcome | None = line.from_matrix(engine)
    except (Refusal, InputError) as error:
        explanation = error.message.partition("\n")[0] + _other_engines(engine, line)
        return Prescription(explanation, refusal=error.findings if isinstance(error, NoSoundStack) else ())
    except SurroundingsError:
        newest = None
    record = newest and not is_known_to_stop(newest.stack.record, line) and newest.stack.record
    if record and (needs := treatment.on_release(record.version, record.versions)):
        return _offer(engine, needs, newest, line)
    if newest is None and not errors:
        return _offer(engine, Cure(), None, line)
    for version in reversed(case.source.summaries.versions(engine.package)):
        needs = treatment.on_release(version) if "+" not in version else None
        if needs and (offer := _offer_release(engine, version, needs, line)):
            return offer
    goal = "removes every error" if errors else "serves this model"
    return Prescription(
        f"No stack is offered: no release of {engine.name} that envbuild has read {goal} here."
    )


def _beyond_a_stack(errors: Sequence[Advised], in_log: frozenset[str], case: Case) -> str | None:
    environment = case.environment
    if environment.vendor:
        return "envbuild's stacks are for NVIDIA GPUs and for CPUs."
    if "driver-too-old" in in_log and environment.driver is None:
        return "which one runs depends on the driver. Pass --driver."
    if not environment.gpus and not in_log.isdisjoint({"no-kernel", "driver-too-old"}):
        return "which one runs depends on the GPU. Pass --gpu."
    for error in errors:
        finding = error.finding
        if error.cure is None:
            is_open = finding.code == "unexplained"
            return (
                "the failure's cause is not known."
                if is_open
                else "other packages would not remove every error."
            )
        if case.engine is None and not (finding.package and is_decisive(finding.package, case.catalog)):
            return "the text does not show which engine it is about."
    return None


def _offer(engine: Engine, cure: Cure, outcome: Outcome | None, line: MakeLine) -> Prescription:
    command = line.command(engine, cure)
    if outcome is None:
        return Prescription(
            "The matrix has no answer for this. This searches the index for a sound stack:", command
        )
    record = outcome.stack.record
    floor = f" (driver {outcome.min_driver} or newer)" if outcome.min_driver and not line.driver else ""
    if line.requirements(engine, cure) or cure.constraints or cure.apt:
        return Prescription(
            f"{record.name}{floor} is sound here. This resolves it with what you need beside it:", command
        )
    if line.model and line.case.model is None:
        return Prescription(
            f"{record.name}{floor} is sound here. This also checks it against your model:", command
        )
    return Prescription(
        f"A sound stack, {record.name}{floor}:", command, record.name, engine_range=cure.engine_range
    )


def _offer_same_release(version: str, treatment: Treatment, line: MakeLine) -> Prescription | None:
    """A release of which no summary ships stays unless an error lies in it, or in its torch."""
    engine = treatment.engine
    is_unread = version not in line.case.source.summaries.versions(engine.package)
    is_blamed = any(error.finding.package in ("torch", *engine.own_packages) for error in treatment.errors)
    is_gone = any(version_matches(gone, version) for gone in line.case.unresolvable)
    needs = treatment.on_release(version, {} if is_unread and not (is_blamed or is_gone) else None)
    if needs is None:
        return None
    cure = replace(needs, engine_range=f"=={version}")
    try:
        return _offer(engine, cure, line.from_matrix(engine, cure.engine_range), line)
    except SurroundingsError:
        return _offer(engine, cure, None, line)
    except (Refusal, InputError):
        return None


def _offer_release(engine: Engine, version: str, needs: Cure, line: MakeLine) -> Prescription | None:
    """None if the engine was seen to stop with that release."""
    cure = replace(needs, engine_range=f"=={version}")
    try:
        outcome = line.from_matrix(engine, cure.engine_range)
        return None if is_known_to_stop(outcome.stack.record, line) else _offer(engine, cure, outcome, line)
    except (Refusal, InputError, SurroundingsError) as error:
        if isinstance(error, NoSoundStack) and any(each.code == "model-fails" for each in error.findings):
            return None
        lead = f"{engine.name} {version} is the newest release that can be made free of these errors."
        return Prescription(f"{lead} This resolves it:", line.command(engine, cure))


def _other_engines(refused: Engine, line: MakeLine) -> str:
    """Named, but not prescribed: another engine is the user's decision."""
    sound = []
    for engine in line.case.catalog.engines.values():
        if engine is not refused and engine.device == refused.device:
            try:
                line.from_matrix(engine)
            except (Refusal, InputError, SurroundingsError):
                continue
            sound.append(engine.name)
    return f" These engines have a sound stack here: {', '.join(sound)}." if sound else ""
