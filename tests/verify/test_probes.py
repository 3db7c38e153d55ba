"""The `loaded` probes, on small real libraries, packages and parsers."""

import base64
import hashlib
import os
import sys

import pytest

from envbuild.probe import arguments, compilers, gpu, installed, native
from envbuild.probe.process import isolated
from envbuild.probe.session import Failed, Session
from tests.support.serving import compile_library, install_wheels, needs_gcc


@pytest.fixture
def session():
    return Session(120, lambda event: None)


def install(site, name, version, files):
    rows = []
    for path, text in files.items():
        (site / path).write_text(text)
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        rows.append(f'"{path}",sha256={digest},{len(text)}\n')
    (site / f"{name}-{version}.dist-info").mkdir()
    (site / f"{name}-{version}.dist-info" / "RECORD").write_text("".join(rows) + "gone.pyc,,\n")


@pytest.fixture
def site(tmp_path):
    install(tmp_path, "My_Engine", "1.0", {"a,b.py": "a", "shared.py": "first"})
    install(tmp_path, "other", "2024.01", {"lib.so": "elf", "shared.py": "second"})
    return tmp_path


LOCKED = {"my-engine": "1.0", "other": "2024.1"}


def test_files_as_installed_pass_even_where_wheels_share_a_path(site):
    assert "3 files" in installed.check_files(LOCKED, str(site))


def test_the_dockerfiles_driver_stub_is_no_stray_file(site):
    stub = site / "nvidia/cu13/lib/stubs/libcuda.so"
    stub.parent.mkdir(parents=True)
    stub.touch()
    assert "3 files" in installed.check_files(LOCKED, str(site))


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda site: (site / "lib.so").unlink(), "lib.so is missing"),
        (lambda site: (site / "shared.py").write_text("third"), "shared.py was changed"),
        (lambda site: (site / "hook.pth").write_text(""), "hook.pth belongs to no locked package"),
        (lambda site: install(site, "extra", "3", {}), "extra 3 is installed but not locked"),
        (lambda site: install(site, "other", "2025.1", {}), "other is 2025.1, but the lock has 2024.1"),
        (lambda site: (site / "other-2024.01.dist-info").rename(site / "x"), "locked but not installed"),
    ],
)
def test_a_difference_from_the_lock_is_named(site, damage, says):
    damage(site)
    with pytest.raises(Failed, match=says):
        installed.check_files(LOCKED, str(site))


def test_a_file_that_its_wheel_misrecords_must_have_the_true_hash_and_no_other(site):
    true_hashes = {"lib.so": hashlib.sha256(b"elf, signed").hexdigest()}
    with pytest.raises(Failed, match=r"lib\.so was changed"):
        installed.check_files(LOCKED, str(site), true_hashes)
    (site / "lib.so").write_text("elf, signed")
    assert "1 of them from misrecorded.toml" in installed.check_files(LOCKED, str(site), true_hashes)


def test_a_home_that_cannot_be_written_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(Failed, match="cannot write"):
        installed.check_user()


