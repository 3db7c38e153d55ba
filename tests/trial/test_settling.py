"""What `make` and `export` do with trials. The answers are scripted; test_engines.py has real ones."""

import pytest
import yaml
from msgspec.structs import replace

from envbuild import api
from envbuild.image.venv.run import InstallOptions
from envbuild.progress import SILENT
from envbuild.service.cases import ModelCases
from envbuild.trial.data import load_trial_data
from envbuild.trial.result import FOLDER
from envbuild.trial.run import Trials
from envbuild.trial.settle import settle
from tests.support.deploy import REFERENCE
from tests.support.models import model_folder
from tests.support.tried import UNSHIPPED, script_engine

TOO_MANY = "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (635)."
NO_ROOM = "ValueError: No available memory for the cache blocks."


@pytest.fixture
def engine(monkeypatch):
    return script_engine(monkeypatch)


@pytest.fixture
def make(tmp_path):
    folder = model_folder(tmp_path / "m", "Qwen3-8B-FP8", **UNSHIPPED)

    def made(gpu="H100", **options):
        return api.make([gpu], model=folder, out=tmp_path, offline=True, **options)

    made.folder = folder
    return made


def exported(outcome, make, out):
    (path,) = api.export(
        outcome.stack, format="compose", image=REFERENCE, gpus=["H100"], model=make.folder, out=out
    ).files
    return yaml.safe_load(path.read_text())["services"]["server"]["command"]


def test_with_no_trial_the_start_is_not_judged(make, engine):
    outcome = make()
    assert (outcome.model.trial, engine.asked) == (None, [])
    assert any("--try" in sentence for sentence in outcome.not_judged)


def test_the_engines_figures_replace_the_formulas(make, engine):
    engine.stops = lambda launch, driver: None
    outcome = make(try_model=True)
    assert (outcome.model.trial.result, outcome.model.max_context, len(engine.asked)) == (
        "started",
        12_345,
        1,
    )
    assert not any("starts" in sentence for sentence in outcome.not_judged)


def test_a_mended_line_reaches_the_export_and_a_later_make(make, engine, tmp_path):
    engine.stops = lambda launch, driver: None if "635" in launch.flags else TOO_MANY
    outcome = make(try_model=True)
    assert outcome.model.serve_args[-2:] == ("--max-num-seqs", "635")
    assert [f.severity for f in outcome.findings if f.code == "model-fails" and TOO_MANY in f.message] == [
        "note"
    ]
    engine.asked.clear()
    assert exported(outcome, make, tmp_path)[1:] == list(outcome.model.serve_args)
    assert (make().model.serve_args, engine.asked) == (outcome.model.serve_args, [])


def test_a_trial_says_nothing_of_another_card_flag_or_config(make, engine):
    engine.stops = lambda launch, driver: None
    make(try_model=True)
    assert make().model.trial
    assert make("H200").model.trial is make(serve_args=["--seed 1"]).model.trial is None
    model_folder(make.folder, "Qwen3-8B-FP8", num_hidden_layers=3, **UNSHIPPED)
    assert make().model.trial is None


def test_the_users_own_flag_is_not_overruled(make, engine):
    engine.stops = lambda launch, driver: TOO_MANY
    with pytest.raises(api.NoSoundStack) as refusal:
        make(try_model=True, serve_args=["--max-num-seqs 1024"])
    assert refusal.value.code == "model-fails" and TOO_MANY in refusal.value.message
    assert not any("635" in launch.flags for launch in engine.asked)


def test_a_waived_stop_is_still_told(make, engine, catalog):
    engine.stops = lambda launch, driver: "RuntimeError: no."
    with pytest.raises(api.NoSoundStack):
        make(try_model=True)
    launch, cases = engine.asked[0], ModelCases(catalog)
    inputs = replace(launch.record.inputs, allow=("model-fails:vllm",))
    waived = replace(launch, record=replace(launch.record, inputs=inputs))
    trials = Trials(catalog, InstallOptions(), SILENT)
    findings = settle(waived, lambda launch: trials.run(launch, None), cases).verdict(cases).findings
    assert [f.severity for f in findings if "RuntimeError: no." in f.message] == ["warning"]


