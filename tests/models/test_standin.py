"""The stand-in for the user's model, and how a rehearsal of it is judged."""

import ast
import json
import math

import pytest
from msgspec.structs import replace

from envbuild.errors import InputError, SurroundingsError
from envbuild.models.checkpoint import check_checkpoint
from envbuild.models.kind import kind_of
from envbuild.models.load import describe_config
from envbuild.models.ref import ModelRef
from envbuild.models.standin import tensors
from envbuild.models.standin.cut import cut_config, is_quick_whole
from envbuild.models.standin.folder import write_dummy
from envbuild.probe.events import SimulatorRan
from envbuild.progress import SILENT
from envbuild.simulator.choice import machine_for, occasions_of, occasions_of_input, switches_for
from envbuild.simulator.trace import Launched, Trace
from envbuild.stack.record import Support
from envbuild.stack.report import Check
from envbuild.verify.options import parse_options
from envbuild.verify.rehearsal import judge
from envbuild.verify.setup import check_folder, goals_for, models_for
from tests.support.models import CONFIGS, config_of, described, model_folder
from tests.support.serving import fake_record

NAMES = sorted(path.name for path in CONFIGS.iterdir())
RECORD = replace(fake_record({"sm_90": Support()}), engine="vllm", package="vllm", version="0.35.0")


def small(folder, name, files=(), **changes):
    """With a vocabulary that is quick to write."""
    config = config_of(name)
    if "llm_config" in config:
        changes["llm_config"] = config["llm_config"] | {"vocab_size": 1000}
    return ModelRef.parse(model_folder(folder / "given" / name, name, files, vocab_size=1000, **changes))


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_keeps_every_kind_of_layer_and_ends_with_a_new_one(name):
    whole = described(name).shape
    layers = describe_config(name, cut_config(config_of(name), name).config).shape.layers
    assert set(layers) == set(whole.layers)
    assert layers[-1] not in layers[:-1]


def test_lists_of_layers_follow_the_cut():
    assert cut_config(config_of("DeepSeek-V3"), "").language.kept == (0, 3)
    tower = cut_config(config_of("Qwen2.5-VL-7B-Instruct"), "").config["vision_config"]
    assert (tower["depth"], tower["fullatt_block_indexes"]) == (8, [7])
    cut = cut_config(config_of("Qwen3-8B-AWQ", num_hidden_layers=6, no_rope=[1, 1, 0, 1, 1, 0]), "").config
    assert (cut["num_hidden_layers"], cut["no_rope"]) == (3, [1, 1, 0])


def test_a_config_that_hides_its_kinds_of_layer_is_not_cut():
    for config in ({"model_type": "x"}, config_of("Qwen3-8B-AWQ", num_kv_shared_layers=4)):
        assert cut_config(config, "").config == config


@pytest.mark.parametrize("name", [name for name in NAMES if tensors.from_dimensions(described(name))][:6])
def test_a_familys_tensors_add_up_to_the_computed_size(name):
    cut = describe_config(name, cut_config(config_of(name), name).config)
    total = sum(tensor.size for tensor in tensors.from_dimensions(cut).values())
    assert math.isclose(total, cut.weight_bytes, rel_tol=0.05)


def test_a_config_alone_becomes_a_whole_checkpoint_that_takes_no_room(tmp_path):
    dummy = write_dummy(small(tmp_path, "InternVL2_5-8B"), tmp_path, needs_weights=True)
    folder = dummy.model.folder
    assert check_checkpoint(folder) == [] and dummy.model.reader() is None
    assert (dummy.media, dummy.brings_code) == (("image",), False)
    assert "no tokenizer" in " ".join(dummy.limits) and "configuration_internvl_chat.py" in " ".join(
        dummy.limits
    )
    weights = (folder / "model.safetensors").stat()
    assert weights.st_size > 400 << 20 and weights.st_blocks < 1000
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    assert sorted(vocabulary.values()) == list(range(1000))
    assert (vocabulary["!"], vocabulary["<|im_end|>"]) == (0, 2) and "<IMG_CONTEXT>" in vocabulary


def test_a_configs_text_stays_text_in_the_stand_in_class(tmp_path):
    odd = "a'\"\\ INNER_KEYS"
    dummy = write_dummy(small(tmp_path, "InternVL2_5-8B", model_type=odd), tmp_path, needs_weights=False)
    (code,) = dummy.model.folder.glob("*.py")
    assert odd in [
        node.value for node in ast.walk(ast.parse(code.read_text())) if isinstance(node, ast.Constant)
    ]


@pytest.mark.parametrize("has_weights", [False, True])
def test_modelopt_is_named_only_for_a_config_by_itself(tmp_path, has_weights):
    files = {"hf_quant_config.json": '{"quantization": {"quant_algo": "NVFP4"}}'}
    given = small(tmp_path, "Qwen3-8B-AWQ", files, quantization_config=None)
    if has_weights:
        tensors.write_zeros(given.folder / "model.safetensors", {"a": tensors.Tensor("BF16", (64, 64))})
    dummy = write_dummy(given, tmp_path, needs_weights=False)
    written = json.loads((dummy.model.folder / "hf_quant_config.json").read_text())
    assert written.get("producer") == (None if has_weights else {"name": "modelopt"})
    assert written["quantization"].get("group_size") == (None if has_weights else 16)
    assert ("no producer" in " ".join(dummy.limits)) != has_weights
    assert ("no-producer" in kind_of(dummy.whole)) == has_weights


