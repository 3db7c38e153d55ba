"""The cheapest start that takes a Launch's path through the engine's code. It says nothing of memory."""

from __future__ import annotations

import json
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.engine import Switch
from envbuild.matrix.model_list import ModelList, Saving
from envbuild.models.description import ModelDescription
from envbuild.models.fetch import local_model
from envbuild.models.standin.cut import cut_config, describe_cut
from envbuild.rehearse.configs import Example, described
from envbuild.rehearse.setups import makes_weights
from envbuild.service.launch import Launch
from envbuild.simulator.choice import rehearsing
from envbuild.trial.data import load_trial_data
from envbuild.trial.result import Trial
from envbuild.trial.run import Trials
from envbuild.trial.shipped import SIZE_ROLES

_ROOM_MIB = 40 << 10
"""Beside twice the weights, for the cache and the activations."""
_STEP_MIB = 128 << 10
"""Most models then have one card, and so share a standby."""
_MOST_READ_BYTES = 20 << 30
_DUMMY_WEIGHTS = "the model had dummy weights"


class Economy(Struct, frozen=True):
    trials: Trials
    listing: ModelList

    def run(
        self, launch: Launch, example: Example, driver: int, is_confirmed: Callable[[str], bool]
    ) -> Trial:
        """The cut and its switches may stop an engine, so a stop counts only if the whole model meets it too.

        `is_confirmed` tells whether it has, with that very sentence, on another architecture.
        """
        if example.listed.uncut:
            return self._start(launch, example.model, driver, [])
        with _cut(example.model) as (model, how):
            trial = self._start(launch, model, driver, [how], is_cut=True)
        is_quick = makes_weights(launch, self.trials.catalog) or (
            (example.model.weight_bytes or 0) <= _MOST_READ_BYTES
        )
        if trial.result != "failed" or is_confirmed(trial.detail or "") or not is_quick:
            return trial
        whole = self._start(launch, example.model, driver, [])
        return replace(whole, seconds=trial.seconds + whole.seconds)

    def _start(
        self, launch: Launch, model: ModelDescription, driver: int, limits: list[str], is_cut: bool = False
    ) -> Trial:
        record, options = launch.record, launch.options
        switches = list(self._switches(launch, model, is_cut))
        imports = tuple(name for each in switches if isinstance(each, Saving) for name in each.imports)
        memory = math.ceil((2 * ((model.weight_bytes or 0) >> 20) + _ROOM_MIB) / _STEP_MIB) * _STEP_MIB
        gpu = replace(launch.service.gpu, memory_mib=memory)
        kept = options.without(SIZE_ROLES, launch.without_parsers().chosen)
        small = replace(
            launch,
            service=replace(launch.service, gpu=gpu, model=model.ref, described=model),
            files=local_model(model.ref),
            chosen=(*kept, *(word for switch in switches for word in switch.serve_args)),
            env={**{name: value for each in switches for name, value in each.env.items()}, **launch.env},
        )
        trial = replace(self.trials, imports=imports).run(small, driver)
        assert trial, "A set-up has a GPU."
        limits = [
            *(limits or [_DUMMY_WEIGHTS]),
            "it ran on one card with ample memory, so neither what fits nor a split over cards was tried",
            *(switch.describe() for switch in switches),
            *(limit for limit in trial.limits if limit != _DUMMY_WEIGHTS),
        ]
        trial = replace(trial, limits=tuple(limits))
        if trial.result == "failed" and (why := self._not_of_the_kind(trial.detail or "", record.engine)):
            return replace(trial, result="inconclusive", detail=f"{why}. The engine said: {trial.detail}")
        return trial

    def _switches(self, launch: Launch, model: ModelDescription, is_cut: bool) -> Iterator[Switch]:
        record, context = launch.record, self.listing.context
        if (flag := launch.options.flag("context")) and (model.context or 0) > context:
            yield Switch(serve_args=(flag, str(context)), reason="a longer context takes only more memory")
        of_cuts = (
            each for each in rehearsing(record, self.trials.catalog).switch if each.when == "cut-model"
        )
        for switch in (*self.listing.engines[record.engine].switch, *of_cuts):
            if switch.holds(record.version, launch.arch) and (is_cut or not switch.when):
                yield switch

    def _not_of_the_kind(self, sentence: str, engine: str) -> str | None:
        offers = load_trial_data(engine, self.trials.catalog).engine.offer
        of_size = (
            each for each in offers if each.more_gpus or not each.options.keys().isdisjoint(SIZE_ROLES)
        )
        if any(re.search(offer.error, sentence) for offer in of_size):
            return "the stop depends on sizes, which differ between models and between cards"
        return None


@contextmanager
def _cut(whole: ModelDescription) -> Iterator[tuple[ModelDescription, str]]:
    assert whole.folder
    cut = cut_config(whole.config, whole.name, whole.modelopt)
    with tempfile.TemporaryDirectory(prefix="envbuild-cut-") as scratch:
        folder = Path(shutil.copytree(whole.folder, Path(scratch, whole.folder.name)))
        (folder / "config.json").write_text(json.dumps(cut.config), encoding="utf-8")
        yield described(folder, whole), f"{_DUMMY_WEIGHTS}, {describe_cut(cut)}"
