"""`install`, with real wheels, uv, gcc and shells."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import uv
from msgspec.structs import replace

from envbuild.api.environments import install
from envbuild.errors import EnvbuildError
from envbuild.image.venv import installer
from envbuild.image.venv.activation import write_activation
from envbuild.probe.installed import check_files
from envbuild.probe.session import Failed
from envbuild.progress import SILENT
from envbuild.stack.context import seal
from envbuild.stack.installed import Installed, read_installed
from envbuild.stack.store import write_stack
from tests.support.cli import envbuild
from tests.support.drafts import draft, pin, pin_of, runtime
from tests.support.index import LocalIndex
from tests.support.wheel import build_wheel

HERE = {"python": "{}.{}".format(*sys.version_info), "platform": os.uname().machine}
AWKWARD = "a 'b' \"c\" $HOME `id` \\"
SERVER = "import os, sys\ndef main():\n    print(os.environ['MODE'], *sys.argv[1:])\n"
SERVE = runtime(command=("demo", "--host", "0.0.0.0"), env={"MODE": AWKWARD})


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


@pytest.fixture
def no_pip(monkeypatch):
    """Compiling pip takes most of a small install's time."""
    monkeypatch.setattr(installer, "_DESCRIBE", installer._DESCRIBE.replace("pip-*", "none-*"))


def demo(folder, version="1.0"):
    entry_points = {f"demo-{version}.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main\n"}
    return build_wheel(folder, "demo", version, {"demo.py": SERVER, **entry_points}, requires=["absent"])


def stack_with(tmp_path, *pins, **fields):
    return write_stack(seal(draft(*pins, **{**HERE, "runtime": SERVE, **fields})), tmp_path / "out")


def shell(line, program="sh", **variables):
    command = [program, "-euc", line]
    env = {"PATH": os.defpath, **variables}
    return subprocess.run(command, env=env, text=True, stdout=subprocess.PIPE, check=True).stdout


def fails(cause, *arguments, **options):
    with pytest.raises(EnvbuildError) as caught:
        install(*arguments, **options)
    assert caught.value.code == cause, caught.value.message
    return caught.value.message


def test_the_printed_line_serves_from_an_index_with_a_login(tmp_path):
    with LocalIndex(login=("ci", "hunter2-token")) as index:
        winner = index.add(build_wheel(tmp_path, "alpha", files={"stray.py": "'alpha'"}))
        loser = index.add(build_wheel(tmp_path, "omega", files={"stray.py": "'omega'"}))
        pins = [pin_of(winner, overwrites=("omega",)), pin_of(loser), pin_of(index.add(demo(tmp_path)))]
        stack = stack_with(tmp_path, *pins)
        folder = tmp_path / "my 'env'"
        arguments = ["install", stack.record.name, "--out", stack.root, "--to", folder, "--json"]
        run = envbuild(*arguments, env=index.env(tmp_path))
    assert (run.code, run.json["changed"], run.json["folder"]) == (0, True, str(folder)), run.stderr
    assert shell(run.json["serve"]["cpu"]).startswith(f"{AWKWARD} --host 127.0.0.1 HuggingFaceTB/")
    installed = read_installed(folder)
    assert installed.record == stack.record
    assert (installed.site_packages / "stray.py").read_text() == "'alpha'"
    assert list(installed.site_packages.glob("__pycache__/demo.*.pyc"))
    assert (folder / "bin/pip").exists()
    assert [path.name for path in (folder / ".envbuild").iterdir()] == ["install.json"]


def test_a_patched_pip_of_the_interpreter_is_no_change_until_it_is_changed(tmp_path):
    patched = build_wheel(tmp_path, "pip")
    with zipfile.ZipFile(patched) as wheel:
        members = {name: wheel.read(name) for name in wheel.namelist()} | {"pip/__init__.py": "'patched'"}
    with zipfile.ZipFile(patched, "w") as wheel:
        for name, content in members.items():
            wheel.writestr(name, content)
    folder = tmp_path / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    record = replace(draft(**HERE), wheels=())
    installer.fill(folder, record, installer.Interpreter("", "", (str(patched),)), {}, True, SILENT)
    (site,) = folder.glob("lib/*/site-packages")
    assert "match their hashes" in check_files({}, str(site))
    (site / "pip/__init__.py").write_text("'changed'")
    with pytest.raises(Failed, match="was changed"):
        check_files({}, str(site))


