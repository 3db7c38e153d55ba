"""The parts of a source build that need no base: the compilers' arguments, and the causes of failures."""

import pytest

from envbuild.image.from_source.compiler import for_archs, with_standard, without_line_tables
from envbuild.image.from_source.failure import differences, failure_of


def code_for(*names):
    return [f"-gencode=arch=compute_{name},code=sm_{name}" for name in names]


@pytest.mark.parametrize(
    "hard_coded",
    [
        "",
        "-gencode arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=compute_80 --threads 4",
        "--generate-code=arch=compute_80,code=[compute_80,sm_80]",
        "-arch=native",
        "--gpu-architecture compute_70 --gpu-code sm_70 -t=0",
    ],
)
def test_the_users_architectures_replace_the_packages(hard_coded):
    kept = ["-c", "k.cu", "-Xptxas", "-arch=sm_1"]
    assert for_archs([*hard_coded.split(), *kept], ["89", "120"]) == [*kept, *code_for("89", "120")]


def test_code_for_one_chips_own_instructions_stays_that():
    assert for_archs(code_for("80", "90a"), ["90", "120"]) == code_for("90a", "120")
    assert for_archs(code_for("90a"), ["120"]) == code_for("90a")


@pytest.mark.parametrize(
    ("given", "expected"),
    [("-std=c++17", "-std=c++20"), ("--std c++98", "-std=c++20"), ("-std=c++23",) * 2, ("-std=c11",) * 2],
)
def test_only_an_older_standard_is_raised(given, expected):
    assert with_standard(["a.cpp", *given.split()], "c++20") == ["a.cpp", expected]


@pytest.mark.parametrize(
    ("log", "said", "exit_code"),
    [
        ("a.c:3:1: error: expected ';'\nerror: command 'gcc' failed with exit code 1", "expected ';'", 1),
        ('k.cu(7): error: identifier "x" is undefined\nRuntimeError: Error compiling', '"x" is undefined', 1),
        ("a.c:1:10: fatal error: pq.h: No such file or directory\nerror: failed", "--base-image", 1),
        ("Traceback\nModuleNotFoundError: No module named 'numpy'", "`requires`", 1),
        ("g++: fatal error: Killed signal terminated program cc1plus", "memory", 3),
        ("OSError: [Errno 28] No space left on device", "disk", 3),
        ("", "exit code 2", 1),
    ],
)
def test_a_failure_has_its_cause_and_its_log(tmp_path, log, said, exit_code):
    (tmp_path / "log").write_text(log)
    error = failure_of("x", tmp_path / "log", 2)
    assert said in error.message and str(tmp_path / "log") in error.message
    assert error.exit_code == exit_code


def test_differences_name_the_files():
    said = differences({"a": "1", "b": "1", "c": "1"}, {"a": "1", "b": "2", "d": "1"})
    assert said == "These files differ: b, c (missing), d (new)."


def test_line_tables_go_but_no_other_option_loses_its_value():
    kept = ["-Xptxas", "-lineinfo", "-c", "k.cu"]
    assert without_line_tables(["-lineinfo", *kept, "--generate-line-info"]) == kept
