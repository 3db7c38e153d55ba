"""Which of an added package's libraries decide, when no data says."""

import pytest

from envbuild.findings import on_driver
from envbuild.hardware.arch import Arch
from envbuild.rules.added import AddedCode
from envbuild.rules.subject import Subject
from envbuild.wheels.facts import CodeSet, Facts, Library


def library(path, cubins=(), ptx=None, cuda=None, imports=(), needs=(), **more):
    code = (CodeSet(1, tuple(cubins), ptx or {}),) if cubins else ()
    needs = (*needs, *([f"libcudart.so.{cuda}"] if cuda else []))
    return Library(path, 0, needs=needs, code=code, torch_imports=tuple(imports), **more)


def wheel(name, *libraries, requires=()):
    return Facts(1, name, "1", f"{name}.whl", "", 0, 0, requires, libraries=libraries)


TORCH = wheel(
    "torch",
    library("torch/lib/libtorch_cuda.so", ["120"], cuda=13, torch_exports=("torch_here",)),
    library("torch/lib/libcudart.so.13"),
    requires=("nvidia-cuda-runtime==13.0.1",),
)
CASES = {
    "pure": ([wheel("a")], []),
    "a build for each CUDA": (
        [wheel("a", library("a/cuda12.so", ["80"], cuda=12), library("a/cuda13.so", ["120"], cuda=13))],
        [],
    ),
    "only the build that is not loaded has the kernels": (
        [wheel("a", library("a/cuda12.so", ["120"], cuda=12), library("a/cuda13.so", ["80"], cuda=13))],
        ["error no-kernel"],
    ),
    "a package for each CUDA": ([wheel(f"a-cu{n}", library(f"a{n}/x.so", cuda=n)) for n in (12, 13)], []),
    "one of two lacks kernels": (
        [wheel("a", library("a/main.so", ["120"]), library("a/hopper.so", ["90a"]))],
        ["warning no-kernel"],
    ),
    "a plug-in lacks kernels": ([wheel("a", library("a/plugins/x.so", ["90"]))], ["note no-kernel"]),
    "a vendored library excuses nothing": (
        [wheel("a", library("a/x.so", ["90"]), library("a.libs/libjpeg.so", ["120"]))],
        ["error no-kernel"],
    ),
    "a runtime of its own": (
        [wheel("a", library("a/x.so", cuda=12), library("a.libs/libcudart.so.12"))],
        [],
    ),
    "one of two is for another torch": (
        [wheel("a", library("a/x.so", imports=["torch_here"]), library("a/y.so", imports=["torch_gone"]))],
        ["error missing-symbol"],
    ),
    "one of two is for another vendor": (
        [
            wheel(
                "a",
                library("a/x.so", imports=["torch_here"]),
                library("a/hip.so", imports=["torch_hip"], needs=["libtorch_hip.so"]),
            )
        ],
        ["warning no-kernel", "warning missing-symbol"],
    ),
    "all of it is for another vendor": (
        [wheel("a", library("a/x.so", needs=["libamdhip64.so.7"]))],
        ["error no-kernel"],
    ),
    "another vendor's runtime, behind a bundled library": (
        [
            wheel(
                "a",
                library("a/x.so", imports=["torch_here"], needs=["libops.so"]),
                library("a/helper.so"),
                library("a.libs/libops.so", needs=["libsycl-0123abcd.so.8"]),
            )
        ],
        ["error no-kernel"],
    ),
    "a build for each vendor": (
        [wheel("a", library("a/cuda.so", ["120"]), library("a/rocm.so", needs=["libamdhip64.so.7"]))],
        [],
    ),
    "only PTX": ([wheel("a", library("a/x.so", ["80"], {"80": "9.2"}))], ["error driver-too-old"]),
    "a newer glibc": ([wheel("a", library("a/x.so", glibc="2.38"))], ["error glibc-too-old"]),
    "unreadable": ([wheel("a", library("a/x.so", unreadable="damaged"))], ["error no-kernel"]),
}


@pytest.mark.parametrize(("wheels", "expected"), CASES.values(), ids=CASES)
def test_verdicts(catalog, wheels, expected):
    added = {facts.name: facts for facts in wheels}
    subject = Subject({"torch": TORCH, **added}, complete=True, glibc="2.36", added=frozenset(added))
    code = AddedCode(subject, catalog)
    found = on_driver([*code.findings, *code.findings_on(Arch.named("sm_120"))], 580)
    assert [f"{finding.severity} {finding.code}" for finding in found] == expected