def test_a_checkpoints_own_files_and_tensor_names_are_used(tmp_path):
    given = small(tmp_path, "DeepSeek-V3", {"tokenizer.json": "{}", "helper.py": ""})
    one = tensors.Tensor("BF16", (64, 64))
    names = ["lm_head.weight", *(f"model.layers.{index}.of_{index}" for index in range(62))]
    tensors.write_zeros(tmp_path / "given/DeepSeek-V3/model.safetensors", dict.fromkeys(names, one))
    dummy = write_dummy(given, tmp_path, needs_weights=True)
    kept = tensors.tensors_in(dummy.model.folder / "model.safetensors")
    assert kept == dict.fromkeys(["lm_head.weight", "model.layers.0.of_0", "model.layers.1.of_3"], one)
    assert (dummy.model.folder / "tokenizer.json").read_text() == "{}" and dummy.brings_code


def test_tensors_that_cannot_be_known_are_not_guessed(tmp_path):
    with pytest.raises(SurroundingsError, match="only their headers"):
        write_dummy(small(tmp_path, "DeepSeek-V3"), tmp_path, needs_weights=True)


def test_the_count_comes_from_the_option_or_the_cards(tmp_path, catalog):
    def goals(*gpus, **more):
        options = parse_options(gpus=gpus, require="rehearsed", model=small(tmp_path, "Qwen3-8B-AWQ"), **more)
        return options, goals_for(RECORD, options, catalog)

    assert goals("8x H20")[1][0].machine.count == 8
    options, three = goals("8x H20", gpu_count=3)
    assert check_folder(RECORD, options, three, catalog) == []
    with models_for(RECORD, options, three, catalog, SILENT) as models:
        assert three[0].machine.count == 3 and models.dummy.whole.architecture == "Qwen3ForCausalLM"
    for wrong in ({"gpu_count": 2}, {"gpu_count": 0, "model": "m"}, {"gpu_count": 99, "model": "m"}):
        with pytest.raises(InputError, match="--gpu-count"):
            parse_options(**wrong)


@pytest.fixture
def judged(tmp_path, catalog):
    dummy = write_dummy(small(tmp_path, "Qwen3-30B-A3B"), tmp_path, needs_weights=False)
    machine = machine_for(RECORD, catalog.gpus.parse("H100"), 580, catalog, count=2)

    def run(log, status="passed", **trace):
        startup = 1.0 if status == "passed" else None
        ran = SimulatorRan("sm_90", Trace([Launched("a.so", ["k"], 0)], **trace), log, startup, 2.0, False)
        result = judge(ran, [Check("health", status, "")], machine, RECORD, catalog, dummy)
        return result.rehearsal, {check.name: check for check in result.checks}

    return run


def test_the_engines_sizes_are_compared_with_ours(judged):
    cache = "reserved 4.0 GiB memory for KV Cache\nGPU KV cache size: 4,194,304 tokens"
    rehearsal, checks = judged(f"Model loading took 0.58 GiB memory\n{cache}")
    sizes = rehearsal.model.kv_bytes_per_token
    assert (sizes.computed, sizes.reported, checks["sizes"].causes) == (1024, 1024, ())
    assert (rehearsal.gpu_count, rehearsal.model.layers_kept) == (2, 1)
    assert "no peer access" in " ".join(rehearsal.limits) and "--load-format" in " ".join(rehearsal.limits)
    _, checks = judged("Model loading took 2 GiB memory")
    assert "may be off" in checks["sizes"].causes[0].message and "bits): not judged" in checks["sizes"].detail


def test_an_unexplained_stop_may_be_the_stand_ins_fault_but_a_failed_download_is_not(judged):
    assert judged("KeyError", "failed")[1]["health"].status == "inconclusive"
    checks = judged("ValueError", "failed", hosts=["kernels.example"])[1]
    assert checks["downloads"].status == "failed" and "kernels.example" in checks["downloads"].detail


@pytest.mark.parametrize(
    ("name", "cards", "reads_weights", "is_whole"),
    [
        ("Qwen3-8B-AWQ", 1, True, True),
        ("Qwen3-8B-AWQ", 4, False, False),
        ("Qwen3-30B-A3B", 1, False, True),
        ("Qwen3-30B-A3B", 1, True, False),
        ("DeepSeek-V3", 1, False, False),
    ],
)
def test_a_model_is_rehearsed_whole_where_that_is_quick(name, cards, reads_weights, is_whole):
    assert is_quick_whole(describe_config(name, config_of(name)), cards, 80 << 30, reads_weights) == is_whole


def test_only_a_cut_model_gets_a_cache_of_a_fixed_size(tmp_path, catalog):
    machine = machine_for(RECORD, catalog.gpus.parse("H100"), 580, catalog)
    for uncut in (False, True):
        dummy = write_dummy(
            small(tmp_path / f"{uncut}", "Qwen3-30B-A3B"), tmp_path / f"{uncut}", False, uncut
        )
        switches = switches_for(RECORD, machine, catalog, occasions_of(dummy))
        assert any("--kv-cache-memory-bytes" in switch.serve_args for switch in switches) != uncut


@pytest.mark.parametrize(("name", "has_cudnn"), [("Qwen3-30B-A3B", True), ("Qwen2.5-VL-7B-Instruct", False)])
def test_sglang_does_without_cudnn_only_for_an_image_encoder(catalog, name, has_cudnn):
    record = replace(RECORD, engine="sglang", package="sglang", version="0.5.23")
    machine = machine_for(record, catalog.gpus.parse("H100"), 580, catalog)
    switches = switches_for(record, machine, catalog, occasions_of_input(described(name)))
    assert all("ENVBUILD_WITHOUT_CUDNN" not in switch.env for switch in switches) == has_cudnn
