"""One trial of a line as it is given, which `make` might refuse or mend."""

from __future__ import annotations

import resource
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from envbuild import api
from envbuild.catalog.catalog import load_catalog
from envbuild.catalog.options import Role
from envbuild.image.venv.run import InstallOptions
from envbuild.models.load import load_model
from envbuild.models.ref import ModelRef
from envbuild.progress import SILENT
from envbuild.service.cases import ModelCases
from envbuild.service.own import OwnSetup
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.trial.result import Trial
from envbuild.trial.run import Trials


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def try_unjudged(
    engine: str,
    cards: str,
    model: Path,
    own: OwnSetup,
    constraints: Sequence[str] = (),
    without: Sequence[Role] = (),
) -> Trial:
    """`without` are the options that envbuild may not add."""
    catalog = load_catalog()
    (gpu,) = catalog.gpus.parse_all([cards if "x " in cards else f"1x {cards}"])
    record = api.make([cards], engine=engine, constraints=constraints, write=False).stack.record
    service = Service.of(load_model(ModelRef.parse(model)), gpu, own)
    launch = plan_launch(service, record, ModelCases(catalog))
    launch = replace(launch, chosen=tuple(launch.options.without(without, launch.chosen)))
    trial = Trials(catalog, InstallOptions(), SILENT).run(launch, None)
    assert trial
    return trial