def test_more_cards_are_taken_unless_the_user_counted_them(make, engine):
    engine.stops = lambda launch, driver: NO_ROOM if launch.gpus < 2 else None
    assert make(try_model=True).model.gpus_used == 2
    with pytest.raises(api.NoSoundStack):
        make("1x H100", try_model=True)


def test_the_first_shipped_release_that_starts_is_the_answer(make, engine, tmp_path):
    newest = make()
    version = newest.stack.record.version
    engine.stops = lambda launch, driver: "RuntimeError: no." if launch.record.version == version else None
    outcome = make(try_model=True)
    assert outcome.stack.record.version != version and outcome.matrix_date
    assert [step.finding.code for step in outcome.passed_over if step.version == version] == ["model-fails"]
    assert make().stack.record == outcome.stack.record
    with pytest.raises(api.Refusal, match="RuntimeError: no"):
        exported(newest, make, tmp_path)


def test_an_inconclusive_trial_is_neither_a_pass_nor_a_failure(make, engine):
    engine.stops, engine.result = lambda launch, driver: "the simulator does not imitate it.", "inconclusive"
    outcome = make(try_model=True)
    assert (outcome.model.trial.result, len(engine.asked)) == ("inconclusive", 1)
    assert any("does not imitate" in sentence for sentence in outcome.not_judged)
    assert outcome.model.max_context == make(write=False, serve_args=["--seed 1"]).model.max_context


def test_no_secret_and_no_path_reaches_a_trials_file(make, engine, tmp_path):
    engine.stops = lambda launch, driver: None
    make(try_model=True, env=["DB_PASS=first-password"])
    make(try_model=True, env=["DB_PASS=second-password"])
    (path,) = (tmp_path / FOLDER).iterdir()
    assert "password" not in path.read_text() and str(tmp_path) not in path.read_text()


@pytest.mark.parametrize("own", ["--compilation-config {}", "-cc.mode=3", "--compilation_config.mode 3"])
def test_a_shortcut_gives_way_to_the_users_own_flag(engine, make, catalog, own):
    engine.stops = lambda launch, driver: None
    for serve_args in ([], [own]):
        make(try_model=True, serve_args=serve_args)
    shortcuts = map(load_trial_data("vllm", catalog).engine.shortcuts, engine.asked)
    assert [any("--compilation-config" in each.serve_args for each in found) for found in shortcuts] == [
        True,
        False,
    ]


@pytest.mark.parametrize("own", [[], ["-pp 2 --nnodes=2 --seed 7"]])
def test_several_machines_are_tried_on_two_enlarged_cards(engine, tmp_path, own):
    asked = {"model": model_folder(tmp_path / "m", "DeepSeek-V3"), "serve_args": own, "out": tmp_path}
    engine.stops = lambda launch, driver: None
    plan = api.make(["16x H100"], try_model=True, offline=True, **asked).model
    (tried,) = engine.asked
    assert (tried.gpus, tried.nodes, tried.service.gpu.memory_mib) == (2, 1, 8 * plan.gpu.memory_mib)
    sizes = [tried.options.value_in(role, tried.flags) for role in ("split", "pipeline", "nodes")]
    assert sizes == [None, "2", None] and ("--seed" in tried.flags) == bool(own)
    assert (plan.gpus_used, plan.trial.result, plan.trial.kv_tokens) == (16, "started", None)
    assert "stood in for" in plan.trial.limits[0] and plan.max_context != 12_345
    assert api.make(["16x H100"], offline=True, **asked).model.trial == plan.trial

    engine.stops = lambda launch, driver: NO_ROOM
    stopped = api.make(["16x H100"], try_model=True, offline=True, **asked).model.trial
    assert stopped.result == "inconclusive" and NO_ROOM in stopped.detail
