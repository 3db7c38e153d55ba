"""A tiny engine, forked for each plan from one process, in the real sandbox and on the real stand-ins."""

import os
import shutil
import venv
from contextlib import closing

import pytest

from envbuild.probe.events import Checked, SimulatorRan
from envbuild.probe.plan import Plan, Serve, Target, Trying
from envbuild.sandbox.host import environment_files
from envbuild.sandbox.run import Sandbox, refusal
from envbuild.trial.standby import Standby
from tests.support.serving import FAKE_SERVER

pytestmark = [pytest.mark.index, pytest.mark.skipif(bool(refusal()), reason="needs user namespaces")]

HEAVY = """
import os, pathlib, sys
with open(pathlib.Path.home() / "imports", "a") as file:
    print(os.environ.get("WHO"), file=file)
seen = []
def tell_imports():
    print("worker has:", *sorted({"envbuild.probe.program", "colorsys"} & sys.modules.keys()))
"""
SERVER = """
import ctypes, multiprocessing, os, runpy, signal, sys, heavy
heavy.seen.append(sys.argv[1])
print("seen:", *heavy.seen)
if sys.argv[1] == "at-a-limit":
    ctypes.CDLL("libcuda.so.1").cuProfilerInitialize()
if sys.argv[1] == "raises":
    raise KeyError("no such layer")
if sys.argv[1] == "exits":
    sys.exit("Error: no such flag")
if sys.argv[1] == "crashes":
    signal.raise_signal(signal.SIGSEGV)
if sys.argv[1] == "takes-all-down":
    os.kill(os.getppid(), signal.SIGKILL)
if sys.argv[1] == "spawns":
    del sys.modules["__main__"].__file__
    worker = multiprocessing.get_context("spawn").Process(target=heavy.tell_imports)
    worker.start()
    worker.join()
runpy.run_module("fake_server", run_name="__main__")
"""


@pytest.fixture(scope="module")
def environment(toolkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    shutil.copytree(toolkit / "nvidia", site / "nvidia", copy_function=os.link)
    shutil.copy(FAKE_SERVER, site / "fake_server.py")
    (site / "heavy.py").write_text(HEAVY)
    (site / "tiny.py").write_text(SERVER)
    (folder / "bin/tiny").write_text(SERVER)
    (folder / "bin/tiny").chmod(0o755)
    return folder


@pytest.fixture
def start(environment, machine, tmp_path, monkeypatch):
    """Gives the failed check, if any, and the run."""
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "config.json").write_text("{}")
    (home := tmp_path / "home").mkdir()
    variables = {"PATH": f"{environment}/bin:{os.defpath}", "HOME": str(home)}
    sandbox = Sandbox(environment_files(environment), [home], variables)

    def run(word, command=("tiny",), who="first", imports=("gone", "heavy")):
        target = Target("sm_90", [], {"FAULT": "no-stop", "WHO": who}, machine=machine("H100", 595))
        serve = Serve(str(shared), 8000, "/health", simulated=True, trying=Trying())
        plan = Plan([target], [*command, word, "--port", "8000"], 60, serve=serve, imports=list(imports))
        events = list(standby.events(plan, sandbox, environment / "bin/python"))
        stops = (each for each in events if isinstance(each, Checked) and each.status == "failed")
        return next(stops, None), next((each for each in events if isinstance(each, SimulatorRan)), None)

    with closing(Standby(shared)) as standby:
        yield run


def test_servers_share_the_imports_and_nothing_else(start, tmp_path):
    stop, ran = start("at-a-limit")
    assert (stop, len(ran.trace.limits)) == (None, 1)
    for word, said in (("raises", "KeyError"), ("exits", "code 1: Error: no such"), ("crashes", "SIGSEGV")):
        assert said in start(word)[0].detail
    stop, ran = start("last", ("python", "-m", "tiny"))
    assert (stop, ran.trace.limits, ran.log.splitlines()[0]) == (None, [], "seen: last")
    assert (tmp_path / "home/imports").read_text() == "first\n"


def test_other_variables_or_a_death_bring_a_new_process(start, tmp_path):
    assert start("takes-all-down")[1] is None
    assert [start("fine", who=who)[1].startup_seconds is not None for who in ("first", "second")] == [
        True,
        True,
    ]
    assert (tmp_path / "home/imports").read_text().split() == ["first", "first", "second"]


def test_a_worker_that_is_no_fork_imports_our_modules_and_no_others(start):
    _, ran = start("spawns", imports=["colorsys", "envbuild.probe.program"])
    assert "worker has: envbuild.probe.program" in ran.log.splitlines()
