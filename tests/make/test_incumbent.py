"""Only --upgrade moves a pin that can stay, and nothing moves one back."""

import pytest

from envbuild import api
from tests.support.models import model_folder
from tests.support.toy import EVERY_GPU, TAG, pins, snapshot
from tests.support.wheel import container, shared_library

MODEL_DATA = """
format = 1
serving = { split = "heads", split_flag = "--tp" }
read = [{ fact = "architectures", files = 'toy/models\\.py', take = "keys", name = "MODELS" }]
"""


@pytest.fixture(params=["from the index", "from a matrix"])
def world(toy, request):
    """toy 1.0 runs on the V100 too. Whatever `release` adds comes after the matrix."""
    toy.in_process = True
    toy.torch(cubins=("70", "80", "90", "120"))
    toy.add("helper", "1.0")
    toy.add("tenacity", "1.0")
    toy.engine("1.0", cubins=("70", "80", "90", "120"), requires=["torch", "helper"])
    toy.engine("2.0", day=2, requires=["torch", "helper"])
    if request.param == "from a matrix":
        toy.out, toy.overlay = toy.folder, toy.overlay.rename(toy.folder / "matrices")
        assert toy.run("refresh", "--engine", "toy").code == 0
        toy.out = toy.folder / "out"
    toy.out.mkdir()
    return toy


def release(world, engine=True):
    world.add("helper", "2.0", day=3)
    world.torch("2.1", day=3)
    if engine:
        world.engine("3.0", day=3, requires=["torch", "helper"])


def core(result):
    return tuple(pins(result)[name] for name in ("toy", "torch", "helper"))


def fleet(world, text, *flags):
    (world.out / "envbuild.toml").write_text(f'engines = ["toy"]\n{text}')
    run = world.run("make", "--json", *flags)
    assert run.code == 0, run.stderr
    return {gpu: core(result) for result in run.json["results"] for gpu in result["gpus"]}


OLD, NEW = ("2.0", "2.0", "1.0"), ("3.0", "2.1", "2.0")
H100 = 'gpus = ["H100"]\n'


@pytest.mark.parametrize("engine", [True, False])
def test_a_fleet_moves_with_an_upgrade_alone_and_never_back(world, engine):
    edits = ("", 'extras = ["tenacity"]', 'apt = ["curl"]', "drivers = [580]", "")
    assert fleet(world, H100) == {"sm_90": OLD}
    release(world, engine)
    for edit in edits:
        assert fleet(world, H100 + edit) == {"sm_90": OLD}, edit
    new = NEW if engine else (OLD[0], *NEW[1:])
    assert fleet(world, H100, "--upgrade") == {"sm_90": new}
    for edit in edits:
        assert fleet(world, H100 + edit) == {"sm_90": new}, edit


def test_a_new_pool_shares_the_fleets_stack_or_gets_its_own_and_moves_nobody(world):
    fleet(world, H100)
    release(world)
    assert fleet(world, H100 + '[[pool]]\ngpus = ["A100"]') == {"sm_80": OLD, "sm_90": OLD}
    for flags, expected in (((), OLD), (("--upgrade",), NEW), ((), NEW)):
        found = fleet(world, H100 + '[[pool]]\ngpus = ["V100"]', *flags)
        assert (found["sm_90"], found["sm_70"][0]) == (expected, "1.0")


@pytest.mark.parametrize("first", ['["V100"]', '["V100", "H100"]'])
def test_an_old_card_holds_nobody_back_in_a_fleet_that_prefers_the_newest(world, first):
    fleet(world, f'prefer = "newest"\ngpus = {first}')
    found = fleet(world, 'prefer = "newest"\ngpus = ["V100", "H100"]')
    assert (found["sm_70"][0], found["sm_90"]) == ("1.0", OLD)


def test_a_shared_stack_stays_when_the_old_card_leaves(world):
    shared = fleet(world, 'gpus = ["H100", "V100"]')["sm_90"]
    assert shared[0] == "1.0" and fleet(world, H100) == {"sm_90": shared}