def test_a_folder_changes_only_once_the_new_environment_is_whole(tmp_path, no_pip):
    wheels, folder = tmp_path / "wheels", tmp_path / "env"
    old = stack_with(tmp_path, pin_of(demo(wheels)))
    installed = install(old, to=folder, wheels=wheels).installed
    (folder / "notes.txt").write_text("mine")
    assert not install(old, to=folder, wheels=tmp_path / "not-read").changed

    new = stack_with(tmp_path, pin_of(demo(wheels, "2.0")), name="demo-2.0")
    build_wheel(wheels, "demo", "2.0", {"demo.py": "other bytes"})
    assert "demo" in fails("hash-mismatch", new, to=folder, wheels=wheels)
    assert read_installed(folder).record == old.record
    assert (installed.site_packages / "demo-1.0.dist-info").exists()

    demo(wheels, "2.0")
    assert install(new, to=folder, wheels=wheels).changed
    assert [path.name for path in installed.site_packages.glob("*.dist-info")] == ["demo-2.0.dist-info"]
    assert (folder / "notes.txt").read_text() == "mine"

    moved = install(new, to=folder.rename(tmp_path / "moved"), wheels=wheels)
    assert not moved.changed
    assert shell(*moved.serve).startswith(AWKWARD)
    assert not install(new, to=moved.installed.folder, wheels=wheels).changed
    assert not (moved.installed.folder / ".envbuild/changed").exists()


def add_package(folder, wheel):
    command = [
        uv.find_uv_bin(),
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-cache",
        "--no-index",
        "--reinstall",
    ]
    subprocess.run([*command, "--python", folder / "bin/python", wheel], check=True)


def kept_files(done):
    """By name, those in the folder that the note names."""
    kept = Path(done.notes[0].rpartition(" ")[2])
    return {path.name: path.read_text() for path in kept.rglob("*") if path.is_file()}


@pytest.mark.parametrize("why", ["another stack", "force", "no python"])
def test_what_the_user_added_stays_until_a_new_environment_sets_it_aside(tmp_path, no_pip, why):
    stack, folder = stack_with(tmp_path, pin_of(demo(tmp_path))), tmp_path / "env"
    site = install(stack, to=folder, wheels=tmp_path).installed.site_packages
    add_package(folder, build_wheel(tmp_path, "plugin", files={"plugin.py": "'mine'"}))
    (folder / "bin/start.sh").write_text("script")
    for _ in range(2):
        assert not install(stack, to=folder, wheels=tmp_path / "not-read").changed
    assert shell(f"{folder}/bin/python -c 'import plugin; print(plugin.__doc__)'") == "mine\n"

    (site / "demo.py").write_text("patch")
    if why == "another stack":
        stack = stack_with(tmp_path, pin_of(demo(tmp_path, "2.0")), name="demo-2.0")
    elif why == "no python":
        (folder / "bin/python").unlink()
    done = install(stack, to=folder, wheels=tmp_path, force=why == "force")
    own = {name: text for name, text in kept_files(done).items() if "." in name and "json" not in name}
    assert own == {"plugin.py": "'mine'", "start.sh": "script", "demo.py": "patch"}
    assert shell(*done.serve).startswith(AWKWARD)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_the_users_build_of_a_locked_package_is_set_aside_and_their_others_stay(tmp_path, no_pip, version):
    stack, folder = stack_with(tmp_path, pin_of(demo(tmp_path))), tmp_path / "env"
    site = install(stack, to=folder, wheels=tmp_path).installed.site_packages
    add_package(folder, build_wheel(tmp_path, "plugin"))
    add_package(
        folder, build_wheel(tmp_path / "theirs", "demo", version, {"demo.py": "patch", "new.py": "new"})
    )
    done = install(stack, to=folder, wheels=tmp_path)
    assert kept_files(done).items() >= {("demo.py", "patch"), ("new.py", "new")}
    assert sorted(path.stem for path in site.glob("*.dist-info")) == ["demo-1.0", "plugin-1.0"]
    assert shell(*done.serve).startswith(AWKWARD)
    assert not install(stack, to=folder, wheels=tmp_path / "not-read").changed


