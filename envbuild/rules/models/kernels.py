"""`no-kernel` and `driver-too-old` for native code that only some models launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from envbuild.catalog.model_data import Kernels
from envbuild.findings import Finding
from envbuild.hardware.arch import Arch
from envbuild.hardware.cuda import numbers
from envbuild.rules.kernels import Reach, describe, general_set
from envbuild.rules.linkage import Placed
from envbuild.rules.models.case import ModelCase, Remark

_WITH_OWN_KERNELS = {"quantized", "moe", "latent-attention", "linear-attention"}


def kernel_remarks(case: ModelCase, archs: Sequence[Arch]) -> Iterator[Remark]:
    wheels = [case.subject.wheels[name] for name in case.engine.own_packages if name in case.subject.wheels]
    for arch in (arch for arch in archs if not arch.is_cpu):
        for kernels in case.entries((each for each in case.data.kernels if each.is_default), [arch]):
            libraries = [
                Placed(wheel, library)
                for wheel in wheels
                for library in wheel.libraries
                if any(fnmatchcase(library.path, glob) for glob in kernels.paths)
            ]
            if not libraries:
                yield f"Whether {kernels.name} in {case.release} runs on {arch}: its library was not read."
            for placed in libraries:
                yield from _judge(case, kernels, placed, arch)
    if not case.data.kernels and case.engine.device == "cuda" and case.model.traits & _WITH_OWN_KERNELS:
        yield f"The kernels of {case.release} that only this kind of model launches."


def _judge(case: ModelCase, kernels: Kernels, placed: Placed, arch: Arch) -> Iterator[Finding]:
    catalog, package = case.knowledge.catalog, placed.wheel.name
    reach = Reach(arch, case.subject.cuda(catalog), catalog)
    needed = f"The model needs {kernels.name}, and that code of {placed}"
    if kernels.with_ptx:
        sets = [code for code in placed.library.code if code.ptx.keys() & kernels.with_ptx]
    elif general := general_set(placed.library):
        sets = [general]
        if not reach.at_all(general):
            message = f"{needed} has no kernels for {arch}: it holds {describe(general)}."
            yield Finding(
                "no-kernel", "error", message, f"Use a release of {package} built for {arch}.", package
            )
    else:
        return
    if isa := max(filter(None, map(reach.by_ptx, sets)), key=numbers, default=None):
        branch = catalog.cuda.driver_for_ptx(isa)
        message = f"{needed} reaches {arch} only as PTX {isa}, which needs driver {branch} or newer."
        remedy = f"Use driver {branch} or newer, or a release of {package} built with an older CUDA."
        yield Finding("driver-too-old", "error", message, remedy, package, branch)
