"""Imports an engine once on one simulated GPU, and then runs plan after plan, each with a fork as its server.

It takes the first plan's file, and then reads the file of each plan to run from a line of its input.
"""

from __future__ import annotations

import gc
import importlib
import json
import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from envbuild.probe.main import run_plan
from envbuild.probe.plan import Plan
from envbuild.probe.process import ROOT, UNBUFFERED
from envbuild.probe.rehearsed import server_env, simulated
from envbuild.simulator.build import Simulator

_STAND_BY = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as s; s.stand_by(*sys.argv[2:])"


def main(arguments: list[str]) -> int:
    """The loader takes the stand-ins only in a new process."""
    plan = _read(arguments[0])
    (target,) = plan.targets
    assert target.machine
    with simulated(target.machine) as simulator:
        command = [sys.executable, "-c", _STAND_BY, str(ROOT), str(simulator.folder), *plan.imports]
        return subprocess.call(command, env={**os.environ, **UNBUFFERED, **server_env(target, simulator)})


def stand_by(simulator: str, *modules: str) -> None:
    for name in modules:
        _import(name)
        _count_cards_without_the_driver()
    _hand_down([name for name in modules if name.startswith(f"{__package__}.")])
    gc.freeze()  # Or each fork would walk through all that has been imported, and so copy it.
    trace = Simulator(Path(simulator)).trace
    of_imports = trace.read_bytes()
    for line in sys.stdin:
        trace.write_bytes(of_imports)
        run_plan(replace(_read(line.rstrip("\n")), simulator=simulator))


def _import(name: str) -> None:
    """A release may lack the module. If the server needs one that fails, it meets that failure itself."""
    with suppress(Exception):
        importlib.import_module(name)


def _hand_down(modules: list[str]) -> None:
    """A worker that the engine spawns is no fork. It unpickles this dictionary, and so imports them too."""
    vars(multiprocessing.current_process())["_config"]["imports"] = _Imported(modules)


class _Imported:
    def __init__(self, modules: list[str]) -> None:
        self._modules = modules
        for name in modules:
            _import(name)

    def __reduce__(self) -> tuple[type[_Imported], tuple[list[str]]]:
        return _Imported, (self._modules,)


def _count_cards_without_the_driver() -> None:
    """The stand-in lacks the unversioned nvmlInit. torch would ask the driver, and then refuse in a fork."""
    if cuda := sys.modules.get("torch.cuda"):
        vars(cuda)["_raw_device_count_nvml"] = lambda: 1


def _read(file: str) -> Plan:
    return Plan.from_json(json.loads(Path(file).read_bytes()))
