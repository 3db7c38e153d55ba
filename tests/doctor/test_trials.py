"""What `doctor` does with trials. The engine's answers are scripted; tests/trial has real ones."""

import pytest

from envbuild import api
from envbuild.errors import InputError
from envbuild.findings import errors
from envbuild.trial.result import Trial
from envbuild.trial.run import Trials
from tests.support.models import model_folder
from tests.support.tried import Listing, script_engine

TOO_MANY = "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (635)."


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """`bench.stops` gives a launch's sentence, or None if it starts."""

    class Bench:
        asked = []
        options = {"model": model_folder(tmp_path / "m", "Qwen3-8B-FP8"), "out": tmp_path, "offline": True}
        newest = api.make(["H100"], driver="580", **options).stack.record
        report = f"GPU 0: NVIDIA H100\nNvidia driver version: 580.95.05\nvllm=={newest.version}\n"

    def run(_, launch, driver):
        Bench.asked.append(launch)
        sentence = Bench.stops(launch)
        where = {"model": "m", "stack": launch.record.name, "card": "H100", "gpus": 1, "driver": driver}
        return Trial(result="failed" if sentence else "started", detail=sentence, **where)

    monkeypatch.setattr(Trials, "run", run)
    return Bench


def test_try_reproduces_the_report_and_starts_its_cure_with_nothing_that_runs_code(bench):
    bench.stops = lambda launch: None if "635" in launch.flags else TOO_MANY
    command = "vllm serve /m --max-num-seqs=1024 --worker-cls evil --trust-remote-code --api-key sk1\n"
    diagnosis = api.doctor(f"{bench.report}{command}It crashes.", try_model=True, **bench.options)
    assert [(each.of, each.serve_args, each.trial.result) for each in diagnosis.trials] == [
        ("report", ("--max-num-seqs", "1024"), "failed"),
        ("prescription", ("--max-num-seqs", "635"), "started"),
    ]
    assert (diagnosis.findings[0].code, diagnosis.fix) == (
        "model-fails",
        "It starts with --max-num-seqs 635.",
    )
    assert any("--worker-cls" in sentence for sentence in diagnosis.unknown)
    assert all(len(launch.flags) == 2 for launch in bench.asked)


def test_a_remedy_on_which_the_engine_stopped_is_not_the_fix(bench):
    bench.stops = lambda launch: None if "500" in launch.flags else TOO_MANY.replace("635", "500")
    diagnosis = api.doctor(bench.report + TOO_MANY, try_model=True, **bench.options)
    assert [each.trial.result for each in diagnosis.trials] == ["failed", "failed", "started"]
    assert diagnosis.fix == "It starts with --max-num-seqs 500."


def test_a_stored_failure_is_reported_and_its_stack_is_never_prescribed(bench):
    assert api.doctor(bench.report, **bench.options).prescription.stack == bench.newest.name
    bench.stops = lambda launch: "RuntimeError: no." if launch.record.name == bench.newest.name else None
    api.make(["H100"], driver="580", try_model=True, **bench.options)
    bench.asked.clear()
    diagnosis = api.doctor(bench.report, **bench.options)
    assert "model-fails" in {finding.code for finding in diagnosis.findings}
    assert diagnosis.prescription.stack not in (None, bench.newest.name)
    assert bench.asked == []


def test_try_names_what_it_lacks():
    with pytest.raises(InputError, match=r"--model.*--gpu"):
        api.doctor("vllm==0.19.1", try_model=True, offline=True)


