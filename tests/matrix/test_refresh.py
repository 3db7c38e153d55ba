import json
import os
import signal
import subprocess

import pytest

from envbuild.paths import shipped_root
from tests.support.cli import COMMAND, envbuild
from tests.support.toy import ENGINE, snapshot

GRID = 'format = 1\ncuda = ["12.2", "13.0"]\n[archs]\nx86_64 = ["sm_70", "sm_80", "sm_120"]\n'


@pytest.fixture
def world(toy):
    toy.in_process = True
    toy.write("grid.toml", GRID)
    toy.torch("2.0")
    toy.torch("2.1", "13.0")
    toy.engine("1.0", requires=["torch==2.0"])
    toy.engine("2.0", cuda="13.0", requires=["torch==2.1"], day=2)
    return toy


def refresh(toy, *args, code=0):
    run = toy.run("refresh", "--engine", "toy", "--json", *args)
    assert run.code == code, run.stderr
    return run.json


def ladders(toy):
    archs = json.loads((toy.out / "matrices/stacks/toy-x86_64.json").read_text())["archs"]
    return {
        arch: [(s["version"], s["min_driver"]) for s in steps if "stack" in s]
        for arch, steps in archs.items()
    }


def test_cells_share_stacks_and_a_second_run_reads_and_changes_nothing(world):
    assert len(refresh(world)["stacks"]) == 2
    assert ladders(world) == {
        "sm_70": [],
        "sm_80": [("2.0", 580), ("1.0", 525)],
        "sm_120": [("2.0", 580), ("1.0", 570)],
    }
    before = snapshot(world.out)
    world.index.requests.clear()
    refresh(world)
    assert snapshot(world.out) == before
    # uv reads metadata by ranges; a whole wheel is never asked for again.
    assert not [r for r in world.index.asked("file") if "uv/" not in r.headers.get("User-Agent", "")]


def test_a_new_release_replaces_its_predecessor_and_make_answers_from_the_result(world):
    refresh(world)
    world.engine("3.0", cuda="13.0", requires=["torch==2.1"], day=3)
    assert [name.split("-")[1] for name in refresh(world)["stacks"]] == ["1.0", "3.0"]
    assert not list(world.out.glob("*/toy-2.0*"))
    world.index.requests.clear()
    result = world.make("--matrices", world.out / "matrices", "--driver", "570")
    assert (result["version"], world.index.requests) == ("1.0", [])


def test_changed_data_can_be_applied_without_a_new_release(world):
    stacks = refresh(world)["stacks"]
    world.engine("3.0", cuda="13.0", requires=["torch==2.1"], day=3)
    world.write("grid.toml", GRID.replace('"sm_70"', '"sm_86"'))
    assert refresh(world, "--keep-releases")["stacks"] == stacks
    assert ladders(world)["sm_86"] == [("2.0", 580), ("1.0", 525)]


def test_it_resumes_after_a_kill(world):
    where = ["--matrices", world.overlay, "--out", world.out]
    env = {**os.environ, **world.index.env(world.folder)}
    with subprocess.Popen(
        [*COMMAND, "refresh", "--engine", "toy", *where], env=env, stderr=subprocess.PIPE
    ) as run:
        next(line for line in run.stderr if b"sm_120" in line)
        run.send_signal(signal.SIGKILL)
    world.index.requests.clear()
    assert len(refresh(world)["stacks"]) == 2
    assert not [r for r in world.index.asked("file") if "uv/" not in r.headers.get("User-Agent", "")]


def test_check_sees_edits_and_changed_data_offline(world):
    refresh(world)
    world.index.requests.clear()
    dockerfile = next(world.out.glob("dockerfiles/*/Dockerfile"))
    dockerfile.write_text(dockerfile.read_text() + "RUN true\n")
    assert refresh(world, "--check", code=1)["problems"] == [f"{dockerfile} differs"]
    refresh(world, "--render", "--force")

    world.write("engines/toy.toml", ENGINE.replace('"serve"]', '"listen"]'))
    assert refresh(world, "--check", code=1)["problems"]
    refresh(world, "--render")
    assert "listen" in dockerfile.read_text()

    world.write("engines/toy.toml", ENGINE.replace('oldest = "1.0"', 'oldest = "2.0"'))
    assert "derived from other data" in refresh(world, "--render", code=1)["problems"][0]
    assert not world.index.requests


@pytest.mark.parametrize("flags", [(), ("--render",), ("--upgrade",)], ids=str)
def test_an_edit_stops_it_until_forced(world, flags):
    refresh(world)
    dockerfile = next(world.out.glob("dockerfiles/toy-2.0*/Dockerfile"))
    dockerfile.write_text(dockerfile.read_text() + "RUN true\n")
    world.engine("3.0", cuda="13.0", requires=["torch==2.1"], day=3)
    before = snapshot(world.out)
    assert refresh(world, *flags, code=2)["error"]["code"] == "edited-file"
    assert snapshot(world.out) == before
    refresh(world, *flags, "--force")
    assert not [path for path, content in snapshot(world.out).items() if b"RUN true" in content]


def test_a_gap_in_the_index_exits_3_and_changes_nothing(world):
    world.add("helper", "1.0")
    world.engine("2.0", cuda="13.0", requires=["torch==2.1", "helper"], day=2)
    refresh(world)
    before, whole = snapshot(world.out), world.index.wheels
    for gone, flags in [
        ("helper-", ()),
        ("helper-", ("--upgrade",)),
        ("torch-", ()),
        ("toy-", ()),
        ("toy-2.0", ()),
    ]:
        world.index.wheels = {name: wheel for name, wheel in whole.items() if not name.startswith(gone)}
        error = refresh(world, *flags, code=3)["error"]
        assert error["code"] == "wheel-missing" and gone in error["message"]
        assert snapshot(world.out) == before


def test_the_shipped_files_agree_with_the_data_and_stay_small():
    run = envbuild("refresh", "--check", "--json", "--out", shipped_root())
    assert run.code == 0, run.stderr
    assert sorted(path.name for path in (shipped_root() / "dockerfiles").iterdir()) == run.json["stacks"]
    files = [
        path
        for name in ("matrices", "lockfiles", "dockerfiles")
        for path in (shipped_root() / name).rglob("*")
    ]
    assert sum(path.stat().st_size for path in files if path.is_file()) < 10_000_000
