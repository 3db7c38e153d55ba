"""What is said when an existing stack's release is kept, and when it cannot be."""

from __future__ import annotations

from envbuild.findings import Finding
from envbuild.stack.record import Record


def kept_note(incumbent: Record, newest: str) -> Finding:
    message = (
        f"{incumbent.package} stays at {incumbent.version}, as in {incumbent.name}, though {newest} is out."
    )
    return Finding("advisory", "note", message, "--upgrade moves it.", incumbent.package)


def moved_note(incumbent: Record, now: str) -> Finding:
    message = (
        f"{incumbent.package} had to move from {incumbent.version}, which {incumbent.name} locks, to {now}."
    )
    return Finding("advisory", "note", message, "", incumbent.package)