def test_an_edited_activation_script_is_kept(tmp_path, no_pip):
    stack, folder = stack_with(tmp_path, pin_of(demo(tmp_path))), tmp_path / "env"
    install(stack, to=folder, wheels=tmp_path)
    scripts = {"activate": "edited", "activate.local": "added"}
    for name, text in scripts.items():
        shell(f"sleep 0.02; printf {text} > {folder}/bin/{name}")
    assert kept_files(install(stack, to=folder, wheels=tmp_path)) == scripts
    install(stack, to=folder, wheels=tmp_path)
    assert len(list(folder.glob(".envbuild/changed/*"))) == 1


@pytest.mark.parametrize(
    ("harm", "kept"),
    [
        ("rm -r tool", []),
        ("rm -r tool-1.0.dist-info", []),
        ("rm ../../../bin/demo", []),
        ("rm ../../../pyvenv.cfg", []),
        (": > tool-1.0.dist-info/RECORD", [""]),
        (
            "cd tool; cp -p *.py $MINE; echo x = 2 > core.py; touch -r $MINE/core.py core.py",
            ["x = 2\n"],
        ),
        ("rm -r tool; echo mine > $MINE/core.py; ln -s $MINE tool", ["mine\n"]),
    ],
)
def test_missing_and_changed_files_are_mended_and_nothing_of_the_users_is_lost(tmp_path, no_pip, harm, kept):
    tool = build_wheel(tmp_path, "tool", files={"tool/core.py": "x = 1\n"})
    stack, folder = stack_with(tmp_path, pin_of(demo(tmp_path)), pin_of(tool)), tmp_path / "env"
    site = install(stack, to=folder, wheels=tmp_path).installed.site_packages
    (folder / "bin/mine").write_text("mine")
    (tmp_path / "checkout").mkdir()
    shell(f"cd {site}; {harm}", MINE=str(tmp_path / "checkout"))

    mended = install(stack, to=folder, wheels=tmp_path)
    assert mended.changed
    assert "match their hashes" in check_files(stack.record.versions, str(site))
    assert (site / "tool/core.py").read_text() == "x = 1\n"
    assert shell(*mended.serve).startswith(AWKWARD)
    assert (folder / "bin/mine").read_text() == "mine"
    walked = os.walk(folder / ".envbuild/changed", followlinks=True)
    assert [Path(place, name).read_text() for place, _, names in walked for name in names] == kept
    assert not install(stack, to=folder, wheels=tmp_path / "not-read").changed


def test_a_shared_path_a_wrong_record_and_a_copy_are_no_damage(tmp_path, no_pip):
    winner = build_wheel(tmp_path, "alpha", files={"stray.py": "'alpha'"})
    loser = build_wheel(tmp_path, "omega", files={"stray.py": "'omega'"})
    stack = stack_with(tmp_path, pin_of(winner, overwrites=("omega",)), pin_of(loser))
    folder = install(stack, to=tmp_path / "env", wheels=tmp_path).installed.folder
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    assert not install(stack, to=copy, wheels=tmp_path / "not-read").changed

    with next(folder.glob("lib/*/site-packages/alpha-*/RECORD")).open("a") as record:
        record.write("never/shipped.py,sha256=x,1\nomega-1.0.dist-info/WHEEL,sha256=x,1\n")
    assert not install(stack, to=folder, wheels=tmp_path / "not-read").changed


def test_an_install_that_stopped_while_swapping_is_unfinished_until_it_runs_again(
    tmp_path, no_pip, monkeypatch
):
    stack = stack_with(tmp_path, pin_of(demo(tmp_path)))
    folder = install(stack, wheels=tmp_path, out=tmp_path).installed.folder
    assert folder == tmp_path / "venvs" / stack.record.name
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("envbuild.image.venv.run.write_activation", lambda _: 1 / 0)
        install(stack, to=folder, wheels=tmp_path, force=True)
    with pytest.raises(EnvbuildError, match="unfinished"):
        read_installed(folder)
    assert shell(*install(stack, to=folder, wheels=tmp_path).serve).startswith(AWKWARD)


@pytest.mark.parametrize(
    "files",
    [["pyvenv.cfg"], ["notes.txt"], [".hidden"], ["pyvenv.cfg", ".envbuild/install.json"]],
    ids="-".join,
)
def test_a_folder_that_install_did_not_make_is_left_alone(tmp_path, files):
    folder = tmp_path / "theirs"
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"format": 1, "entries": ["pyvenv.cfg"]}))
    before = sorted(folder.rglob("*"))
    fails("foreign-folder", stack_with(tmp_path), to=folder, force=True)
    assert sorted(folder.rglob("*")) == before


