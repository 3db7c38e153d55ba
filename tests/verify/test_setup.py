"""Options, targets and the model's folder: all that is settled before a container starts."""

import pytest

from envbuild.catalog.engine import Probe
from envbuild.errors import InputError, Refusal
from envbuild.hardware.detect import LocalGpu
from envbuild.models.fetch import local_model
from envbuild.models.ref import ModelRef
from envbuild.stack.record import Support
from envbuild.stack.targets import choose_archs, why_not_here
from envbuild.verify.options import parse_options
from tests.support.serving import fake_record

ARCHS = {"sm_90": Support(min_driver=580), "sm_120": Support(min_driver=595)}


def cards(catalog, *names):
    return [LocalGpu(index, name, "580.65.06", catalog.gpus.parse(name)) for index, name in enumerate(names)]


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (["--tp 4 --eager"], ["--tp", "4", "--eager"]),
        (["--tp", "4"], ["--tp", "4"]),
        (["--name=a b"], ["--name=a b"]),
        (["--name 'a b'"], ["--name", "a b"]),
        (['--config {"a": 1}'], ["--config", '{"a": 1}']),
        (["--config", '{"a": 1}'], ["--config", '{"a": 1}']),
    ],
)
def test_serve_args_are_split_as_meant(typed, words):
    assert list(parse_options(serve_args=typed).own.serve_args) == words


@pytest.mark.parametrize(
    "bad",
    [{"env": ["1=2"]}, {"env": ["NOT_SET_ANYWHERE"]}, {"serve_args": ["--a 'b"]}, {"timeout": float("nan")}],
)
def test_bad_options_are_refused(bad):
    with pytest.raises(InputError):
        parse_options(**bad)


def test_the_recorded_setup_has_no_secret():
    options = parse_options(
        serve_args=["--api-key=abc", "--max-tokens 8"], env=["HF_TOKEN=hf_0123456789", "A=1"]
    )
    assert options.own_setup == ("--api-key=**** --max-tokens 8", "HF_TOKEN=****", "A=1")


def test_targets_are_those_asked_for_else_detected_else_all(catalog):
    record = fake_record(ARCHS)
    assert choose_archs(record, ["RTX 5090", "h20", "9.0"], [], catalog.gpus) == ["sm_90", "sm_120"]
    assert choose_archs(record, [], cards(catalog, "T4", "H100"), catalog.gpus) == ["sm_90"]
    assert choose_archs(record, [], cards(catalog, "T4"), catalog.gpus) == ["sm_90", "sm_120"]


def test_a_cuda_stack_is_tried_on_the_cpu_only_if_its_engine_can(catalog):
    with pytest.raises(Refusal, match="does not run on cpu"):
        choose_archs(fake_record(ARCHS), ["cpu"], [], catalog.gpus)
    assert choose_archs(fake_record(ARCHS, probe=Probe(cpu_args=())), ["cpu"], [], catalog.gpus) == ["cpu"]


def test_what_keeps_a_machine_from_serving(catalog):
    record = fake_record(ARCHS)
    assert why_not_here(record, "sm_90", cards(catalog, "H100")) is None
    assert "only H100 (sm_90)" in why_not_here(record, "sm_120", cards(catalog, "H100"))
    assert "needs 595" in why_not_here(record, "sm_120", cards(catalog, "RTX 5090"))


def test_links_and_private_files_stay_readable_in_the_container(tmp_path):
    folder = tmp_path / "tuned"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "config.json").chmod(0o644)
    folder.chmod(0o755)
    model = local_model(ModelRef.parse(folder))
    assert (model.mounts(), model.reader()) == ({"/models/tuned": folder}, None)
    blob = tmp_path / "blob"
    blob.touch(0o600)
    (folder / "model.safetensors").symlink_to("../blob")
    assert model.mounts()["/models/tuned/model.safetensors"] == blob
    assert model.reader() == f"{blob.stat().st_uid}:{blob.stat().st_gid}"
