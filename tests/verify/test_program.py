"""The bundled program, run on this machine with the fake server as its engine."""

import dataclasses
import json
import signal
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from envbuild.catalog.catalog import load_catalog
from envbuild.catalog.engine import Build, Probe
from envbuild.errors import InputError
from envbuild.models.ref import ModelRef
from envbuild.probe.program import program_source
from envbuild.probe.server import ends_in_traceback
from envbuild.service.own import OwnSetup
from envbuild.stack.record import Pin, Support
from envbuild.verify.options import VerifyOptions
from envbuild.verify.plans import Planner
from envbuild.verify.results import report_from
from tests.support.serving import compile_library, failures, fake_record, needs_gcc

IMAGE = "sha256:" + "1" * 64

FAKE_DRIVER = """
#include <string.h>
int cuInit(int flags) { return INIT; }
int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "NVIDIA H20"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 9 : 0; return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "535.161.08"); return 0; }
"""


def plan_for(record, arch, serve_args=(), env=None, **options):
    catalog, options = load_catalog(), VerifyOptions(own=OwnSetup(serve_args, env or {}), **options)
    planner = Planner(record, options, IMAGE, record.runtime.command, catalog)
    serving = planner.serving(
        planner.launch(catalog.gpus.parse(arch)), ModelRef(options.model) if options.model else options.ref
    )
    return dataclasses.asdict(dataclasses.replace(serving, contents=planner.loading([arch]).contents))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """-I -S leaves it nothing but the standard library. This is no image, so `loaded` is left out."""
    program = tmp_path_factory.mktemp("program") / "program.py"
    program.write_text(program_source())

    def words(record, arch="cpu", timeout=60, **env):
        plan = plan_for(record, arch, model="/models/fake", env=env, timeout=timeout)
        return [sys.executable, "-I", "-S", program, json.dumps({**plan, "contents": None})]

    return words


@pytest.fixture(scope="module")
def run(command):
    return lambda *args, **env: subprocess.run(
        command(*args, **env), capture_output=True, text=True, timeout=120
    )


def with_loaded(output):
    first, rest = output.split("\n", 1)
    finished = {"envbuild": "finished", "level": "loaded", "gpus": json.loads(first)["gpus"]}
    return "\n".join([first, json.dumps(finished), rest])


def listens(record):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", record.runtime.port)) == 0


@pytest.fixture(scope="module")
def sound(run):
    record = fake_record()
    done = run(record)
    assert done.returncode == 0, done.stdout + done.stderr
    return record, done.stdout


def test_the_program_and_a_plan_fit_a_config_map():
    plan = json.dumps(plan_for(fake_record({"sm_90": Support()}), "sm_90"))
    assert len(program_source().encode()) + len(plan) < 1 << 20


def test_a_sound_run_is_served_with_its_figures(catalog, sound):
    record, output = sound
    report = report_from(with_loaded(output), record, catalog)
    assert (report.levels, report.image_id) == ({"cpu": "served"}, IMAGE)
    assert report.servings[0].startup_seconds is not None and report.servings[0].tokens_per_second > 0
    assert not listens(record)


def test_served_never_stands_without_loaded(catalog, sound):
    record, output = sound
    assert report_from(output, record, catalog).level == "inspected"


def test_a_log_may_have_timestamps_and_other_lines(catalog, sound):
    record, output = sound
    log = "Defaulted container\r\n" + "".join(
        f"2026-01-01T00:00Z {x}\r\n" for x in with_loaded(output).splitlines()
    )
    assert report_from(log, record, catalog).level == "served"


def test_a_log_that_is_cut_off_is_a_failure(catalog, sound):
    record, output = sound
    report = report_from(with_loaded(output[: output.index('"concurrent"')]), record, catalog)
    assert (report.level, list(failures(report.checks))) == ("loaded", ["finished"])


def test_a_log_of_something_else_is_refused(catalog, sound):
    record, output = sound
    with pytest.raises(InputError, match="not of fake"):
        report_from(output, replace(record, stack_id="6" * 64), catalog)
    with pytest.raises(InputError, match="image"):
        report_from(output, record, catalog, image_id="sha256:" + "2" * 64)
    with pytest.raises(InputError, match="exec format error"):
        report_from("exec format error", record, catalog)


