"""Reads what the stand-ins and hooks wrote: lines of tab-separated fields, the first naming the kind."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

RUN_TIME = "(modules loaded at run time)"
"""Stands for the library of code that was loaded from memory or from a file of its own, such as Triton's."""

_NAME_WIDTH = 200
_COMPILERS = ("nvcc", "ptxas", "ptxas-blackwell", "gcc", "cc", "g++", "c++", "clang", "clang++")


@dataclass(frozen=True)
class Fault:
    """An error that a real GPU would give too. `kernel` is empty where a whole module or library failed."""

    library: str
    kernel: str
    error: str
    why: str


@dataclass(frozen=True)
class Launched:
    """The different kernels of a library that were launched, and how many the driver would compile."""

    library: str
    kernels: list[str]
    from_ptx: int


@dataclass(frozen=True)
class Compiled:
    """The runs of one compiler for one module. `seconds` is their sum, also where they ran side by side."""

    compiler: str
    module: str
    runs: int
    seconds: float


@dataclass(frozen=True)
class Trace:
    """`refused` has the launches that failed, and `faults` the other calls. `limits` has the latest first."""

    launched: list[Launched] = field(default_factory=list)
    on_host: list[str] = field(default_factory=list)
    refused: list[Fault] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    compiled: list[Compiled] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    with_copies: list[str] = field(default_factory=list)
    """Libraries in which a kernel's first copy did not fit the GPU, and another was taken."""


def read_trace(file: Path, site: Path) -> Trace:
    """Libraries under `site` go by their paths in it."""
    text = file.read_text(errors="replace") if file.exists() else ""
    lines = [line.split("\t") for line in text.split("\n")]

    def rows(kind: str, width: int) -> list[list[str]]:
        return [line[1:] for line in lines if line[0] == kind and len(line) == width + 1]

    def library(path: str) -> str:
        if not path.startswith("/"):
            return path or RUN_TIME
        resolved, root = Path(path).resolve(), site.resolve()
        return str(resolved.relative_to(root) if resolved.is_relative_to(root) else resolved)

    def faults(kind: str) -> list[Fault]:
        distinct = dict.fromkeys(map(tuple, rows(kind, 4)))
        return [
            Fault(library(path), kernel[:_NAME_WIDTH], error, why) for path, kernel, error, why in distinct
        ]

    kernels: dict[str, dict[str, str]] = defaultdict(dict)
    for path, kernel, code in rows("launched", 3):
        kernels[library(path)][kernel] = code
    limits = dict.fromkeys(map(tuple, reversed(rows("limit", 2))))
    return Trace(
        launched=[
            Launched(name, [kernel[:_NAME_WIDTH] for kernel in codes], list(codes.values()).count("ptx"))
            for name, codes in sorted(kernels.items())
        ],
        on_host=sorted({kernel[:_NAME_WIDTH] for (kernel,) in rows("on-host", 1)}),
        refused=faults("refused"),
        faults=faults("fault"),
        limits=list(dict.fromkeys(f"{call}, called by {library(path)}" for path, call in limits)),
        compiled=_compiled(_processes(lines)),
        hosts=sorted({host for (host,) in rows("contacted", 1) if not _is_this_machine(host)}),
        with_copies=sorted({library(path) for (path,) in rows("copy", 1)}),
    )


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host in ("", "localhost")
    if address.is_loopback or address.is_unspecified:
        return True
    # Only an address of this machine can be bound, such as a pod's own. Nothing is sent.
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as unused:
        unused.bind((str(address), 0))
        return not address.is_multicast
    return False


@dataclass
class _Process:
    parent: _Process | None
    program: str
    output: str
    folder: str
    started: float
    ended: float | None = None

    def ancestors(self) -> Iterator[_Process]:
        process = self.parent
        while process:
            yield process
            process = process.parent


def _processes(lines: Iterable[list[str]]) -> list[_Process]:
    found = []
    by_id: dict[str, _Process] = {}
    for line in lines:
        match line:
            case ["started", process_id, parent_id, time, program, output, folder]:
                by_id[process_id] = _Process(
                    by_id.get(parent_id), Path(program).name, output, folder, float(time)
                )
                found.append(by_id[process_id])
            case ["ended", process_id, time] if process_id in by_id:
                by_id[process_id].ended = float(time)
    return found


def _compiled(processes: Sequence[_Process]) -> list[Compiled]:
    """Only the outermost compiler counts, since nvcc runs the others."""
    runs = [
        process
        for process in processes
        if process.program in _COMPILERS
        and process.output
        and not any(ancestor.program in _COMPILERS for ancestor in process.ancestors())
    ]
    linked = {run.folder: run.output for run in runs if run.output.endswith(".so")}
    seconds = defaultdict(list)
    for run in runs:
        if any(ancestor.program == "ninja" for ancestor in run.ancestors()):
            module = Path(linked.get(run.folder, run.folder)).name.removesuffix(".so")
        elif run.program.startswith("ptxas"):
            module = "kernels from PTX"  # Triton's, whose files have random names.
        else:
            module = re.sub(r"^tmp\w{8}$", "temporary files", Path(run.output).name.partition(".")[0])
        # A compiler that was killed left no end, and ran until the last thing that was traced.
        ended = run.ended or max(process.ended or process.started for process in processes)
        seconds[run.program, module].append(ended - run.started)
    return [
        Compiled(compiler, module, len(times), round(sum(times), 1))
        for (compiler, module), times in seconds.items()
    ]
