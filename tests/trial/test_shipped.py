"""What `make`, `export` and `matrix --model` do with shipped trials."""

import pytest
import yaml

from envbuild import api
from tests.support.adapters import adapter_folder
from tests.support.deploy import REFERENCE
from tests.support.models import model_folder
from tests.support.toy import in_process
from tests.support.tried import UNSHIPPED, Listing, script_engine

STOP = "RuntimeError: no kernel for this head size"
OFFER = """
format = 1
[[engines.vllm.offer]]
error = "head size"
serve_args = ["--attention-backend", "OTHER"]
"""
ONE = {"gpus": ["H100"], "models": ["acme/dense"]}


@pytest.fixture
def engine(monkeypatch, tmp_path):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return script_engine(monkeypatch)


@pytest.fixture
def listing(tmp_path, engine):
    return Listing(tmp_path)


def command(listing, *words):
    return in_process(*words, "--matrices", listing.overlay, "--out", listing.root, env={})


def test_a_trial_stands_for_its_kind_on_any_card_and_count_but_not_for_memory(listing, engine):
    before = listing.make(listing.twin, "4x H200").model
    listing.rehearse(**ONE)
    outcome = listing.make(listing.twin, "4x H200")
    plan, trial = outcome.model, outcome.model.trial
    assert (trial.source, trial.result, trial.model) == ("shipped", "started", "acme/dense")
    assert (trial.weight_bytes, trial.kv_cache_bytes, trial.kv_tokens, trial.max_context) == (None,) * 4
    assert (plan.max_context, plan.serve_args, len(engine.asked)) == (
        before.max_context,
        before.serve_args,
        1,
    )
    assert any("over 4 cards" in sentence for sentence in outcome.not_judged)


def test_it_stands_for_no_other_kind_architecture_or_line(listing, tmp_path):
    listing.rehearse(**ONE)
    adapter = adapter_folder(tmp_path / "sql", str(listing.dense), 4096, 36)
    for options in (
        {"model": listing.experts},
        {"gpu": "A100"},
        {"task": "embed"},
        {"serve_args": ["--max-model-len 4096"]},
        {"env": ["A=1"]},
        {"adapters": [str(adapter)]},
    ):
        outcome = listing.make(**options)
        assert outcome.model.trial is None, options
        assert any("not tried" in each and "--try" in each for each in outcome.not_judged)


def test_the_output_names_what_was_started(listing, tmp_path):
    listing.rehearse(gpus=["H100"], models=["acme/half"])
    model = model_folder(tmp_path / "mine", "Qwen3-8B-FP8", torch_dtype="float16", **UNSHIPPED)
    said = command(listing, "make", "--gpu", "H100", "--model", model, "--offline").stdout
    assert "started with a likeness of acme/half, made from acme/dense" in said


def test_the_offer_that_started_reaches_make_and_export(listing, engine):
    (listing.overlay / "trials.toml").write_text(
        OFFER + '[[engines.vllm.switch]]\nmakes_weights = true\nreason = ""'
    )
    engine.stops = lambda launch, driver: None if "OTHER" in launch.flags else STOP
    listing.rehearse(**ONE)
    outcome = listing.make(listing.twin)
    assert "OTHER" in outcome.model.serve_args and outcome.model.trial.result == "started"
    assert [(f.severity, STOP in f.message) for f in outcome.findings if f.code == "model-fails"] == [
        ("note", True)
    ]
    options = {"format": "compose", "image": REFERENCE, "gpus": ["H100"], **listing.where}
    (path,) = api.export(outcome.stack, model=listing.twin, **options).files
    assert "OTHER" in yaml.safe_load(path.read_text())["services"]["server"]["command"]


def test_a_stop_makes_make_step_back_and_then_refuse(listing, engine):
    engine.stops = lambda launch, driver: STOP
    listing.rehearse(**ONE)
    outcome = listing.make(write=False)
    assert outcome.stack.record.version != listing.record.version
    assert any(
        step.finding.code == "model-fails" and STOP in step.finding.message for step in outcome.passed_over
    )
    # The release that it stepped back to is now to be tried, even off this card's ladder.
    assert listing.rehearse([outcome.stack.record.name], **ONE, only_list=True).pending
    with pytest.raises(api.NoSoundStack, match=f"acme/dense.*{STOP}") as refusal:
        listing.make(engine=f"vllm=={listing.record.version}")
    assert refusal.value.code == "model-fails"


def test_the_users_own_trial_wins(listing, engine):
    engine.stops = lambda launch, driver: STOP
    listing.rehearse(**ONE)
    engine.stops = lambda launch, driver: None
    for options in ({"try_model": True}, {}):
        outcome = listing.make(**options)
        assert (outcome.model.trial.source, outcome.stack.record.name) == ("run", listing.record.name)


def test_a_stop_that_a_newer_driver_avoids_raises_the_minimum(listing, engine):
    oldest = listing.record.archs["sm_90"].min_driver
    engine.stops = lambda launch, driver: "RuntimeError: unsupported PTX" if driver == oldest else None
    listing.rehearse(**ONE)
    outcome = listing.make()
    assert outcome.min_driver == outcome.model.trial.driver > oldest


def test_an_inconclusive_trial_leaves_the_start_unjudged(listing, engine):
    engine.result, engine.stops = "inconclusive", lambda launch, driver: "a limit."
    listing.rehearse(**ONE)
    assert any("a limit" in each and "--try" in each for each in listing.make().not_judged)


def test_the_matrix_of_a_model_agrees_with_make(listing):
    listing.rehearse(**ONE)
    asked = ("matrix", "--model", listing.twin, "--gpu", "H100", "--gpu", "A100", "--gpu", "P40")
    cells = command(listing, *asked, "--json").json["cells"]
    for cell in (cell for cell in cells if cell["stack"]):
        outcome = listing.make(listing.twin, cell["card"], driver=cell["driver"], write=False)
        made = (outcome.stack.record.name, outcome.model.gpus_used, outcome.model.max_context)
        assert (cell["stack"], cell["gpus_used"], cell["max_context"]) == made
    assert {(cell["card"], cell["stack"]) for cell in cells if cell["trial"]} == {
        ("H100", listing.record.name)
    }
    assert all(cell["code"] and cell["reason"] for cell in cells if cell["card"] == "P40")
    text = command(listing, *asked).stdout
    assert all(words in text for words in ("started", "not tried", "ran acme/dense", "P40"))


def test_a_model_has_no_page_of_its_own(listing):
    assert "--model gives" in command(listing, "matrix", "--model", listing.dense, "--format", "html").stderr
