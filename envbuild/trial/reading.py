"""Reads a run on the simulated GPU: what the engine chose, and why it stopped. A rehearsal does too."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from envbuild.probe.events import SimulatorRan
from envbuild.simulator.trace import Fault

# Engines divide by 1024, whichever way they spell the unit.
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_CUTLASS_ERROR = "Error Internal"
"""CUTLASS's one status for whatever error the driver gave it."""


def figure(pattern: str | None, log: str) -> int | None:
    """The count or size in the pattern's last match. Those in several groups are added up."""
    matches = list(re.finditer(pattern, log)) if pattern else []
    text = " ".join(filter(None, matches[-1].groups())) if matches else ""
    parts = re.findall(r"(\d+(?:\.\d+)?) ?([KMG]?)", text.replace(",", ""))
    return round(sum(float(number) * _UNITS[unit] for number, unit in parts)) if parts else None


def backends(patterns: Mapping[str, str], ran: SimulatorRan) -> dict[str, str]:
    """Not every engine logs its choices, so the names of the kernels that ran are searched too."""
    text = "\n".join([ran.log, *(kernel for entry in ran.trace.launched for kernel in entry.kernels)])
    matches = {role: re.search(pattern, text) for role, pattern in patterns.items()}
    return {role: match[1] if match else "not seen" for role, match in matches.items()}


def real_fault(ran: SimulatorRan, stopped: bool) -> str | None:
    """An error of the driver that a real GPU would give too."""
    # Libraries also ask about kernels just to learn whether they fit. Only an error that was logged mattered.
    faults = reversed(ran.trace.faults) if stopped else ()
    hides_its_cause = _CUTLASS_ERROR in ran.log
    logged = [fault for fault in faults if hides_its_cause or fault.error in ran.log]
    return next(map(_describe, ran.trace.refused or logged), None)


def _describe(fault: Fault) -> str:
    kernel = f", kernel {fault.kernel}" if fault.kernel else ""
    return f"{fault.error.rstrip('.')}: {fault.library}{kernel} ({fault.why})"


def downloads(hosts: Sequence[str], log: str) -> tuple[str, ...]:
    """For each host, its addresses in the log, without login or query; or else its name."""
    urls = [urlsplit(url.rstrip(".,:")) for url in re.findall(r"https?://[^\s'\"<>()\[\]]+", log)]
    found: list[str] = []
    for host in hosts:
        found += [f"{url.scheme}://{host}{url.path}" for url in urls if url.hostname == host] or [host]
    return tuple(dict.fromkeys(found))
