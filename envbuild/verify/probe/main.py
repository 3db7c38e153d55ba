"""Takes a plan, as JSON or a file. Prints one JSON event a line; exits with 1 if a check failed."""

from __future__ import annotations

import json
import signal
import sys
from pathlib import Path

from envbuild.verify.probe.loaded import check_loaded
from envbuild.verify.probe.plan import Plan
from envbuild.verify.probe.served import check_served
from envbuild.verify.probe.session import Event, Session


def _print(event: Event) -> None:
    print(json.dumps(event), flush=True)


def main(arguments: list[str]) -> int:
    try:
        (given,) = arguments
        plan = Plan.from_json(json.loads(given if given.startswith("{") else Path(given).read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        print(f"{__doc__}\nCannot read the plan: {error}", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    session = Session(plan.timeout, _print)
    archs = [target.arch for target in plan.targets]
    session.emit("start", format=plan.format, gpus=archs, subject=plan.subject)
    if plan.contents:
        check_loaded(plan, plan.contents, session)
        session.emit("finished", level="loaded", gpus=archs)
    for target in plan.targets:
        if plan.serve and not session.failed:
            check_served(plan, plan.serve, target, session)
            session.emit("finished", level="served", gpus=[target.arch])
    session.emit("end")
    return int(session.failed)