def test_the_wheels_nvcc_becomes_cuda_home(tmp_path, no_pip):
    files = {
        "nvidia/cu13/include/cuda.h": "int cuInit(int);",
        "nvidia/cu13/lib/libcudart.so.13": "",
        "ninja-1.0.data/scripts/ninja": '#!/bin/sh\necho "$@"\n',
    }
    needs = runtime(compilers=("c", "nvcc"), cuda_home="nvidia/cu13")
    stack = stack_with(tmp_path, pin_of(build_wheel(tmp_path, "ninja", files=files)), runtime=needs)
    installed = install(stack, to=tmp_path / "env", wheels=tmp_path).installed
    link = "echo 'int cuInit(int); int main() { return cuInit(0); }' | gcc -xc - -lcuda -o /dev/null"
    line = f'. {installed.activate}; test -e "$CUDA_HOME/lib64/libcudart.so"; {link}; ninja all'
    assert shell(line, MAX_JOBS="3") == "-j 3 all\n"


@pytest.mark.parametrize("program", ["sh", "bash"])
def test_activation_gives_the_environment_and_deactivate_takes_it_back(tmp_path, program):
    installed = Installed(tmp_path, draft(runtime=replace(SERVE, cuda_home="nvidia/cu13")))
    write_activation(installed)
    before = {"PATH": os.defpath, "CUDA_HOME": "/theirs", "PYTHONHOME": "/python"}

    def after(line):
        pairs = (
            entry.split("=", 1) for entry in shell(f"{line}; env -0", program, **before).split("\0")[:-1]
        )
        return {name: value for name, value in pairs if name not in ("PWD", "SHLVL", "_")}

    twice = f". {installed.activate}; . {installed.activate}"
    assert after(twice) == installed.environment(before)
    assert after(f"{twice}; deactivate") == before


NEW_TAG = replace(pin("kernels"), filename="kernels-1.0-py3-none-manylinux_2_99_x86_64.whl")
COPIED_NVCC = runtime(compilers=("nvcc",), toolkit_image="cuda:devel")


@pytest.mark.parametrize(
    ("fields", "variables", "cause", "words"),
    [
        (
            {"platform": "aarch64" if HERE["platform"] == "x86_64" else "x86_64"},
            {},
            "other-platform",
            "Linux",
        ),
        ({"glibc": "2.98"}, {}, "old-glibc", f"--glibc {platform.libc_ver()[1]}"),
        ({"wheels": (NEW_TAG,)}, {}, "old-glibc", "2.99 (kernels)"),
        ({"runtime": runtime(compilers=("c",))}, {"CC": "no-such-cc"}, "no-compiler", "no-such-cc"),
        ({"runtime": COPIED_NVCC, "cuda": "99.0"}, {}, "no-compiler", "CUDA_HOME"),
        ({"python": "3.99"}, {"PYENV_ROOT": "/nowhere", "PATH": os.defpath}, "no-python", "3.99"),
        ({"wheels": (pin("huge", unpacked=10**16),)}, {}, "disk-full", "GB"),
        ({}, {}, "wheel-missing", "envbuild download"),
    ],
)
def test_what_the_machine_lacks_is_named_and_nothing_is_left(
    tmp_path, monkeypatch, fields, variables, cause, words
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert words in fails(cause, stack_with(tmp_path, **fields), to=tmp_path / "a/b", wheels=tmp_path)
    assert not (tmp_path / "a").exists()


def test_a_named_interpreter_must_be_the_stacks(tmp_path):
    stack = stack_with(tmp_path, python="3.99")
    assert HERE["python"] in fails("bad-python", stack, to=tmp_path / "env", python=sys.executable)


def test_a_stack_with_no_nvcc_wheel_takes_the_hosts_toolkit(tmp_path, monkeypatch, no_pip):
    nvcc = tmp_path / "toolkit/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.9, V12.9.86'\n")
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    stack = stack_with(tmp_path, pin_of(demo(tmp_path)), runtime=COPIED_NVCC, cuda="12.8")
    install(stack, to=tmp_path / "env", wheels=tmp_path)
    assert read_installed(tmp_path / "env").environment({})["CUDA_HOME"] == str(tmp_path / "toolkit")
