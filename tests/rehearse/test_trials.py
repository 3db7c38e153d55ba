"""`rehearse --trials`. The engine's answers are scripted, since no real one stops on demand."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import yaml
from msgspec.structs import replace

from envbuild import api
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.matrix import evidence
from envbuild.matrix.model_list import load_model_list
from envbuild.matrix.tried import change_tried, read_tried, tried_files, tried_path
from envbuild.paths import shipped_root
from tests.support.toy import in_process
from tests.support.tried import Listing, script_engine

BACKEND = "ValueError: Selected backend X is not valid for this configuration."
FORKING = """
[[engines.vllm.switch]]
when = "cut-model"
imports = ["vllm"]
env.HOW = "fork"
reason = "it forked"
"""
ONE = {"gpus": ["H100"], "models": ["acme/dense"]}


@pytest.fixture
def engine(monkeypatch, tmp_path):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return script_engine(monkeypatch)


@pytest.fixture
def listing(tmp_path):
    return Listing(tmp_path)


def stored(listing):
    return read_tried(tried_path(listing.overlay, listing.record.name))


def layers(launch):
    return len(launch.service.described.shape.layers)


def test_each_kind_is_tried_once_in_the_lists_order_and_a_run_resumes(listing, engine):
    order = [
        (model, gpu) for gpu in ("sm_90", "sm_80") for model in ("acme/dense", "acme/experts", "acme/half")
    ]
    assert [(each.model, each.gpu) for each in listing.rehearse(only_list=True).pending] == order
    assert not engine.asked
    assert [(each.model, each.gpu) for each in listing.rehearse(limit=3).pending] == order[3:]
    assert not listing.rehearse().pending and not listing.rehearse().pending
    assert len(engine.asked) == len(stored(listing)) == 6


def test_the_start_is_small_and_says_so(listing, engine):
    listing.rehearse(gpus=["H100"], models=["acme/dense-twin"])
    (launch,), (tried,) = engine.asked, stored(listing)
    assert (layers(launch), launch.gpus, launch.options.value_in("context", launch.flags)) == (1, 1, "4096")
    assert all(words in " ".join(tried.limits) for words in ("1 of its 200 layers", "one card", "4096"))


def test_a_stop_counts_only_if_the_whole_model_meets_it(listing, engine):
    engine.stops = lambda launch, driver: "KeyError: 7" if layers(launch) == 1 else None
    listing.rehearse(**ONE)
    assert [layers(launch) > 1 for launch in engine.asked] == [False, True]
    assert [each.result for each in stored(listing)] == ["started"]


def test_a_forks_stop_counts_only_if_a_new_process_meets_it(listing, engine):
    with (listing.overlay / "kinds.toml").open("a") as file:
        file.write(FORKING)
    engine.stops = lambda launch, driver: (
        "KeyError: 7" if launch.env.get("HOW") and launch.arch.major == 8 else None
    )
    listing.rehearse(models=["acme/dense"])
    assert engine.imports == [("vllm",), ("vllm",), ()]
    said = {each.gpu: (each.result, "it forked" in " ".join(each.limits)) for each in stored(listing)}
    assert said == {"sm_90": ("started", True), "sm_80": ("started", False)}


def test_a_stop_is_confirmed_once_and_has_no_path_of_this_machine(listing, engine):
    engine.stops = lambda launch, driver: "ImportError: /home/me/venv/lib/site-packages/vllm/_C.so"
    listing.rehearse(models=["acme/dense"])
    assert [layers(launch) > 1 for launch in engine.asked] == [False, True, False]
    assert {(each.result, each.detail) for each in stored(listing)} == {("failed", "ImportError: vllm/_C.so")}


@pytest.mark.parametrize(
    "sentence",
    [
        "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (635).",
        "ValueError: No available memory for the cache blocks.",
        "ValueError: the estimated maximum model length is 3000.",
    ],
)
def test_a_stop_for_size_is_held_against_no_model(listing, engine, sentence):
    engine.stops = lambda launch, driver: sentence
    listing.rehearse(**ONE)
    assert [each.result for each in stored(listing)] == ["inconclusive"]
    engine.stops = lambda launch, driver: None
    assert not listing.rehearse(**ONE, only_list=True).pending
    listing.rehearse(**ONE, again=["inconclusive"])
    assert [each.result for each in stored(listing)] == ["started"]


def test_a_newer_driver_is_tried_where_the_driver_may_be_the_cause(listing, engine):
    oldest = listing.record.archs["sm_90"].min_driver
    engine.stops = lambda launch, driver: "RuntimeError: unsupported PTX" if driver == oldest else None
    listing.rehearse(**ONE)
    first, second = stored(listing)
    assert (first.result, second.result) == ("failed", "started") and second.driver > oldest
    assert listing.make(driver=str(second.driver)).model.trial.result == "started"


def test_two_runs_share_the_work(listing, engine):
    both = Barrier(2, timeout=60)

    def stops(launch, driver):
        if len(engine.asked) <= 2:
            both.wait()

    engine.stops = stops
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: listing.rehearse(), range(2)))
    assert len(engine.asked) == len(stored(listing)) == 6


def test_a_fault_of_the_machine_leaves_the_stack_pending(listing, engine):
    def stops(launch, driver):
        raise SurroundingsError("disk-full", "The disk is full.")

    engine.stops = stops
    with pytest.raises(SurroundingsError) as fault:
        listing.rehearse()
    assert (len(engine.asked), len(fault.value.partial["pending"]), stored(listing)) == (1, 6, [])


def test_a_config_that_cannot_be_read_is_named_and_stops_no_other(listing, engine):
    (listing.experts / "config.json").write_text("{")
    done = listing.rehearse(gpus=["H100"])
    assert [each.model for each in done.unread] == ["acme/experts"] and len(stored(listing)) == 2


def test_the_summary_names_what_was_refuted(listing, engine):
    engine.stops = lambda launch, driver: BACKEND if launch.service.described.shape.experts else None
    where = ("--configs", listing.configs, "--matrices", listing.overlay, "--out", listing.root)
    done = in_process("rehearse", listing.record.name, "--gpu", "A100", *where, env={})
    assert "Refuted: acme/experts on sm_80" in done.stdout and BACKEND in done.stdout
    assert "conclusive" in done.stdout


@pytest.mark.parametrize(
    "options", [{"models": ["acme/other"]}, {"again": ["built"]}, {"limit": 0}, {"engine": "mlx"}]
)
def test_bad_options_are_refused(listing, options):
    with pytest.raises(InputError):
        listing.rehearse(only_list=True, **options)


def test_a_new_simulator_makes_trials_stale(listing, engine, monkeypatch):
    listing.rehearse(**ONE)
    monkeypatch.setattr(evidence, "SIMULATOR", evidence.SIMULATOR + 1)
    assert listing.make().model.trial is None and listing.rehearse(**ONE, only_list=True).pending


def test_a_model_that_has_changed_its_kind_keeps_only_its_new_trial(listing, engine):
    listing.rehearse(**ONE)
    (old,) = stored(listing)
    config = json.loads((listing.dense / "config.json").read_text())
    (listing.dense / "config.json").write_text(json.dumps(config | {"head_dim": 80}))
    listing.rehearse(**ONE)
    (new,) = stored(listing)
    assert new.kind != old.kind


def test_a_run_drops_the_trial_of_what_make_has_come_to_refuse_and_no_other(listing, engine):
    listing.rehearse(models=["acme/dense", "acme/experts"])
    config = json.loads((listing.dense / "config.json").read_text())
    (listing.dense / "config.json").write_text(json.dumps(config | {"architectures": ["UnheardForCausalLM"]}))
    listing.rehearse(**ONE, only_list=True)
    before = {(each.model, each.gpu) for each in stored(listing)}
    listing.rehearse(**ONE)
    assert before - {(each.model, each.gpu) for each in stored(listing)} == {("acme/dense", "sm_90")}


def test_refresh_notices_and_drops_stale_trials(listing, engine, tmp_path):
    listing.rehearse(**ONE)
    (good,), out = stored(listing), tmp_path / "checkout"
    for name in ("matrices", "lockfiles", "dockerfiles"):
        shutil.copytree(shipped_root() / name, out / name, ignore=shutil.ignore_patterns("tried", "evidence"))
    path = tried_path(out / "matrices", listing.record.name)
    change_tried(path, [good, replace(good, kind="other", setup="0")])
    change_tried(tried_path(out / "matrices", "vllm-0.1"), [replace(good, setup="0")])
    with pytest.raises(Refusal, match="has 1 trials of wheels"):
        api.refresh(engines=["vllm"], check=True, out=out)
    api.refresh(engines=["vllm"], render=True, out=out)
    assert (tried_files(out / "matrices"), read_tried(path)) == ([path], [good])


def test_the_shipped_list_names_known_cards_and_each_model_once(catalog):
    listed = load_model_list(catalog)
    assert len({each.id for each in listed.models}) == len(listed.models)
    for coverage in listed.engines.values():
        assert len({catalog.gpus.parse(card).arch for card in coverage.cards}) == len(coverage.cards)


def test_the_workflow_plans_one_job_for_each_stack_with_pending_trials(listing):
    if not shutil.which("jq"):
        pytest.skip("needs jq")
    workflow = yaml.safe_load((shipped_root() / ".github/workflows/rehearse.yml").read_text())
    command = f'"{sys.executable}" -m envbuild "$@" --configs configs --matrices matrices'
    script = f"envbuild() {{ {command}; }}\n{workflow['jobs']['plan-trials']['steps'][-1]['run']}"
    env = {"GITHUB_OUTPUT": "outputs", "ENGINE": "vllm", "AGAIN": "built failed"}
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=listing.root, env=os.environ | env, check=True
    )
    outputs = dict(line.split("=", 1) for line in (listing.root / "outputs").read_text().splitlines())
    assert outputs["again"] == "--again=failed" and listing.record.name in json.loads(outputs["stacks"])
