"""The two promises: every earlier release's files still work, and its interface is still there.

`tools/snapshot_release.py` wrote each folder here. Never edit one to make a test pass.
"""

import json
import shutil
from pathlib import Path

import pytest
import tomli

from envbuild.image import daemon
from envbuild.stack.recipe import image_spec
from envbuild.stack.record import FORMAT_WITHOUT_COPIES
from envbuild.stack.store import find_stack, load_sealed
from tests.support.cli import envbuild
from tools.snapshot_release import api_promises, command_promises, local_registry, push_candidate, snapshot

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))

GIVEN_UP = {
    "export --gpu-count defaults to 1": "`export` and `job` count cards as `make` does",
    "export defaults gpu_count to 1": "`export` and `job` count cards as `make` does",
    "job --gpu-count defaults to 1": "`export` and `job` count cards as `make` does",
    "job defaults gpu_count to 1": "`export` and `job` count cards as `make` does",
}
"""Promises that were broken for users' gain, each with the words of its upgrade step in the changelog."""

needs_registry = pytest.mark.skipif(not shutil.which("docker-registry"), reason="needs docker-registry")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def files(release, tmp_path):
    return Path(shutil.copytree(release / "files", tmp_path / "files"))


@pytest.fixture
def record(files):
    """The stack's record as plain data, read without the code under test."""
    (path,) = files.glob("lockfiles/mlx-*.toml")
    return tomli.loads(path.read_text())


def run(files, *arguments, code=0, **options):
    done = envbuild(*arguments, "--json", cwd=files, **options)
    assert done.code == code, done.stderr
    return done.json


def broken(release, part, kept):
    promised = json.loads((release / "interface.json").read_text())[part]
    assert promised
    return sorted(set(promised) - set(kept) - set(GIVEN_UP))


def test_a_promise_that_was_given_up_has_its_upgrade_step():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert [words for words in GIVEN_UP.values() if words not in changelog] == []
    assert GIVEN_UP.keys().isdisjoint([*command_promises(), *api_promises()])


@pytest.fixture(scope="module")
def json_keys(tmp_path_factory):
    return snapshot(tmp_path_factory.mktemp("today") / "files")["json"]


def test_commands_and_flags_are_kept(release):
    assert broken(release, "commands", command_promises()) == []


def test_the_api_is_kept(release):
    """`serve` once took `**for_make`. That is kept if it takes the keywords of that release's `make`."""
    promised, kept = json.loads((release / "interface.json").read_text())["api"], set(api_promises())
    catch_all = [promise for promise in promised if "for_make" in promise]
    assert broken(release, "api", [*kept, *catch_all]) == []
    passed_on = {promise.split()[2] for promise in promised if promise.startswith("make takes ")} - {"write"}
    assert {"serve requires ['model']", *(f"serve takes {name}" for name in passed_on)} <= kept


@needs_registry
def test_json_keys_are_kept(release, json_keys):
    assert broken(release, "json", json_keys) == []


def test_a_stack_keeps_its_id_and_its_stored_context(files, record):
    sealed = load_sealed(find_stack(record["name"], files))
    assert sealed.record.stack_id == record["stack_id"]
    assert sealed.files == {path: (files / path).read_text() for path in record["files"]}


def test_a_stack_is_exported_from_its_own_lock(files, record):
    commands = run(files, "export", record["name"], "--format", "venv")["commands"]
    assert f" lockfiles/{record['name']}.txt" in "\n".join(commands)


@pytest.mark.index
def test_make_keeps_a_stacks_pins(files, record):
    engine = f"{record['engine']}=={record['version']}"
    made = run(files, "make", "--gpu", "cpu", "--platform", record["platform"], "--engine", engine)
    rewritten = tomli.loads((files / made["record"]).read_text())
    assert made["stack"] == record["name"]
    assert {pin["sha256"] for pin in rewritten["wheels"]} == {pin["sha256"] for pin in record["wheels"]}
    assert rewritten["format"] == FORMAT_WITHOUT_COPIES
    assert rewritten["stack_id"] == image_spec(find_stack(record["name"], files).record).stack_id


@pytest.mark.container
def test_a_stack_builds_from_its_stored_context(files, record, build_args, mlx_image):
    built = run(files, "build", record["name"], *build_args)
    assert built["stack_id"] == record["stack_id"]
    assert daemon.local_image(built["image"]).labels["io.envbuild.stack-id"] == record["stack_id"]
    stored = files / "dockerfiles" / record["name"] / "layers/engine/requirements.txt"
    assert daemon.read_file(built["image"], "/opt/envbuild/engine.txt") == stored.read_bytes()


def test_a_fleet_follows_its_saved_plan(files, record):
    # A fresh plan could name the same stack, so the saved one gets a mark.
    path = files / "lockfiles/fleet.json"
    plan = json.loads(path.read_text())
    plan["stacks"][0]["machines"] = "the saved machines"
    path.write_text(json.dumps(plan))
    done = envbuild("export", "--format", "venv", cwd=files)
    assert done.code == 0, done.stderr
    assert f"{record['name']} for the saved machines" in done.stdout


def test_a_fleet_keeps_its_registry_and_runners(files, record):
    fleet = tomli.loads((files / "envbuild.toml").read_text())
    work = run(files, "matrix", "--format", "github")
    assert work["repository"] == fleet["registry"]
    jobs = [(job["stack"], job["runner"]) for job in work["verify"]["include"]]
    assert jobs == [(record["name"], fleet["runners"]["cpu"])]


def test_a_build_gets_the_stored_context_and_the_pinned_base(files, record):
    digests = tomli.loads((files / "lockfiles/bases.toml").read_text())["digests"]
    (target,) = run(files, "matrix", "--format", "bake")["target"].values()
    assert target["context"] == f"dockerfiles/{record['name']}"
    assert target["args"]["BASE"] == f"{record['base_image']}@{digests[record['base_image']]}"


def test_an_overlay_adds_its_gpu_and_its_advisory(files):
    arguments = ("doctor", "-", "--gpu", "Z9000", "--driver", "580", "--offline", "--matrices", "matrices")
    diagnosis = run(files, *arguments, stdin="vllm==0.9.2\n", code=1)
    assert "z9000-graphs" in [finding.get("advisory") for finding in diagnosis["findings"]]


def test_a_report_raises_the_cell_of_an_overlays_ladder(files, record):
    cells = run(files, "matrix", "--engine", "mlx", "--platform", "x86_64", "--matrices", "matrices")["cells"]
    assert [(cell["stack"], cell["level"]) for cell in cells] == [(record["name"], "served")]


@needs_registry
def test_a_report_lets_its_image_be_published_and_a_catalogue_grows(files, record, tmp_path):
    path = files / "catalogue.json"
    stored = json.loads(path.read_text())
    # The catalogue has one image for each stack, so the stored one stays only under another name.
    (earlier,) = stored["images"]
    earlier["stack"] = "earlier"
    path.write_text(json.dumps(stored))
    with local_registry(tmp_path) as host:
        image = push_candidate(host, record["stack_id"], record["base_image"])
        arguments = (record["name"], "--gpu", "cpu", "--image", image, "--to", f"{host}/serving")
        published = run(files, "publish", *arguments, env={"DOCKER_CONFIG": tmp_path})
    assert (published["level"], published["image_id"]) == ("served", earlier["image_id"])
    kept, added = json.loads(path.read_text())["images"]
    assert earlier.items() <= kept.items()
    assert added["reference"] == published["reference"]
