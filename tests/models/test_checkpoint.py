import json
import zipfile

import pytest

from envbuild.errors import InputError
from envbuild.models.checkpoint import check_checkpoint
from envbuild.models.knowledge import ModelKnowledge
from tests.support.checkpoint import SHARDS, write_checkpoint
from tests.support.cli import envbuild

RELEASES = (
    "vllm 0.11.2",
    "vllm 0.19.1",
    "sglang 0.5.23",
    "lmdeploy 0.18.0",
    "mlx-lm 0.32.2",
    "transformers 5.27.1",
)


@pytest.fixture
def model(tmp_path):
    return write_checkpoint(tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def only(folder, severity="error"):
    (finding,) = check_checkpoint(folder)
    assert (finding.code, finding.severity) == ("checkpoint", severity)
    return f"{finding.message} {finding.remedy}"


def test_a_whole_checkpoint_passes_and_its_code_does_not_run(model):
    assert check_checkpoint(model) == []
    assert not list(model.glob("ran*")) + list(model.glob("__pycache__"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("modeling_demo.py", "`auto_map` in config.json names modeling_demo.py"),
        ("layers.py", "modeling_demo.py imports layers.py"),
        ("tokenization_demo.py", "tokenizer_config.json names tokenization_demo.py"),
        (SHARDS[1], SHARDS[1]),
        ("tokenizer.json", "no tokenizer"),
        ("config.json", "no config.json"),
    ],
)
def test_a_missing_file_is_named(model, name, expected):
    (model / name).unlink()
    assert expected in only(model)


def test_a_missing_shard_shows_without_an_index_or_as_a_dead_link(model):
    (model / "model.safetensors.index.json").unlink()
    (model / SHARDS[1]).unlink()
    assert SHARDS[1] in only(model)
    (model / SHARDS[1]).symlink_to("../blobs/gone")
    assert SHARDS[1] in only(model)


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data + b"\0", "too long"),
        (lambda data: b"", "is empty"),
        (lambda data: bytes(len(data)), "damaged safetensors header"),
        (lambda data: data.replace(b"layer.0", b"layer.9"), "lacks tensors"),
        (lambda data: b"version https://git-lfs.invalid/spec/v1\noid sha256:0", "git lfs pull"),
    ],
)
def test_damaged_weights(model, damage, expected):
    (model / SHARDS[0]).write_bytes(damage((model / SHARDS[0]).read_bytes()))
    assert expected in only(model)


def test_torch_weights_are_checked_without_unpickling(model):
    for path in model.glob("model*.safetensors*"):
        path.unlink()
    assert "no weight files" in only(model)
    with zipfile.ZipFile(model / "pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", b"not a pickle" * 20)
    assert check_checkpoint(model) == []
    (model / "pytorch_model.bin").write_bytes((model / "pytorch_model.bin").read_bytes()[:-30])
    assert "cut short" in only(model)


def test_a_stale_index_hides_an_unsharded_file(model):
    (model / SHARDS[0]).rename(model / "model.safetensors")
    (model / SHARDS[1]).unlink()
    assert "passes over model.safetensors" in only(model)


WHOLE, INDEX, MISTRAL = "model.safetensors", "model.safetensors.index.json", "consolidated.safetensors"


@pytest.mark.parametrize(
    ("files", "refused_by"),
    [
        ([INDEX, *SHARDS], []),
        ([INDEX, WHOLE], ["vllm 0.11.2", "vllm 0.19.1", "sglang 0.5.23", "lmdeploy 0.18.0"]),
        ([INDEX, MISTRAL], [release for release in RELEASES if release != "vllm 0.19.1"]),
        ([INDEX, *SHARDS, f"empty {MISTRAL}"], ["vllm 0.19.1"]),
        ([INDEX, *SHARDS, f"empty {WHOLE}"], ["mlx-lm 0.32.2", "transformers 5.27.1"]),
        (SHARDS, ["transformers 5.27.1"]),
    ],
)
def test_each_engine_is_checked_for_the_files_that_it_loads(model, catalog, files, refused_by):
    contents = {path.name: path.read_bytes() for path in model.glob("model*.safetensors*")}
    for name in contents:
        (model / name).unlink()
    for name in files:
        content = b"" if name.startswith("empty") else contents.get(name, contents[SHARDS[0]])
        (model / name.split()[-1]).write_bytes(content)
    knowledge = ModelKnowledge(catalog)
    for release in RELEASES:
        package, version = release.split()
        findings = check_checkpoint(model, knowledge.data(package).weight_files(version))
        assert bool(findings) == (release in refused_by), release


def test_doctor_checks_the_files_of_the_reports_engine(model):
    edit(model / "config.json", model_type="llama")
    (model / MISTRAL).touch()
    for pin, is_faulty in (("vllm==0.19.1", True), ("sglang==0.5.23", False)):
        run = envbuild("doctor", "-", "--model", model, "--offline", stdin=pin)
        assert (f"{MISTRAL} is empty" in run.stdout) == is_faulty


def test_an_index_cannot_point_outside_the_folder(model):
    (model.parent / "outside").write_bytes((model / SHARDS[0]).read_bytes())
    edit(model / "model.safetensors.index.json", weight_map={"layer.0": "../outside"})
    assert "missing" in only(model)


def test_chat_template_and_stop_tokens(model):
    edit(model / "generation_config.json", eos_token_id=0)
    assert "Add 2 to `eos_token_id`" in only(model, "warning")
    (model / "chat_template.jinja").unlink()
    assert "no chat template" in only(model, "warning")
    edit(
        model / "tokenizer_config.json",
        chat_template=[{"name": "default", "template": "{{ x }}"}],
        eos_token=None,
    )
    assert check_checkpoint(model) == []
    edit(model / "generation_config.json", eos_token_id=[900])
    assert "outside the vocabulary" in only(model)
    (model / "generation_config.json").unlink()
    assert "No file names a stop token" in only(model, "warning")


def test_code_from_the_hub_is_a_warning(model):
    edit(model / "config.json", auto_map={"AutoModel": "org/base--modeling_demo.Model"})
    assert "org/base" in only(model, "warning")


@pytest.mark.parametrize("text", ["", "[1]", '{"a": ', "\ufeff{}", "[" * 100_000])
def test_a_config_that_transformers_cannot_read(model, text):
    (model / "config.json").write_text(text, "utf-8")
    assert "config.json cannot be read" in only(model)


@pytest.mark.parametrize("value", [None, 3, "x", [None, [1]], {"a": {"b": 1}}, "../../x.Y"])
def test_values_of_any_type_give_findings_not_a_crash(model, value):
    keys = ("auto_map", "eos_token", "eos_token_id", "chat_template", "added_tokens", "added_tokens_decoder")
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json", "generation_config.json"):
        edit(model / name, **dict.fromkeys((*keys, "text_config", "vocab_size"), value))
    assert {finding.code for finding in check_checkpoint(model)} <= {"checkpoint"}


def test_the_wrong_folder(model):
    assert f"Pass {model} instead" in check_checkpoint(model.parent)[0].remedy
    (model / "config.json").rename(model / "adapter_config.json")
    assert "LoRA adapter" in only(model)
    with pytest.raises(InputError, match="not a folder"):
        check_checkpoint(model / "tokenizer.json")
