"""Takes a plan, as JSON or a file. Prints one JSON event a line; exits with 1 if a check failed."""

from __future__ import annotations

import json
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

from envbuild.probe.events import Ended, Event, Finished, Listed, Started, to_line
from envbuild.probe.inventory import inventory
from envbuild.probe.loaded import check_loaded
from envbuild.probe.parsers import proving_parsers
from envbuild.probe.plan import Plan
from envbuild.probe.rehearsed import check_rehearsed
from envbuild.probe.served import check_served, model_folder
from envbuild.probe.session import Session

_PRINTING = threading.Lock()


def _print(event: Event) -> None:
    with _PRINTING:
        print(to_line(event), end="", flush=True)


def main(arguments: list[str]) -> int:
    try:
        (given,) = arguments
        plan = Plan.from_json(json.loads(given if given.startswith("{") else Path(given).read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        print(f"{__doc__}\nCannot read the plan: {error}", file=sys.stderr)
        return 2
    return run_plan(plan)


def run_plan(plan: Plan) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    session = Session(plan.timeout, _print)
    archs = [target.arch for target in plan.targets]
    session.emit(Started(archs, plan.subject, plan.format))
    if plan.contents:
        session.emit(Listed(inventory()))
        check_loaded(plan, plan.contents, session)
        session.emit(Finished("loaded", archs))
    for target in plan.targets:
        if not plan.serve or session.failed:
            break
        if plan.serve.simulated:
            if folder := model_folder(plan.serve, target, session):
                session.source = "simulator"
                with proving_parsers(plan.serve.trying, folder, session):
                    check_rehearsed(plan, replace(plan.serve, model=folder), target, session)
            session.emit(Finished("rehearsed", [target.arch]))
        else:
            session.source = "cpu" if target.arch == "cpu" else "gpu"
            check_served(plan, plan.serve, target, session)
            session.emit(Finished("served", [target.arch]))
    session.emit(Ended())
    return int(session.failed)