def test_try_goes_on_to_the_variable_that_make_would_set(bench, tmp_path):
    weights = {"num_bits": 8, "type": "int", "strategy": "channel"}
    groups = {"group_0": {"weights": weights, "input_activations": weights, "targets": ["Linear"]}}
    stored = {"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": groups}
    options = bench.options | {
        "model": model_folder(tmp_path / "q", "Qwen3-8B-FP8", quantization_config=stored)
    }
    bench.stops = lambda launch: None if "VLLM_DISABLED_KERNELS" in launch.env else "RuntimeError: no."
    report = bench.report.replace("H100", "GeForce RTX 5090").replace("580.95", "595.58") + "It crashes."
    diagnosis = api.doctor(report, try_model=True, **options)
    assert [each.trial.result for each in diagnosis.trials] == ["failed", "started"]
    assert diagnosis.fix.startswith("It starts with VLLM_DISABLED_KERNELS=Cutlass")


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """Ships trials of acme/dense on an H100, in which the newest stack stops with `sentence`."""
    listing, engine = Listing(tmp_path), script_engine(monkeypatch)

    def ship(sentence, unless=None):
        engine.stops = lambda launch, driver: None if unless in launch.flags else sentence
        listing.rehearse(gpus=["H100"], models=["acme/dense"])
        engine.asked.clear()

    def doctor(text="", gpu="H100", **options):
        report = f"GPU 0: NVIDIA {gpu}\nDriver Version: 580.95.05\nvllm=={listing.record.version}\n{text}"
        diagnosis = api.doctor(report, offline=True, **listing.where, **options)
        assert engine.asked == []
        return diagnosis

    listing.ship, listing.doctor = ship, doctor
    return listing


def stops(diagnosis):
    return [finding.severity for finding in diagnosis.findings if finding.code == "model-fails"]


@pytest.mark.parametrize("is_read", [True, False])
def test_a_shipped_stop_explains_the_report_and_its_stack_is_not_prescribed(shipped, is_read):
    shipped.ship("RuntimeError: the layer has no kernel for 96 columns")
    text = "vllm serve Acme/Dense\n(Worker pid=3) RuntimeError: the layer has no kernel for 192 columns"
    diagnosis = shipped.doctor(text, model=shipped.twin if is_read else None)
    assert [finding.code for finding in errors(diagnosis.findings)] == ["model-fails"]
    assert "shipped trial of acme/dense" in diagnosis.findings[0].message
    assert diagnosis.prescription.command
    assert shipped.record.name not in diagnosis.prescription.explanation


def test_a_shipped_stop_is_only_a_warning_unless_the_report_bears_it_out(shipped):
    shipped.ship("RuntimeError: the layer has no kernel")
    assert stops(shipped.doctor("Engine core initialization failed. Exit code 1", model=shipped.twin)) == [
        "error"
    ]
    assert stops(shipped.doctor(model=shipped.twin)) == ["warning"]
    other = shipped.doctor("KeyError: 'seven'", model=shipped.twin)
    assert (stops(other), other.findings[0].code) == (["warning"], "unexplained")
    assert stops(shipped.doctor(model=shipped.experts)) == []
    assert stops(shipped.doctor(gpu="A100-SXM4-80GB", model=shipped.twin)) == []


def test_a_shipped_cure_is_given_unless_the_report_has_it_already(shipped):
    offer = '[[engines.vllm.offer]]\nerror = "no kernel"\nserve_args = ["--block-size", "32"]\n'
    (shipped.overlay / "trials.toml").write_text(f"format = 1\n{offer}")
    shipped.ship("RuntimeError: the layer has no kernel", unless="--block-size")
    failed = shipped.doctor("vllm serve acme/dense\nRuntimeError: the layer has no kernel")
    assert failed.fix == "It starts with --block-size 32."
    assert stops(shipped.doctor("vllm serve acme/dense --block-size=32\n")) == []


def test_a_shipped_start_vouches_for_no_size(shipped):
    shipped.ship(None)
    diagnosis = shipped.doctor(f"vllm serve /m --max-num-seqs 1024\n{TOO_MANY}", model=shipped.twin)
    assert "--max-num-seqs 635" in diagnosis.fix
    assert [(each.serve_args, each.trial.source) for each in diagnosis.trials] == [((), "shipped")]
    assert any("nothing of sizes" in sentence for sentence in diagnosis.unknown)
