import pytest

from envbuild.wheels.tags import best_wheel, runs_on
from envbuild.wheels.wheel_file import WheelFile


def file(tag, **fields):
    return WheelFile("demo", "1.0", f"demo-1.0-{tag}.whl", "", **fields)


def best(*files, python="3.12", platform="x86_64", glibc="2.36"):
    return best_wheel(files, python, platform, glibc)


def test_wheels_are_preferred_in_pips_order():
    ranked = [
        file("2-cp312-cp312-manylinux_2_28_x86_64"),
        file("cp312-cp312-manylinux_2_28_x86_64"),
        file("cp312-cp312-manylinux2014_x86_64"),
        file("cp312-cp312-linux_x86_64"),
        file("cp38-abi3-manylinux1_x86_64"),
        file("py3-none-manylinux_2_27_x86_64"),
        file("py2.py3-none-any"),
        file("cp312-cp312-manylinux_2_35_x86_64", yanked=True),
    ]
    for start, expected in enumerate(ranked):
        assert best(*reversed(ranked[start:])) == expected


@pytest.mark.parametrize(
    "tag",
    [
        "cp311-cp311-manylinux_2_28_x86_64",
        "cp313-abi3-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux_2_39_x86_64",
        "cp312-cp312-manylinux_2_28_aarch64",
        "cp312-cp312-musllinux_1_2_x86_64",
        "cp312-cp312-macosx_11_0_x86_64",
    ],
)
def test_a_wheel_for_another_machine_is_not_chosen(tag):
    assert best(file(tag)) is None


@pytest.mark.parametrize(("bound", "fits"), [(">=3.12.4", True), ("<3.12", False), (">=3.6.*", True)])
def test_requires_python(bound, fits):
    assert bool(best(file("py3-none-any", requires_python=bound))) == fits


def test_runs_on():
    assert runs_on("a-1-py3-none-any.whl", "aarch64")
    assert runs_on("a-1-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.whl", "aarch64")
    assert not runs_on("a-1-py3-none-macosx_11_0_x86_64.whl", "x86_64")