@needs_gcc
def test_the_stub_binds_the_driver_and_nothing_else(tmp_path, session):
    site, stub = tmp_path / "site", tmp_path / "stub"
    stub.mkdir()
    driver = compile_library(
        tmp_path / "libcuda.so", "int cuLaunchKernel() { return 0; }", "-Wl,-soname,libcuda.so.1"
    )
    compile_library(site / "good.so", "int cuLaunchKernel(); int f() { return cuLaunchKernel(); }", driver)
    compile_library(site / "unbound.so", "int c10_gone(); int f() { return c10_gone(); }")
    compile_library(site / "dies.so", "__attribute__((constructor)) void f() { __builtin_abort(); }")
    (site / "script.so").write_text("INPUT(good.so)")
    assert native.build_stub(site, stub, session) == 2

    def load(name):
        env = {"LD_LIBRARY_PATH": f"{stub}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
        return isolated(native.load_libraries, str(site), [name], [], seconds=60, env=env)

    assert "all symbols bound" in load("good.so")
    for name, says in [
        ("unbound.so", "undefined symbol: c10_gone"),
        ("dies.so", "SIGABRT"),
        ("no.so", "missing"),
    ]:
        with pytest.raises(Failed, match=says):
            load(name)


@pytest.mark.parametrize(
    ("targets", "arch", "found"),
    [
        ("sm_80 sm_86 sm_90", "sm_89", "sm_86"),
        ("sm_90 compute_90", "sm_120", "compute_90"),
        ("sm_50 sm_90", "sm_120", None),
        ("sm_100a", "sm_103", None),
        ("", "sm_80", None),
    ],
)
def test_torch_must_have_code_for_the_target(targets, arch, found):
    if found:
        assert native.covers(targets.split(), arch) == f"torch has {found}"
    else:
        with pytest.raises(Failed, match=f"no kernels for {arch}"):
            native.covers(targets.split(), arch)


def test_a_failing_import_and_a_hanging_one(tmp_path):
    (tmp_path / "broken.py").write_text("import absent_dependency")
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    env = {"PYTHONPATH": str(tmp_path)}
    with pytest.raises(Failed, match="No module named 'absent_dependency'") as failure:
        isolated(native.import_modules, ["broken"], seconds=60, env=env)
    assert "broken.py" in failure.value.log
    with pytest.raises(Failed, match="time limit"):
        isolated(native.import_modules, ["hangs"], seconds=0.5, env=env)


PARSERS = {
    "argparse": """
import argparse
early = argparse.ArgumentParser(add_help=False)
early.add_argument("--config")
early.parse_known_args()
parser = argparse.ArgumentParser()
serve = parser.add_subparsers().add_parser("serve")
serve.add_argument("model")
serve.add_argument("--tp", type=int)
try:
    parser.parse_args()
except Exception:
    pass
raise SystemError("the server started")
""",
    "typer": """
import typer
app = typer.Typer(rich_markup_mode=None)
app.callback()(lambda: None)
@app.command()
def serve(model: str, tp: int = 1):
    raise SystemError("the server started")
app()
""",
}


@pytest.mark.parametrize("library", PARSERS)
def test_the_real_parser_judges_the_command_and_nothing_starts(tmp_path, library):
    (tmp_path / "engine.py").write_text(PARSERS[library])

    def parse(*flags):
        command = [sys.executable, "-m", "engine", "serve", "/m", *flags]
        return arguments.parse_only(command, "/m", 60, {"PYTHONPATH": str(tmp_path)})

    assert "accepts" in parse("--tp", "4")
    with pytest.raises(Failed, match="--typo"):
        parse("--typo", "4")
    with pytest.raises(Failed, match=r"--tp.*int"):
        parse("--tp", "four")


def test_an_entry_point_may_be_a_script_but_must_reach_the_parser(tmp_path):
    (tmp_path / "engine.py").write_text(PARSERS["argparse"])

    def parse(script):
        return arguments.parse_only(["sh", "-c", script, "sh", "/m"], "/m", 60, {})

    assert "accepts" in parse(f'{sys.executable} {tmp_path}/engine.py serve "$@"; sleep 600')
    with pytest.raises(Failed, match="without handing the model"):
        parse("echo 1")


def test_missing_compilers_are_named(tmp_path, monkeypatch, session):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(Failed, match="no C compiler"):
        compilers.check_c(session)
    with pytest.raises(Failed, match="no nvcc"):
        compilers.check_nvcc("sm_120", session)


@pytest.fixture(scope="module")
def with_triton(tmp_path_factory):
    return {"PYTHONPATH": str(install_wheels(tmp_path_factory.mktemp("triton"), "triton==3.6.0"))}


@pytest.mark.index
@needs_gcc
def test_the_real_triton_compiles_for_a_gpu_that_it_knows(with_triton, tmp_path):
    env = {**with_triton, "TRITON_CACHE_DIR": str(tmp_path)}
    assert "3.6.0 compiled" in isolated(compilers.compile_triton, "sm_90", seconds=300, env=env)
    with pytest.raises(Failed):
        isolated(compilers.compile_triton, "sm_99", seconds=300, env=env)


# No real torch multiplies wrongly on demand.
TORCH_ON_NUMPY = """
import types, numpy
float16 = numpy.float16
manual_seed = numpy.random.seed
class Tensor(numpy.ndarray):
    def to(self, what):
        if what == "faulty":
            return self * FAULT
        return self if isinstance(what, str) else self.astype(what).astype("float32")
    float = cpu = contiguous = lambda self: self
    t = lambda self: self.T
    abs = lambda self: numpy.abs(self)
randn = lambda *size: numpy.random.standard_normal(size).view(Tensor)
nn = types.SimpleNamespace(functional=types.SimpleNamespace(linear=lambda x, w, bias: x @ w.T + bias))
"""


@pytest.mark.index
def test_products_that_differ_from_the_cpus_fail(tmp_path):
    install_wheels(tmp_path, "numpy")

    def compare(device, fault):
        (tmp_path / "torch.py").write_text(f"FAULT = float('{fault}'){TORCH_ON_NUMPY}")
        env = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        return isolated(gpu.compare_products, device, ["float16"], seconds=300, env=env)

    assert "5 shapes in float16 agree" in compare("sound", 1)
    for fault in (1.02, 0, "nan"):
        with pytest.raises(Failed, match=r"float16 \(1, 576\) x \(576, 1536\) differs"):
            compare("faulty", fault)
