"""`rehearse` as a whole. Each result is written as it comes, so a run may be stopped and started again."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import EnvbuildError, InputError, Refusal
from envbuild.image.build import Built
from envbuild.image.options import BUILDERS, DIRECT, BuildOptions
from envbuild.matrix.cells import View
from envbuild.matrix.evidence import Evidence, Ledger, Result, write_evidence
from envbuild.matrix.query import Query
from envbuild.progress import SILENT, Progress
from envbuild.rehearse.files import build_and_compare
from envbuild.rehearse.images import borrowed_image, local_toolkit
from envbuild.rehearse.plan import AGAIN, Pair, Shard, by_stack, select_pairs, shard_of
from envbuild.rehearse.summary import evidence_from, new_evidence, with_stand_in_toolkit
from envbuild.stack.record import Stack
from envbuild.verify.options import VerifyOptions
from envbuild.verify.run import verify


class RehearseOptions(Struct, frozen=True):
    """With no `stacks`, all that `query` leaves. `again` names the evidence that is not to count."""

    query: Query = Query()
    stacks: tuple[str, ...] = ()
    again: tuple[str, ...] = ()
    only_list: bool = False
    keep: bool = False
    building: BuildOptions = BuildOptions()
    checking: VerifyOptions = VerifyOptions()

    def __post_init__(self) -> None:
        if unknown := [word for word in self.again if word not in AGAIN]:
            raise InputError("usage", f"--again takes {', '.join(AGAIN)}, and not {unknown[0]!r}.")
        if (builder := self.building.builder) not in (None, *BUILDERS):
            raise InputError("bad-builder", f"Unknown builder {builder!r}. Choose {', '.join(BUILDERS)}.")


class Rehearsed(Struct, frozen=True):
    evidence: tuple[Evidence, ...]
    """What is known of the pairs that were asked for, from this run or an earlier one."""
    pending: tuple[Shard, ...]


def rehearse(options: RehearseOptions, out: Path, catalog: Catalog, progress: Progress = SILENT) -> Rehearsed:
    """One pair's fault stops no other. At the end it raises if a pair has failed or could not be judged."""
    ledger = Ledger(catalog, [out / "matrices"])
    pairs = select_pairs(View(catalog), options.query, options.stacks, ledger)
    pending = [pair for pair in pairs if pair.is_pending(options.again)]
    if options.only_list:
        return _standing(pairs, pending, ledger)
    faults: list[tuple[Pair, EnvbuildError]] = []

    def note(pair: Pair, found: Evidence | EnvbuildError) -> None:
        if isinstance(found, Evidence):
            write_evidence(found, out / "matrices")
        else:
            faults.append((pair, found))
        told = found.describe() if isinstance(found, Evidence) else f"Not judged. {found.message}"
        progress.say(f"[{pending.index(pair) + 1}/{len(pending)}] {pair}: {told}")

    for group in by_stack(pending):
        _judge(group, note, options, out, catalog, progress)
    standing = _standing(pairs, [pair for pair, _ in faults], ledger)
    _require_success(standing, faults)
    return standing


def _standing(pairs: Sequence[Pair], pending: Sequence[Pair], ledger: Ledger) -> Rehearsed:
    evidence = (ledger.about(pair.stack.record, pair.gpu) for pair in pairs)
    return Rehearsed(tuple(filter(None, evidence)), tuple(map(shard_of, by_stack(pending))))


def _require_success(standing: Rehearsed, faults: Sequence[tuple[Pair, EnvbuildError]]) -> None:
    """An earlier run's failure counts too, so that resuming hides none."""
    known = {"evidence": standing.evidence, "pending": standing.pending}
    failed = [f"{each.stack}: {each.describe()}" for each in standing.evidence if each.result == "failed"]
    unjudged = list(dict.fromkeys(f"{pair.stack.record.name}: {fault.message}" for pair, fault in faults))
    if failed:
        lines = ["Some pairs have failed.", *failed, *(f"Not judged: {line}" for line in unjudged)]
        raise Refusal("check-failed", "\n  ".join(lines), known)
    if faults:
        first = faults[0][1]
        first.message = "\n  ".join(["Some pairs were not judged, and stay pending.", *unjudged])
        first.args, first.partial = (first.message,), dict(known)
        raise first


def _judge(
    pairs: Sequence[Pair],
    note: Callable[[Pair, Evidence | EnvbuildError], None],
    options: RehearseOptions,
    out: Path,
    catalog: Catalog,
    progress: Progress,
) -> None:
    """The pairs of one stack, which is built once."""
    stack = pairs[0].stack
    building = replace(options.building, builder=options.building.builder or DIRECT)
    if pairs[0].gpu is None:
        note(pairs[0], _check_files(stack, building, out, catalog, progress))
        return
    with ExitStack() as cleanup:
        try:
            built = cleanup.enter_context(borrowed_image(stack, building, out, options.keep, progress))
        except EnvbuildError as error:
            for pair in pairs:
                note(pair, error)
            return
        for pair in pairs:
            note(pair, _rehearse_one(pair, built, options.checking, out, catalog, progress))


def _check_files(
    stack: Stack, building: BuildOptions, out: Path, catalog: Catalog, progress: Progress
) -> Evidence | EnvbuildError:
    try:
        check = build_and_compare(stack, building, out, catalog, progress)
    except EnvbuildError as error:
        return error
    result: Result = "built" if check.passed else "failed"
    return new_evidence(stack.record, None, result, check.detail, check.stand_in_base, catalog)


def _rehearse_one(
    pair: Pair, built: Built, checking: VerifyOptions, out: Path, catalog: Catalog, progress: Progress
) -> Evidence | EnvbuildError:
    assert pair.gpu
    asked = replace(checking, gpus=(pair.gpu,), image=built.docker_id, require="rehearsed")
    started = time.monotonic()
    try:
        report = verify(pair.stack, asked, BuildOptions(), out, catalog, progress)
        timed_out = time.monotonic() - started >= asked.timeout
        evidence = evidence_from(report, pair.stack.record, pair.gpu, timed_out, catalog)
        toolkit = local_toolkit(pair.stack.record, out)
        return with_stand_in_toolkit(evidence, toolkit) if toolkit else evidence
    except EnvbuildError as error:
        return error
