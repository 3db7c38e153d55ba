"""`make`, for one kind of machine."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.api import groups
from envbuild.api.keywords import Unpack, filled, spelled_out
from envbuild.catalog.catalog import Catalog, load_catalog
from envbuild.make import run
from envbuild.make.outcome import Outcome
from envbuild.progress import Progress
from envbuild.resolve.inputs import RawInputs
from envbuild.resolve.request import RawRequest
from envbuild.resolve.supply import Sources
from envbuild.service.own import OwnSetup
from envbuild.stack.record import Record


@spelled_out
def make(gpus: groups.Gpus = (), *, write: bool = True, **options: Unpack[groups.Make]) -> Outcome:
    """Choose the newest sound stack, and write its lockfile and Dockerfile under `out` if `write`.

    With no `gpus`, it is for this machine's. Raises NoSoundStack if no release fits.
    """
    out, catalog, progress = surroundings(options)
    raw = filled(RawRequest, options, gpus=gpus, inputs=filled(RawInputs, options))
    chosen, before = make_options(options, write), records_before(options)
    outcome = run.make(raw.parse(catalog, out, options["offline"]), chosen, out, catalog, progress)
    return announced(outcome, before, catalog, progress)


def surroundings(options: groups.General) -> tuple[Path, Catalog, Progress]:
    """The last three arguments of most functions in the library."""
    return options["out"], load_catalog(options["matrices"]), options["progress"]


def make_options(options: groups.MakeFleet, write: bool = True) -> run.MakeOptions:
    sources, own = filled(Sources, options), filled(OwnSetup.parse, options)
    return filled(run.MakeOptions, options, sources=sources, write=write, own=own)


def records_before(options: groups.Choosing) -> Sequence[Record]:
    """What an upgrade is compared with."""
    if not options["upgrade"]:
        return ()
    from envbuild.diff.run import before_upgrade

    return before_upgrade(options["out"])


def announced(outcome: Outcome, before: Sequence[Record], catalog: Catalog, progress: Progress) -> Outcome:
    """Tells `progress` of the outcome, and then of the Upgrade, if it is one."""
    progress.result(outcome)
    if before:
        from envbuild.diff.run import upgrade_to

        if upgrade := upgrade_to(outcome.stack, outcome.target, before, catalog):
            progress.result(upgrade)
    return outcome
