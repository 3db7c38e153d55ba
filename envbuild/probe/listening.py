"""The host's side of the probe's events. It is no part of the program."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import msgspec

from envbuild.probe.events import KINDS, MARKER, Checked, Event, Waiting
from envbuild.progress import Progress
from envbuild.redact import redact

_SIGN_OF_LIFE_WIDTH = 160


def parse_event(line: str) -> Event | None:
    """The event on a line of output, after any prefix that a log collector has added."""
    start = line.find(f'{{"{MARKER}"')
    if start < 0:
        return None
    try:
        fields = json.loads(line[start:])
        event: Event = msgspec.convert(fields, KINDS[fields[MARKER]])
    except (ValueError, KeyError, TypeError, msgspec.ValidationError):
        return None
    return event


def without_secrets(event: Event, secrets: Sequence[str]) -> Event:
    texts = {key: getattr(event, key, None) for key in ("detail", "log")}
    cleaned: dict[str, Any] = {key: redact(text, secrets) for key, text in texts.items() if text}
    return dataclasses.replace(event, **cleaned)


def announce(event: Event, progress: Progress) -> None:
    if isinstance(event, Waiting):
        printable = "".join(filter(str.isprintable, event.detail))
        progress.say(f"  ... {printable[:_SIGN_OF_LIFE_WIDTH]}")
    if isinstance(event, Checked) and event.status != "skipped":
        where = f" on {event.gpu}" if event.gpu else ""
        # Whose fault a stop on the simulator is, only its trace will tell.
        status = "stopped" if (event.status, event.source) == ("failed", "simulator") else event.status
        progress.say(f"  {event.name}{where}: {status}")