def test_a_slip_in_the_fleet_file_costs_no_pin(world):
    fleet(world, H100)
    release(world)
    (world.out / "envbuild.toml").write_text(f'engines = ["toy"]\n{H100}extras = ["tenacty"]')
    assert world.run("make").code == 1
    assert fleet(world, H100 + 'extras = ["tenacity"]') == {"sm_90": OLD}


@pytest.mark.parametrize("engine", [True, False])
def test_one_machine_moves_with_an_upgrade_alone_and_never_back(world, engine):
    world.make()
    release(world, engine)
    for flags in ((), ("--with", "tenacity"), ("--driver", "580")):
        assert core(world.make(*flags)) == OLD
    new = core(world.make("--upgrade"))
    assert new == (NEW if engine else (OLD[0], *NEW[1:]))
    files = snapshot(world.out)
    assert core(world.make()) == new and snapshot(world.out) == files
    assert core(world.make("--apt", "curl")) == new
    assert core(world.make("--with", "tenacity")) == OLD


def test_a_pin_that_stays_or_has_to_move_is_said(world):
    world.make()
    release(world)
    world.add("late", "1.0", requires=["toy>=3"])
    for extra, version, words in (("tenacity", "2.0", "stays at 2.0"), ("late", "3.0", "had to move")):
        result = world.make("--with", extra)
        assert result["version"] == version and any(words in f["message"] for f in result["findings"])


def test_a_yanked_release_stays_and_one_that_the_index_lost_is_an_error(world):
    first = world.make("--with", "tenacity")
    wheel = world.engine("2.0", day=2, requires=["torch", "helper"], yanked=True)
    assert world.make("--with", "tenacity")["stack_id"] == first["stack_id"]
    del world.index.wheels[wheel.name]
    assert world.make("--with", "tenacity", code=3)["error"]["code"] == "wheel-missing"


def test_the_shipped_stack_for_an_old_driver_holds_no_other_machine_back(tmp_path):
    old, new = (api.make(gpus=["H100"], driver=d, out=tmp_path).stack.record for d in ("535", None))
    assert old.version != new.version == api.make(gpus=["H100"], out=tmp_path / "new").stack.record.version


def test_a_model_moves_the_engine_only_if_it_must(world):
    def engine(version, day, names):
        library = shared_library(container(EVERY_GPU), needs=["libcudart.so.12"])
        files = {"toy/_C.so": library, "toy/models.py": f"MODELS = {names}"}
        world.add("toy", version, day, files=files, tag=TAG, requires=["torch", "helper"])

    def version_for(name, *flags):
        folder = model_folder(
            world.folder / name,
            "Qwen3-8B-AWQ",
            quantization_config=None,
            architectures=[name],
        )
        return world.make("--model", folder, *flags)["version"]

    world.write("models/toy.toml", MODEL_DATA)
    engine("3.0", 3, ["Old"])
    assert version_for("Old", "--upgrade") == "3.0"
    engine("4.0", 4, ["Old", "New"])
    assert version_for("Old") == version_for("Old", "--with", "tenacity") == "3.0"
    assert version_for("New") == world.make()["version"] == "4.0"


def test_a_later_warning_with_a_pin_moves_an_existing_lock(world):
    assert pins(world.make())["helper"] == "1.0"
    world.add("helper", "2.0", day=2)
    world.write(
        "advisories.toml",
        'format = 1\n[[advisory]]\nid = "x"\nreason = "It garbles."\nremedy = "r"\nsource = "s"\n'
        'confidence = "likely"\nseverity = "warning"\nwhen.packages = { toy = "", helper = "<2" }\n'
        'fix.constraints = ["helper>=2"]\n',
    )
    if (world.overlay / "stacks").is_dir():
        out, world.out = world.out, world.folder
        assert world.run("refresh", "--engine", "toy").code == 0
        world.out = out
    assert pins(world.make())["helper"] == "2.0"
