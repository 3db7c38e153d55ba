"""`no-kernel` and `cpu-only-torch`, and `driver-too-old` for code that only PTX supplies.

A library has one container of device code for each source file, and their targets differ. The union would
pass vllm 0.8.5 for sm_120 on the strength of one file, and the most frequent set would fail vllm 0.20.0 on
an A100. So the general set is judged: the containers whose cubins span the most major architectures, and
among equals the most frequent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding, Severity
from envbuild.hardware.arch import Arch, cubin_runs, ptx_runs, split_target
from envbuild.hardware.cuda import numbers
from envbuild.rules.linkage import Linkage, Placed
from envbuild.rules.subject import Subject
from envbuild.wheels.facts import CodeSet, Library

_FOR_A_LATER_LINK = "__nv_relfatbin"


def general_set(library: Library) -> CodeSet | None:
    """The containers built for every GPU: those spanning the most major architectures, then the most.

    A library mixes these with single-architecture kernels, so neither the union of its targets nor
    its most frequent set says which GPUs it serves.
    """
    return max(
        library.code,
        key=lambda code: (len({split_target(target)[0].major for target in code.cubins}), code.count),
        default=None,
    )


def together(sets: Sequence[CodeSet]) -> CodeSet:
    """Every target that any of the containers has."""
    cubins = sorted({target for code in sets for target in code.cubins}, key=split_target)
    ptx = sorted((item for code in sets for item in code.ptx.items()), key=lambda item: split_target(item[0]))
    return CodeSet(sum(code.count for code in sets), tuple(cubins), dict(ptx))


def describe(code: CodeSet) -> str:
    cubins = ", ".join(f"sm_{target}" for target in code.cubins) or "no cubins"
    ptx = ", ".join(f"compute_{target}" for target in code.ptx)
    return f"{cubins} and {f'PTX for {ptx}' if ptx else 'no PTX'}"


class Reach:
    """How a set of containers reaches one GPU."""

    def __init__(self, arch: Arch, cuda: str | None, catalog: Catalog) -> None:
        self.arch = arch
        self._jetsons = catalog.gpus.own_cubins_before
        self._own_only = arch in self._jetsons and numbers(cuda or "0") < numbers(self._jetsons[arch])

    def by_cubin(self, code: CodeSet) -> bool:
        built = [split_target(target)[0] for target in code.cubins if cubin_runs(target, self.arch)]
        return self.arch in built or (not self._own_only and any(a not in self._jetsons for a in built))

    def by_ptx(self, code: CodeSet) -> str | None:
        """The ISA version that the driver must compile, if nothing but PTX reaches the GPU."""
        usable = [isa for target, isa in code.ptx.items() if ptx_runs(target, self.arch)]
        return min(usable, key=numbers) if usable and not self.by_cubin(code) else None

    def at_all(self, code: CodeSet) -> bool:
        return self.by_cubin(code) or self.by_ptx(code) is not None


def kernel_findings(subject: Subject, links: Linkage, arch: Arch, catalog: Catalog) -> Iterator[Finding]:
    torch = subject.wheels.get("torch")
    if torch and not any(placed.wheel is torch for placed in links.judged):
        yield Finding(
            "cpu-only-torch",
            "error",
            f"{torch.filename} holds no CUDA code, so it cannot use {arch}.",
            "Use a torch release whose wheel for this platform is built with CUDA.",
            "torch",
        )
    reach = Reach(arch, subject.cuda(catalog), catalog)
    for placed in links.judged:
        yield from _judge_library(placed, reach, catalog, placed in links.engine)
    lacking = [p for p in links.optional if (code := general_set(p.library)) and not reach.at_all(code)]
    if lacking:
        names = ", ".join(sorted({p.library.filename.split(".")[0] for p in lacking}))
        yield Finding(
            "no-kernel",
            "note",
            f"Optional libraries of {lacking[0].wheel.name} have no kernels for {arch}: {names}.",
            "",
            lacking[0].wheel.name,
        )


def library_kernel_findings(
    placed: Placed, arch: Arch, subject: Subject, catalog: Catalog
) -> Iterator[Finding]:
    return _judge_library(placed, Reach(arch, subject.cuda(catalog), catalog), catalog, of_engine=False)


def _judge_other_code(placed: Placed, reach: Reach) -> Iterator[Finding]:
    """Such a library picks its containers itself, and may do without, so one that fits is enough."""
    sections = placed.library.other_code
    held = [code for name, sets in sections.items() if name != _FOR_A_LATER_LINK for code in sets]
    if held and not any(map(reach.at_all, held)):
        name, holds = placed.wheel.name, describe(together(held))
        message = f"{placed} loads its kernels itself, and has none for {reach.arch}: it holds {holds}."
        yield Finding(
            "no-kernel", "warning", message, f"Use a release of {name} built for {reach.arch}.", name
        )


def _judge_library(placed: Placed, reach: Reach, catalog: Catalog, of_engine: bool) -> Iterator[Finding]:
    name, arch = placed.wheel.name, reach.arch
    if why := placed.library.unreadable:
        message = f"Whether {placed} runs on {arch} is unknown: its device code cannot be read ({why})."
        remedy = f"Check it with cuobjdump; if it is sound, pass --allow no-kernel:{name}."
        yield Finding("no-kernel", "error", message, remedy, name)
        return
    general = general_set(placed.library)
    if general is None:
        yield from _judge_other_code(placed, reach)
        return
    if not reach.at_all(general):
        message = f"{placed} has no kernels for {arch}: it holds {describe(general)}."
        yield Finding("no-kernel", "error", message, f"Use a release of {name} built for {arch}.", name)
        return

    def jit(severity: Severity, what: str, isa: str) -> Finding:
        branch = catalog.cuda.driver_for_ptx(isa)
        message = f"{what} {arch} only as PTX {isa}, which needs driver {branch} or newer."
        remedy = f"Use driver {branch} or newer, or a release of {name} built with an older CUDA."
        return Finding("driver-too-old", severity, message, remedy, name, branch)

    if isa := reach.by_ptx(general):
        yield jit("error", f"{placed} reaches", isa)
        return
    # NVIDIA's own libraries hold stray PTX too, yet are guaranteed on every driver of their major version.
    others = [code for code in placed.library.code if of_engine and code is not general]
    if by_ptx := [(code.count, isa) for code in others if (isa := reach.by_ptx(code))]:
        share = f"{sum(count for count, _ in by_ptx)} of {sum(code.count for code in placed.library.code)}"
        newest = max((isa for _, isa in by_ptx), key=numbers)
        yield jit("warning", f"{share} kernel files of {placed} reach", newest)
