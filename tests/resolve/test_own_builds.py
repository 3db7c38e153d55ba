"""A team's own build of the engine or of a dependency is what gets locked, under a name of its own."""

import hashlib
from pathlib import Path

import pytest

from envbuild.stack.store import read_stack
from tests.support.toy import EVERY_GPU, TAG, pins, snapshot
from tests.support.wheel import build_wheel, container, shared_library


@pytest.fixture
def world(toy):
    toy.torch()
    toy.add("helper", "1.0")
    toy.add("needed", "1.0")
    toy.engine("1.0", requires=["torch", "helper"])
    toy.engine("2.0", day=2, requires=["torch", "helper"])
    return toy


def own(world, name, version, requires=("torch", "helper", "needed"), patch="one", tag=TAG):
    path = {"toy": "toy/_C.so", "torch": "torch/lib/libtorch_cuda.so"}.get(name)
    files = {f"{name}/patch.txt": patch}
    if path:
        files[path] = shared_library(container(EVERY_GPU), needs=["libcudart.so.12"])
    tag = tag if path else "py3-none-any"
    return build_wheel(world.folder / "own", name, version, files=files, tag=tag, requires=requires)


def locks(result, wheel):
    return hashlib.sha256(wheel.read_bytes()).hexdigest() in Path(result["lockfile"]).read_text()


def make(world, how, wheel):
    name, version = wheel.name.split("-")[:2]
    if how == "engine":
        return world.make(engine=str(wheel))
    if how == "with":
        return world.make("--with", wheel)
    pinned = f"{name}=={version}" if how == "pin" else "toy"
    return world.make("--find-links", wheel.parent, engine=pinned)


@pytest.mark.parametrize(
    ("how", "version"),
    [
        *((how, "2.0+acme1") for how in ("with", "engine", "pin", "folder")),
        ("with", "2.0"),
        ("engine", "2.0"),
        ("folder", "1.0+acme1"),
        ("folder", "2.1.dev7"),
        ("folder", "2.1.dev7+g12ab"),
    ],
)
def test_an_own_engine_is_locked_beside_the_indexs(world, how, version):
    plain = world.make()
    before = snapshot(world.out)
    wheel = own(world, "toy", version)
    result = make(world, how, wheel)
    assert locks(result, wheel) and "needed" in pins(result)
    assert result["stack"] != plain["stack"] and before.items() < snapshot(world.out).items()
    assert make(world, how, wheel)["stack_id"] == result["stack_id"]
    assert world.make()["stack_id"] == plain["stack_id"]


@pytest.mark.parametrize("tag", [TAG, "py3-none-linux_x86_64"])
def test_an_own_engine_may_drop_a_requirement_that_cannot_be_met(world, tag):
    world.engine("2.0", day=2, requires=["torch", "absent"])
    wheel = own(world, "toy", "2.0", tag=tag)
    assert locks(make(world, "engine", wheel), wheel)


@pytest.mark.parametrize("name", ["torch", "helper"])
@pytest.mark.parametrize(("how", "local"), [("with", ""), ("with", "+acme1"), ("folder", "+acme1")])
def test_an_own_dependency_is_locked_beside_the_indexs(world, name, how, local):
    plain = world.make()
    requires = ["nvidia-cuda-runtime-cu12==12.8.1", "needed"]
    wheel = own(world, name, pins(plain)[name] + local, requires)
    result = make(world, how, wheel)
    assert locks(result, wheel) and "needed" in pins(result) and result["stack"] != plain["stack"]
    assert make(world, how, wheel)["stack_id"] == result["stack_id"]
    assert world.make()["stack_id"] == plain["stack_id"]


def test_each_patch_has_a_name_and_the_dependencies_of_its_releases_time(world):
    world.add("helper", "2.0", day=3)
    first, second = (make(world, "engine", own(world, "toy", f"1.0+acme{n}")) for n in (1, 2))
    assert first["stack"] != second["stack"]
    assert [(pins(r)["toy"], pins(r)["helper"]) for r in (first, second)] == [
        ("1.0+acme1", "1.0"),
        ("1.0+acme2", "1.0"),
    ]


def test_a_rebuilt_wheel_under_its_old_name_takes_an_upgrade(world):
    first = make(world, "engine", own(world, "toy", "2.0"))
    wheel = own(world, "toy", "2.0", patch="two")
    assert world.make(engine=str(wheel), code=1)["error"]["code"] == "hash-mismatch"
    upgraded = world.make("--upgrade", engine=str(wheel))
    assert locks(upgraded, wheel) and upgraded["stack"] == first["stack"]


def test_a_nightly_stays_while_its_folder_has_it(world):
    first = own(world, "toy", "2.1.dev1")
    make(world, "folder", first)
    second = own(world, "toy", "2.1.dev2")
    assert locks(make(world, "folder", second), first)
    first.unlink()
    assert locks(make(world, "folder", second), second)


def test_a_fleet_takes_a_wheel_as_its_engine_and_finds_it_again(world):
    wheel = own(world, "toy", "2.0")
    world.out.mkdir()
    (world.out / "envbuild.toml").write_text(f'gpus = ["A100", "H100"]\nengines = ["../own/{wheel.name}"]')
    (result,) = world.run("make", "--json").json["results"]
    assert read_stack(Path(result["record"])).record.inputs.own_builds == (wheel.name,)
    assert world.run("export", "--format", "pylock").code == 0
    assert wheel.resolve().as_uri() in next(world.out.rglob("pylock*.toml")).read_text().replace(
        "out/../", ""
    )


def test_a_wheel_of_another_package_is_no_engine(world):
    error = world.make(engine=str(own(world, "helper", "1.0")), code=2)["error"]
    assert error["code"] == "bad-engine" and "helper" in error["message"]
