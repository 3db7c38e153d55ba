import pytest

from envbuild.cli.doctor import KEYS
from envbuild.doctor.diagnose import diagnose
from envbuild.doctor.pasted import LIMIT
from envbuild.errors import InputError
from tests.support.checkpoint import write_checkpoint
from tests.support.cli import envbuild


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"Hello! I have a 5090 and Python 3.12 on Ubuntu 22.04.",
        b"Whisk two eggs with the sugar, and fold in the flour.",
        b"requests==2.32.3\nflask==3.0.0\nrich==13.7.1\n",
        bytes(range(256)) * 50,
    ],
)
def test_text_with_no_environment_is_refused(text):
    with pytest.raises(InputError, match="names no engine"):
        diagnose(text, gpus=["H100"], offline=True)


def test_success_and_failure_have_the_same_keys():
    sound = envbuild("doctor", "-", "--offline", "--json", stdin="NVIDIA H100 NVL, 580.65.06")
    assert (sound.code, tuple(sound.json)) == (0, KEYS)
    assert (sound.json["gpus"], sound.json["driver"], sound.json["packages"]) == (["sm_90"], "580.65.06", {})
    assert "pip list" in sound.json["unknown"][0]

    refused = envbuild("doctor", "-", "--offline", "--json", stdin="hello")
    assert refused.code == 2
    assert refused.json == {**dict.fromkeys(KEYS), "error": refused.json["error"]}


def test_files_that_cannot_be_read(tmp_path):
    with (tmp_path / "huge.log").open("wb") as huge:
        huge.truncate(LIMIT * 100)
    for name, complaint in {"huge.log": "limit of 32 MiB", "gone": "No such file", "": "--python"}.items():
        run = envbuild("doctor", tmp_path / name)
        assert (run.code, run.stdout) == (2, "")
        assert complaint in run.stderr


def test_options_replace_what_the_report_says():
    report = "On a 5090 with driver 550:\nlmdeploy==0.12.2"
    assert diagnose(report, offline=True).fix
    diagnosis = diagnose(report, gpus=["a100"], cuda="12.8", offline=True)
    assert (diagnosis.fix, diagnosis.environment.driver, diagnosis.environment.inferred) == (None, "570", {})
    assert diagnosis.prescription.command == "envbuild make --engine lmdeploy --gpu A100 --driver 570"


def test_no_command_is_offered_that_would_be_refused():
    diagnosis = diagnose("vllm==0.9.1", gpus=["RTX 5090"], driver="550", offline=True)
    assert diagnosis.prescription.command is None
    assert "570" in diagnosis.prescription.explanation


def test_a_model_is_checked_alone_or_with_a_report(tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    model = write_checkpoint(tmp_path / "model")
    assert envbuild("doctor", "--model", model, "--offline").code == 0

    (model / "modeling_demo.py").unlink()
    report = "LMDeploy: 0.9.0+\nAttributeError: 'dict' object has no attribute 'architectures'"
    (finding,) = diagnose(report, model=model, offline=True).findings
    assert "modeling_demo.py" in finding.message
