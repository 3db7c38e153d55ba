"""`refresh` and `rehearse`, which keep the shipped data up to date."""

from envbuild.api.keywords import Unpack, filled, spelled_out
from envbuild.api.options import Refresh, Rehearse, RehearseTrials, Words
from envbuild.api.stacks import surroundings
from envbuild.image.options import BuildOptions
from envbuild.matrix.query import Query
from envbuild.matrix.run import Refreshed, RefreshOptions, refresh_and_check
from envbuild.rehearse import run, trials
from envbuild.resolve.supply import Sources
from envbuild.verify.options import parse_options


@spelled_out
def refresh(**options: Unpack[Refresh]) -> Refreshed:
    """Derive the matrix from the index into `out`. Raises Refusal if its files disagree with the data."""
    return refresh_and_check(filled(RefreshOptions, options), *surroundings(options))


@spelled_out
def rehearse(stacks: Words = (), **options: Unpack[Rehearse]) -> run.Rehearsed:
    """Rehearse the matrix's pairs that have no evidence yet. Raises Refusal if one has failed."""
    asked = filled(
        run.RehearseOptions,
        options,
        stacks=stacks,
        query=filled(Query, options),
        building=filled(BuildOptions, options, sources=filled(Sources, options)),
        checking=parse_options(timeout=options["timeout"]),
    )
    return run.rehearse(asked, *surroundings(options))


@spelled_out
def rehearse_trials(stacks: Words = (), **options: Unpack[RehearseTrials]) -> trials.RehearsedTrials:
    """Run the pending trials of the models in kinds.toml. A model that stops an engine is a result."""
    query, sources = filled(Query, options), filled(Sources, options)
    asked = filled(trials.TrialOptions, options, stacks=stacks, query=query, sources=sources)
    return trials.rehearse_trials(asked, *surroundings(options))
