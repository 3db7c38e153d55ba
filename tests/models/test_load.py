"""Describing a model from its files."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild.errors import InputError
from envbuild.models.load import describe_config, load_model
from envbuild.models.ref import ModelRef
from tests.support.cli import envbuild
from tests.support.models import config_of, described, model_folder

DENSE = "Qwen3-8B-AWQ"


def sparse(path, size):
    path.touch()
    os.truncate(path, size)


def refused(model):
    with pytest.raises(InputError) as raised:
        load_model(ModelRef.parse(model))
    assert raised.value.code == "bad-model"
    return raised.value.message


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("InternVL3_5-4B", 4.7),
        ("InternVL2_5-8B", 8.1),
        ("Llama-3.1-405B-Instruct-FP8", 405),
        ("Qwen1.5-110B-Chat-AWQ", 111),
        ("Qwen3-30B-A3B", 30.5),
        ("Qwen3-8B-FP8", 8.2),
        ("Qwen2.5-VL-7B-Instruct", 8.3),
        ("DeepSeek-V3", 671),
        ("gpt-oss-20b", 20.9),
        ("Qwen3-Next-80B-A3B-Instruct", 80),
    ],
)
def test_the_dimensions_give_the_published_parameter_count(name, billions):
    config = config_of(name, quantization_config=None)
    weights = describe_config(name, config).weights
    assert weights.basis == "dimensions"
    assert weights.bytes / 2e9 == pytest.approx(billions, rel=0.01)


def test_the_cache_of_each_kind_of_attention():
    grouped = described("Llama-3.1-405B-Instruct-FP8").shape
    assert grouped.kv_bytes_per_token() == 126 * 2 * 8 * 128 * 2
    assert grouped.kv_bytes_per_token(16) == grouped.kv_bytes_per_token(8) == 126 * 2 * 128 * 2
    latent = described("DeepSeek-V3").shape
    assert latent.kv_bytes_per_token(8) == latent.kv_bytes_per_token() == 61 * (512 + 64) * 2
    sliding = described("gpt-oss-20b").shape
    assert sliding.kv_bytes(1000) == (12 * 1000 + 12 * 128) * 2 * 8 * 64 * 2
    assert described("Qwen3-Next-80B-A3B-Instruct").kv_bytes_per_token == 12 * 2 * 2 * 256 * 2
    assert not described("Qwen1.5-110B-Chat-AWQ").shape.window


def family(**values):
    common = {"model_type": "any", "hidden_act": "silu", "tie_word_embeddings": False}
    return describe_config("model", common | values)


LLAMA_4 = {
    "num_hidden_layers": 48,
    "hidden_size": 5120,
    "vocab_size": 202048,
    "num_local_experts": 16,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "intermediate_size_mlp": 16384,
}
GEMMA_4 = {
    "num_hidden_layers": 30,
    "hidden_size": 2304,
    "vocab_size": 262144,
    "tie_word_embeddings": True,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "global_head_dim": 512,
    "intermediate_size": [9216] * 30,
    "sliding_window": 512,
    "sliding_window_pattern": 6,
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262144,
}
APERTUS = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "vocab_size": 131072,
    "num_attention_heads": 32,
    "intermediate_size": 14336,
    "hidden_act": "xielu",
    "rms_norm_eps": 1e-5,
}


@pytest.mark.parametrize(
    ("values", "parameters"), [(LLAMA_4, 107_769_861_120), (GEMMA_4, 5_077_177_856), (APERTUS, 6_979_596_352)]
)
def test_the_dimensions_give_the_parameters_that_transformers_builds(values, parameters):
    assert family(**values).weight_bytes / 2 == pytest.approx(parameters, rel=0.02)


@pytest.mark.parametrize(
    ("encoders", "inputs"),
    [
        ({}, ("text", "image", "video", "audio")),
        ({"vision_config": {}, "audio_config": None}, ("text", "image", "video")),
        ({"vision_config": None, "audio_config": {}}, ("text", "audio")),
    ],
)
def test_a_null_encoder_outweighs_the_familys_tokens(encoders, inputs):
    tokens = {"image_token_id": 1, "video_token_id": 2, "audio_token_id": 3}
    assert family(**GEMMA_4, **tokens, **encoders).modalities == inputs


def test_layers_that_cache_in_their_own_way():
    sliding, full = 2 * 4 * 256 * 2, 2 * 4 * 512 * 2
    assert family(**GEMMA_4).shape.kv_bytes(1000) == 25 * 512 * sliding + 5 * 1000 * full
    assert family(**GEMMA_4, num_kv_shared_layers=18).kv_bytes_per_token == 10 * sliding + 2 * full
    by_layer = {"05": {"head_dim": 512, "num_key_value_heads": 2}}
    assert family(**GEMMA_4, per_layer_config=by_layer).kv_bytes_per_token == 25 * sliding + 5 * full // 2


def test_state_space_layers_are_not_taken_for_attention():
    hybrid = family(**APERTUS, attn_layer_indices=[9, 18, 27], mamba_d_state=128)
    assert (hybrid.kv_bytes_per_token, hybrid.weights.basis) == (3 * 2 * 4096 * 2, "lower-bound")
    pure = family(num_hidden_layers=64, hidden_size=4096, num_heads=128, state_size=128)
    assert pure.weights is None and pure.kv_bytes_per_token is None


def compressed(weights, **group):
    return {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights, **group}}}


@pytest.mark.parametrize(
    ("table", "method", "scheme", "bits"),
    [
        ({"quant_method": "GPTQ", "bits": 8, "group_size": -1}, "gptq", "int8", 8),
        ({"quant_method": "fp8"}, "fp8", "fp8", 8),
        ({"load_in_4bit": True}, "bitsandbytes", "other", 4),
        ({"quant_algo": "NVFP4"}, "modelopt", "nvfp4", 4),
        (compressed({"num_bits": 4, "type": "int"}), "compressed-tensors", "int4", 4),
        (compressed({"num_bits": 8}, input_activations={}), "compressed-tensors", "w8a8", 8),
        (compressed({"num_bits": 4, "type": "float", "group_size": 16}), "compressed-tensors", "nvfp4", 4),
        ({"quant_method": "aqlm"}, "aqlm", "other", None),
    ],
)
def test_each_tool_writes_its_quantisation_in_its_own_way(table, method, scheme, bits):
    model = described(DENSE, quantization_config=table)
    assert (model.quantization.method, model.quantization.scheme, model.quantization.bits) == (
        method,
        scheme,
        bits,
    )
    assert (model.weights.basis == "lower-bound") == (bits is None)


def test_sizes_come_from_the_files_only_when_all_shards_are_there(tmp_path):
    folder = model_folder(tmp_path, DENSE)
    sparse(folder / "model-00001-of-00002.safetensors", 3000)
    assert load_model(ModelRef.parse(folder)).weights.basis == "dimensions"
    (folder / "model-00002-of-00002.safetensors").write_text(
        "version https://git-lfs.github.com/\nsize 5000\n"
    )
    sparse(folder / "consolidated.safetensors", 8000)
    sparse(folder / "pytorch_model.bin", 8000)
    weights = load_model(ModelRef.parse(folder / "config.json")).weights
    assert (weights.bytes, weights.basis) == (8000, "files")


@pytest.mark.parametrize(
    "shards",
    [
        ["00000-of-00002", "00001-of-00002", "00002-of-00002"],
        ["00000-of-00003", "00001-of-00003", "00002-of-00003"],
        ["00001-of-000003", "00002-of-000003", "00003-of-000003"],
        ["1-of-3", "2-of-3", "3-of-3"],
    ],
)
def test_every_shard_counts_however_they_are_numbered(tmp_path, shards):
    names = [f"model-{shard}.safetensors" for shard in shards]
    folder = model_folder(tmp_path, DENSE)
    for name in names:
        sparse(folder / name, 1000)
    assert load_model(ModelRef.parse(folder)).weight_bytes == 3000
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {n: n for n in names}}))
    for name in names:
        (folder / name).unlink()
        assert load_model(ModelRef.parse(folder)).weights.basis == "dimensions"
        sparse(folder / name, 1000)


@pytest.mark.parametrize("stored_bytes", [2, 4])
@pytest.mark.parametrize(("engine", "loaded_bytes"), [("vllm", 2), ("transformers", 4)])
def test_float32_takes_the_room_that_the_engine_gives_it(tmp_path, stored_bytes, engine, loaded_bytes):
    folder = model_folder(tmp_path / "model", DENSE, quantization_config=None, torch_dtype="float32")
    in_half = load_model(ModelRef.parse(folder))
    sparse(folder / "model.safetensors", in_half.weight_bytes // 2 * stored_bytes)
    asked = ["--gpu", "A10", "--engine", engine, "--model", folder, "--offline", "--out", tmp_path]
    model = envbuild("make", *asked, "--json").json["model"]
    assert model["weight_bytes"] == in_half.weight_bytes // 2 * loaded_bytes
    assert model["kv_bytes_per_token"] == in_half.kv_bytes_per_token // 2 * loaded_bytes
    assert model["gpus_needed"] == loaded_bytes // 2


@pytest.mark.parametrize(
    ("label", "decoder", "expected"),
    [
        ("LlamaTokenizerFast", "ByteLevel", True),
        ("LlamaTokenizer", "Metaspace", False),
        ([], "ByteLevel", False),
    ],
)
def test_a_mislabelled_tokenizer_is_a_trait(tmp_path, label, decoder, expected):
    files = {
        "tokenizer_config.json": json.dumps({"tokenizer_class": label}),
        "tokenizer.json": json.dumps({"decoder": {"type": decoder}}),
    }
    model = load_model(ModelRef.parse(model_folder(tmp_path, DENSE, files)))
    assert ("mislabelled-tokenizer" in model.traits) == expected


def test_own_code_is_parsed_and_never_run(tmp_path):
    files = {
        "configuration_internvl_chat.py": "import einops\nfrom .inner import X\nraise SystemExit\n",
        "inner.py": "from transformers import LlamaConfig\nif available():\n    import flash_attn\n",
        "modeling_internvl_chat.py": "import timm.layers\nfrom .gone import Y\nfrom .inner import X\n",
    }
    code = load_model(ModelRef.parse(model_folder(tmp_path, "InternVL2_5-8B", files))).code
    assert {(i.module, i.name, i.only_for_network) for i in code.imports} == {
        ("einops", None, False),
        ("transformers", "LlamaConfig", False),
        ("timm.layers", None, True),
    }
    assert (code.missing, code.missing_for_network) == ((), ("gone.py",))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "not JSON"),
        (b"\xef\xbb\xbf{}", "BOM"),
        (b"[" * 100_000, "not JSON"),
        (b'{"a": %b}' % (b"9" * 5000), "config.json"),
        (b'{"model_type": "\\u001b[2J"}', "`model_type`"),
        (b"[]", "not a JSON object"),
        (b"{}", "neither `architectures` nor `model_type`"),
        (b'{"architectures": "LlamaForCausalLM"}', "a list of class names"),
        (json.dumps(config_of(DENSE, hidden_size="4096")).encode(), "`hidden_size`"),
        (json.dumps(config_of(DENSE, hidden_size=float("nan"))).encode(), "`hidden_size`"),
        (json.dumps(config_of(DENSE, num_hidden_layers=10**9)).encode(), "`num_hidden_layers`"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=range(12),
)
def test_a_bad_config_is_named(tmp_path, content, named):
    (tmp_path / "config.json").write_bytes(content)
    assert named in refused(tmp_path)


def test_what_is_no_model_is_named(tmp_path):
    assert "neither a folder nor a hub id" in refused(tmp_path / "absent")
    assert "no config.json" in refused(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "LoRA" in refused(tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    sparse(tmp_path / "config.json", 1 << 30)
    assert "the limit" in refused(tmp_path)


_VALUES = st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.sampled_from(["", "8", "x"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["DeepSeek-V3", "gpt-oss-20b", "Qwen3-Next-80B-A3B-Instruct", "InternVL2_5-8B"]),
    st.data(),
)
def test_any_value_gives_a_description_or_an_input_error(name, data):
    config = config_of(name)
    values = _VALUES | st.lists(_VALUES, max_size=2) | st.just({})
    config |= data.draw(st.dictionaries(st.sampled_from(sorted(config)), values, max_size=3))
    try:
        model = describe_config(name, config)
    except InputError as error:
        assert error.code == "bad-model"
    else:
        assert model.shape is None or model.weight_bytes > 0


class _GatedHub(BaseHTTPRequestHandler):
    """As the hub does, it lists a gated model's files and keeps their contents back."""

    def do_GET(self):
        is_listing = self.path.startswith("/api/")
        files = [{"type": "file", "path": "config.json", "size": 2, "oid": "0"}]
        body = json.dumps(files if "/tree/" in self.path else {"id": "org/name"}).encode()
        self.send_response(200 if is_listing else 403)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", str(len(body) * is_listing))
        self.end_headers()
        self.wfile.write(body * is_listing)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_gated_model_and_an_unreachable_hub(tmp_path):
    hub = HTTPServer(("127.0.0.1", 0), _GatedHub)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "HF_TOKEN": ""}
    command = ("make", "--gpu", "H100", "--model", "org/name", "--out", tmp_path)
    gated = envbuild(*command, env=env)
    hub.shutdown()
    hub.server_close()
    assert gated.code == 2 and "org/name is gated" in gated.stderr
    down = envbuild(*command, env=env)
    assert down.code == 3 and "pass a folder" in down.stderr


@pytest.mark.index
def test_a_hub_model_has_the_size_that_its_dimensions_give():
    model = load_model(ModelRef("HuggingFaceTB/SmolLM2-135M-Instruct"))
    assert (model.architecture, model.weights.basis) == ("LlamaForCausalLM", "files")
    assert describe_config("", model.config).weight_bytes == pytest.approx(model.weight_bytes, rel=0.001)