@pytest.mark.parametrize(
    ("fault", "check", "says", "ended_by", "cause"),
    [
        ("exits", "health", "exited with code 1: OSError: libnuma", None, "libnuma"),
        ("never-ready", "health", "not healthy within the time limit", None, None),
        ("sigfpe", "answer", "ended by SIGFPE", "SIGFPE", "division by zero"),
        ("mid-stream", "long-generation", "broke off after 100 pieces", "SIGSEGV", None),
        ("hang", "answer", "hangs", None, None),
        ("fatal-line", "log", "illegal memory access", None, "kernel faulted"),
        ("fallback", "log", "silent fall-back", None, "TurboMind"),
    ],
)
def test_a_fault_is_named_and_no_server_is_left(catalog, run, fault, check, says, ended_by, cause):
    record = fake_record()
    done = run(record, "cpu", 4 if fault in ("hang", "never-ready") else 60, FAULT=fault)
    report = report_from(with_loaded(done.stdout), record, catalog)
    first = next(iter(failures(report.checks).values()))
    assert (report.level, first.name, first.signal) == ("loaded", check, ended_by)
    assert says in first.detail
    assert first.log
    assert cause is None or cause in " ".join(f"{c.message} {c.remedy}" for c in first.causes)
    assert not listens(record)


@pytest.mark.parametrize(
    ("after", "ends"), [("", True), ("a.weight,\nb.weight.\n", True), ("12:00:01 INFO compiling\n", False)]
)
def test_a_traceback_counts_only_if_nothing_was_logged_after_it(after, ends):
    log = 'Traceback (most recent call last):\n  File "x.py", line 1\nValueError: missing at 12:00\n'
    assert ends_in_traceback(log + after) == ends
    assert not ends_in_traceback(after)


def test_a_worker_that_dies_before_the_server_listens_is_noticed():
    crash = 'Traceback (most recent call last):\n  File "x.py", line 1\nValueError: wrong shape\n'
    address = "2026-12-25 15:08:24,725 - INFO - Starting httpd at 0.0.0.0 on port 8000...\n"
    assert ends_in_traceback(crash + address) and ends_in_traceback(address + crash)
    assert not ends_in_traceback(crash + address + "2026-12-25 15:08:25,001 - INFO - Loading weights\n")


def test_sigterm_takes_the_server_down(command):
    record = fake_record()
    with subprocess.Popen(command(record, FAULT="hang"), stdout=subprocess.PIPE, text=True) as program:
        assert any('"model-list"' in line for line in program.stdout)
        program.send_signal(signal.SIGTERM)
        assert program.wait(30) == 143
    assert not listens(record)


@needs_gcc
@pytest.mark.parametrize(
    ("arch", "init", "says"),
    [
        ("sm_90", 0, "runs no kernel"),
        ("sm_120", 0, "is sm_90, not sm_120"),
        ("sm_90", 803, "803: CUDA_ERROR_SYS"),
    ],
)
def test_the_device_must_be_the_target_and_real(catalog, run, tmp_path, arch, init, says):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        compile_library(tmp_path / name, FAKE_DRIVER, f"-DINIT={init}")
    record = fake_record({arch: Support()})
    report = report_from(
        with_loaded(run(record, arch, LD_LIBRARY_PATH=str(tmp_path)).stdout), record, catalog
    )
    assert report.checks[0].name == "gpu-device" and says in report.checks[0].detail
    assert (report.levels, len(report.checks), report.gpu_name) == ({arch: "loaded"}, 1, None)


def test_the_plan_follows_the_record():
    builds = (
        Build(name="new", package="jit", versions=">=2", env={"ARCH": "{capability}"}, code="pass"),
        Build(name="old", package="jit", versions="<2", code="pass"),
        Build(name="hopper", package="jit", gpus=("==9.*",), code="pass"),
        Build(name="absent", package="other", code="pass"),
    )
    support = Support(serve_args=("--half",), env={"A": "1", "B": "1"})
    record = fake_record(
        {"sm_75": support}, smoke_args=("--small",), compilers=("nvcc",), probe=Probe(builds=builds)
    )
    record = replace(record, wheels=(Pin("jit", "2.0", "jit.whl", "0", 1, 1, "rest"),))
    standard = plan_for(record, "sm_75")
    (target,) = standard["targets"]
    assert target["args"] == ["--half", "--small"]
    assert target["scripts"] == [{"name": "new", "code": "pass", "env": {"ARCH": "7.5"}}]
    assert len(standard["serve"]["revision"]) == 40
    (own,) = plan_for(record, "sm_75", model="org/big", serve_args=["--tp", "4"], env={"B": "2"})["targets"]
    assert (own["args"], own["env"]) == (["--half", "--tp", "4"], {"A": "1", "B": "2"})


def test_triton_is_checked_only_where_the_engine_may_use_it():
    record = replace(fake_record({"sm_61": Support(), "sm_80": Support()}), engine="transformers")
    assert [plan_for(record, arch)["targets"][0]["triton"] for arch in record.archs] == [False, True]
