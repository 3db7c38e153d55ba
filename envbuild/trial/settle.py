"""From the Launch that the rules chose to one that the engine was seen to start."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.findings import Finding, Severity
from envbuild.rules.judge import waive
from envbuild.rules.models.judge import ModelVerdict
from envbuild.service.cases import ModelCases
from envbuild.service.judge import judge_launch
from envbuild.service.launch import Launch
from envbuild.service.plan import plan_launch
from envbuild.stack.record import Record
from envbuild.trial.data import Offer, load_trial_data
from envbuild.trial.parsers import corrected, parser_remarks
from envbuild.trial.result import Trial, for_driver, read_trials
from envbuild.trial.scale import at_any_size

Ask = Callable[[Launch], Trial | None]

_MOST_STARTS = 6


class Settled(Struct, frozen=True):
    """`trial` is that of `launch`. `refuted` are the starts before it, on which the engine stopped."""

    launch: Launch
    trial: Trial | None = None
    refuted: tuple[Trial, ...] = ()
    misread: tuple[Trial, ...] = ()
    """The start before it, if that one showed that other parsers are needed."""

    def verdict(self, cases: ModelCases) -> ModelVerdict:
        """What the rules say, and what the engine said. Its figures replace those of the formula."""
        launch, trial = self.launch, self.trial
        is_measured = bool(
            trial and trial.result == "started" and trial.max_context and launch.service.gpu.memory_mib
        )
        ruled = judge_launch(launch, cases, is_measured)
        findings = [self._stop(each, "note", "The line avoids that.") for each in self.refuted]
        own = trial if trial and trial.source == "run" else None
        if trial and trial.result == "failed":
            remedy = "No flag that envbuild knows of avoids it."
            findings = [
                self._stop(trial, "error", remedy if own else f"{remedy} --try tries this very model.")
            ]
        of_parsers = list(parser_remarks(launch, own, self.misread))
        findings += (remark for remark in of_parsers if isinstance(remark, Finding))
        findings = waive(findings, launch.record.inputs.allow)
        remarks = [*self._left_open(), *(remark for remark in of_parsers if isinstance(remark, str))]
        return ModelVerdict((*ruled.findings, *findings), (*remarks, *ruled.not_judged))

    def _left_open(self) -> Iterator[str]:
        launch, trial = self.launch, self.trial
        question, why = "Whether the engine starts with the model", "it was not tried"
        if trial and trial.source == "shipped" and trial.result == "started":
            split = f", split over {launch.gpus} cards" if launch.gpus > 1 else ""
            question = f"Whether the engine starts with this very model at its full size{split}"
            why = "the shipped trial stands only for its kind"
        elif trial and trial.source == "shipped":
            why = f"the shipped trial of its kind does not say, as {(trial.detail or '').rstrip('.')}"
        if launch.layout.pipeline > 1:
            question += " in pipeline stages, which not every architecture allows"
        if trial and trial.result == "failed":
            return
        if trial is None or trial.source == "shipped":
            if launch.gpus and launch.without_parsers().flags != launch.flags:
                question += ", and whether the parsers read its replies"
            yield f"{question}: {why}. `{'make --try' if launch.gpus else 'verify --model'}` tries that."
        elif trial.result == "inconclusive":
            yield f"{question}: {trial.detail}"

    def _stop(self, trial: Trial, severity: Severity, remedy: str) -> Finding:
        return stop_finding(trial, self.launch.record, severity, remedy)


def stop_finding(trial: Trial, record: Record, severity: Severity, remedy: str) -> Finding:
    message = f"{record.package} {record.version} stopped{trial.with_whom} on {trial.place}: {trial.detail}"
    return Finding("model-fails", severity, message, remedy, record.package)


def settle(launch: Launch, ask: Ask, cases: ModelCases, shipped: Ask | None = None) -> Settled:
    """Each stop is answered with the first offer that fits it and that has not been tried.

    `shipped` answers for a start of which `ask` has no trial.
    """

    def trial_of(launch: Launch) -> Trial | None:
        return at_any_size(ask, launch) or (shipped(launch) if shipped else None)

    trial = trial_of(launch)
    tried, refuted = [launch], []
    while trial and trial.result == "failed" and len(tried) < _MOST_STARTS:
        offers = _offers(launch, trial.detail or "", cases)
        other = next((each for each in offers if all(not _is_same(each, old) for old in tried)), None)
        if other is None:
            break
        refuted.append(trial)
        tried.append(launch := other)
        trial = trial_of(launch)
    misread: list[Trial] = []
    if trial and trial.result != "failed" and (mended := corrected(launch, trial)):
        again = at_any_size(ask, mended)
        if again and again.result != "failed":
            misread, launch, trial = [trial], mended, again
    if trial and trial.result == "started" and trial.max_context and launch.service.gpu.memory_mib:
        launch = replace(launch, max_context=trial.max_context)
    return Settled(launch, trial, tuple(refuted), tuple(misread))


def stored(out: Path, driver: int | None) -> Ask:
    """Answers from the trials that `make --try` left in `out`, and runs nothing."""
    return lambda launch: for_driver(read_trials(out, launch), driver)


def _is_same(one: Launch, other: Launch) -> bool:
    return (one.flags, one.env, one.gpus) == (other.flags, other.env, other.gpus)


def _offers(launch: Launch, sentence: str, cases: ModelCases) -> Iterator[Launch]:
    record = launch.record
    for offer in load_trial_data(record.engine, cases.catalog).engine.offer:
        found = re.search(offer.error, sentence)
        if not (found and offer.holds(record.version, launch.arch)):
            continue
        if offer.more_gpus:
            yield from _on_more_gpus(launch, cases)
        else:
            yield from _amended(launch, offer, found.groupdict())


def _on_more_gpus(launch: Launch, cases: ModelCases) -> Iterator[Launch]:
    """With a wider split, since copies would have no more room."""
    service, most = launch.service, cases.catalog.gpus.group_of(launch.service.gpu).per_machine
    for count in range(launch.gpus + 1, most + 1) if service.gpu.count is None else ():
        wider = plan_launch(replace(service, gpu=replace(service.gpu, count=count)), launch.record, cases)
        if wider.gpus == count and wider.layout.tensor > launch.layout.tensor:
            yield replace(wider, service=service, gpus_needed=count)


def _amended(launch: Launch, offer: Offer, groups: dict[str, str]) -> Iterator[Launch]:
    """What the user has set is theirs, so an offer that would set it again is not taken."""
    own, added = launch.service.own, list(offer.serve_args)
    for role, value in offer.options.items():
        flag = launch.options.flag(role)
        if flag is None or launch.options.is_in(role, own.serve_args):
            return
        added += [flag, value.format_map(groups)]
    flags = {word for word in added if word.startswith("--")}
    if flags.isdisjoint(word.partition("=")[0] for word in own.serve_args) and own.env.keys().isdisjoint(
        offer.env
    ):
        chosen = (*_without(launch.chosen, {*flags, *offer.without}), *added)
        yield replace(launch, chosen=chosen, env={**launch.env, **offer.env})


def _without(words: tuple[str, ...], flags: set[str]) -> Iterator[str]:
    """Each of these flags goes with its values."""
    is_kept = True
    for word in words:
        is_kept = word not in flags if word.startswith("--") else is_kept
        if is_kept:
            yield word
