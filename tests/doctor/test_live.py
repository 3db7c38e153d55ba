"""Installed environments, made of small real wheels in a real virtual environment."""

import sys
import venv
import zipfile

import pytest

from tests.support.cli import envbuild
from tests.support.wheel import build_wheel, container, shared_library


@pytest.fixture
def prefix(tmp_path):
    prefix = tmp_path / "env"
    venv.create(prefix, symlinks=True)
    trap = f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n"
    engine = shared_library(container(["80", "90a"]), needs=["libcudart.so.12", "libc.so.6"])
    files = {"lmdeploy/lib/_turbomind.so": engine, "lmdeploy/__init__.py": trap, "trap.pth": trap}
    install(prefix, "lmdeploy", "0.12.2", files | {"sitecustomize.py": trap, "json.py": trap})
    runtime = {"nvidia/lib/libcudart.so.12": shared_library(soname="libcudart.so.12")}
    install(prefix, "nvidia-cuda-runtime-cu12", "12.8.90", runtime)
    return prefix


def site_packages(prefix):
    return prefix / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"


def install(prefix, name, version, files):
    with zipfile.ZipFile(build_wheel(prefix.parent, name, version, files)) as wheel:
        wheel.extractall(site_packages(prefix))


def doctor(*arguments, **options):
    run = envbuild("doctor", "--offline", "--json", "--driver", "580", *arguments, **options)
    return run, [finding for finding in run.json["findings"] or () if finding["severity"] == "error"]


@pytest.mark.parametrize("place", [lambda p: p / "bin/python", lambda p: p, site_packages])
def test_the_files_are_judged_and_nothing_of_them_runs(prefix, place):
    run, (error,) = doctor("--python", place(prefix), "--gpu", "RTX 5090")
    assert (run.code, error["code"]) == (1, "no-kernel")
    assert "it holds sm_80, sm_90a" in error["message"]
    assert run.json["packages"] == {"lmdeploy": "0.12.2", "nvidia-cuda-runtime-cu12": "12.8.90"}
    assert not (prefix.parent / "ran").exists()


def test_the_active_environment_is_found_and_a_sound_one_passes(prefix):
    run, _ = doctor("--gpu", "A100", env={"VIRTUAL_ENV": prefix})
    assert (run.code, run.json["packages"]["lmdeploy"]) == (0, "0.12.2")


def test_here_absence_is_proven(prefix):
    install(
        prefix, "lmdeploy", "0.12.2", {"lmdeploy/lib/_turbomind.so": shared_library(needs=["libgone.so.7"])}
    )
    run, (error,) = doctor("--python", prefix, "--gpu", "A100", env={"PATH": prefix / "bin"})
    assert error["code"] == "missing-library"
    assert "libgone.so.7" in error["message"]
    assert any("no C compiler" in finding["message"] for finding in run.json["findings"])


def test_two_wheels_that_overwrote_each_other(prefix):
    for name in ("nvidia-nccl-cu12", "nvidia-nccl-cu13"):
        install(prefix, name, "2.29.7", {"nvidia/nccl/lib/libnccl.so.2": shared_library(exports=[name[-4:]])})
    _, (error,) = doctor("--python", prefix, "--gpu", "A100")
    assert error["code"] == "file-conflict"


def test_an_editable_install_is_unknown_not_broken(prefix):
    (site_packages(prefix) / "lmdeploy/lib/_turbomind.so").unlink()
    (site_packages(prefix) / "lmdeploy-0.12.2.dist-info/direct_url.json").write_text(
        '{"dir_info": {"editable": true}}'
    )
    (site_packages(prefix) / "broken-1.dist-info").mkdir()
    run, _ = doctor("--python", prefix, "--gpu", "RTX 5090")
    assert run.code == 0
    assert any(unknown.startswith("lmdeploy: 0.12.2 was not judged") for unknown in run.json["unknown"])


@pytest.mark.parametrize(
    ("python", "code"), [(".", "no-environment"), ("gone", "bad-python"), ("notes", "bad-python")]
)
def test_what_is_no_environment(tmp_path, python, code):
    (tmp_path / "notes").write_text("text")
    run, _ = doctor("--python", tmp_path / python)
    assert (run.code, run.json["error"]["code"]) == (2, code)
