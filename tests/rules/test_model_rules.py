"""The rules about models, on past releases, whose facts no refresh changes."""

import pytest

from envbuild.findings import on_driver
from envbuild.models.knowledge import ModelKnowledge
from envbuild.models.load import load_model
from envbuild.models.ref import ModelRef
from envbuild.rules.advisories import packages_match
from envbuild.rules.models.case import ModelCase
from envbuild.rules.models.judge import budget_of, judge_model, placement
from envbuild.rules.models.layout import Layout
from envbuild.rules.models.transformers import better_transformers
from envbuild.rules.subject import Subject
from envbuild.wheels.summaries import Summaries
from tests.support.models import described, model_folder

DENSE = "Qwen3-8B-AWQ"


def plain(architecture, model_type="llama", **changes):
    return described(
        DENSE, architectures=[architecture], model_type=model_type, quantization_config=None, **changes
    )


@pytest.fixture(scope="module")
def case(catalog):
    knowledge, summaries = ModelKnowledge(catalog), Summaries(catalog.folders)

    def build(model, release="vllm 0.35.0", transformers="5.25.1", **others):
        package, version = release.split()
        facts, engine = summaries.find(package, version), catalog.engine(package)
        versions = {"transformers": transformers, package: version, **others}
        subject = Subject({package: facts} if facts else {}, versions, complete=True, engine=engine)
        return ModelCase(model, engine, subject, knowledge)

    return build


@pytest.fixture(scope="module")
def judged(case, catalog):
    def judge(model, *release, gpu="H200", driver=999, has_nvcc=True, **versions):
        """Each finding as one line, then what was not judged."""
        built = case(model, *release, **versions)
        verdict = judge_model(model, built.subject, [catalog.gpus.parse(gpu)], built.knowledge, has_nvcc)
        found = (
            f"{f.severity} {f.code}: {f.message} {f.remedy}" for f in on_driver(verdict.findings, driver)
        )
        return "\n".join([*found, *(f"not judged: {sentence}" for sentence in verdict.not_judged)])

    return judge


@pytest.mark.parametrize(
    ("model", "release", "transformers", "expected"),
    [
        (plain("LlamaForCausalLM"), "vllm 0.35.0", "5.25.1", ""),
        (plain("Lama2ForCausalLM"), "vllm 0.35.0", "5.25.1", "error model-unsupported: No release of vllm"),
        (plain("MllamaForConditionalGeneration"), "vllm 0.11.0", "4.57.0", "vllm 0.6.2 to 0.10.2"),
        (plain("GptOssForCausalLM"), "vllm 0.10.0", "4.55.0", "warning model-unsupported"),
        (plain("Glm4MoeLiteForCausalLM", "glm4_moe_lite"), "vllm 0.15.0", "4.57.3", "Use transformers 5.0.0"),
        (plain("LlamaForCausalLM", "lama"), "vllm 0.35.0", "5.25.1", "No release of transformers"),
        (plain("Qwen3VLForConditionalGeneration"), "lmdeploy 0.11.0", "4.57.3", "only with its PyTorch"),
        (described("InternVL3_5-4B"), "lmdeploy 0.6.5", "4.47.0", "lacks Qwen3ForCausalLM, the language"),
        (
            described("Llama-3.1-405B-Instruct-FP8"),
            "lmdeploy 0.18.0",
            "5.25.1",
            "quantised with 'fbgemm_fp8'",
        ),
        (plain("Anything", "qwen3"), "mlx-lm 0.23.0", "4.51.0", "mlx-lm 0.24.0 and later"),
        (plain("LlamaForCausalLM"), "vllm 99.0", "5.25.1", "not judged: Whether vllm 99.0 has this model"),
        (plain("NemotronH_Nano_VL_V2"), "vllm 0.11.0", "4.57.0", "not the published model"),
        (plain("NemotronH_Nano_VL_V2"), "vllm 0.11.1", "4.57.0", ""),
    ],
    ids=range(13),
)
def test_whether_a_release_has_the_model(judged, model, release, transformers, expected):
    lines = judged(model, release, transformers)
    assert expected in lines if expected else not lines


def test_quantisation_and_float16_on_old_gpus(judged):
    assert "error quantization-unsupported: mxfp4" in judged(
        described("gpt-oss-20b"), "vllm 0.19.1", gpu="V100"
    )
    assert "error" not in judged(described(DENSE), gpu="T4")
    gemma = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "num_hidden_layers": 2}
    assert "--dtype float32" in judged(described(DENSE, quantization_config=None, **gemma), gpu="T4")
    assert "error quantization-unsupported" in judged(described(DENSE, **gemma), gpu="T4")
    assert not judged(described(DENSE, **gemma), gpu="A10")


@pytest.mark.parametrize(
    ("name", "release", "gpu", "driver", "fails"),
    [
        ("Qwen3-30B-A3B-AWQ", "vllm 0.19.1", "H100", 570, True),
        ("Qwen3-30B-A3B-AWQ", "vllm 0.19.1", "H100", 575, False),
        ("Qwen3-30B-A3B-AWQ", "vllm 0.19.1", "A100", 570, False),
        ("Qwen3-30B-A3B-AWQ", "vllm 0.11.2", "H100", 550, False),
        ("Qwen3-30B-A3B-AWQ", "vllm 0.10.2", "B200", 565, True),
        ("Qwen3-30B-A3B", "vllm 0.19.1", "H100", 550, False),
        ("Qwen3-8B-AWQ", "vllm 0.19.1", "H100", 550, False),
        ("Qwen3-8B-AWQ", "vllm 0.18.1", "H100", 550, True),
        ("Qwen3-30B-A3B-AWQ", "vllm 0.35.0", "H100", 580, False),
        ("Qwen3-8B-AWQ", "vllm 0.35.0", "B200", 580, True),
        ("Qwen3-8B-AWQ", "vllm 0.34.0", "B200", 580, False),
    ],
)
def test_marlin_needs_a_driver_for_its_ptx(judged, name, release, gpu, driver, fails):
    assert ("error driver-too-old" in judged(described(name), release, gpu=gpu, driver=driver)) == fails


def test_a_deprecated_method_needs_a_flag_only_where_the_release_says_so(judged):
    model, flag = described("Llama-3.1-405B-Instruct-FP8"), "--allow-deprecated-quantization"
    assert flag in judged(model, "vllm 0.14.0", "4.57.3")
    assert flag not in judged(model, "vllm 0.13.0", "4.57.3") + judged(described("Qwen3-8B-FP8"))


def gptq(**changes):
    return {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False} | changes


def compressed(actorder=None, **changes):
    weights = {"num_bits": 4, "type": "int", "group_size": 128, "actorder": actorder}
    return {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights}}} | changes


@pytest.mark.parametrize(
    ("table", "first_without"),
    [
        (gptq(), None),
        (gptq(desc_act=True), "0.30.0"),
        (gptq(desc_act=True, group_size=-1), None),
        (gptq(sym=False), "0.22.0"),
        (gptq(bits=3), "0.22.0"),
        (compressed("group"), "0.30.0"),
        (compressed("weight", sparsity_config={}), None),
        (compressed(sparsity_config={"targets": ["Linear"]}), "0.22.0"),
    ],
)
def test_a_release_may_keep_a_method_and_drop_a_way_of_packing(judged, table, first_without):
    model = described(DENSE, quantization_config=table)
    releases = ("0.21.0", "0.22.0", "0.29.0", "0.30.0", "0.35.0")
    refusing = (v for v in releases if "error quantization-unsupported" in judged(model, f"vllm {v}"))
    assert next(refusing, None) == first_without


@pytest.mark.parametrize(
    "model",
    [plain("BloomForCausalLM", "bloom"), plain("FalconForCausalLM", "falcon", alibi=True)],
    ids=["by type", "by config"],
)
def test_alibi_needs_flash_attention_2_even_on_hopper(judged, model):
    assert "needs FlashAttention 2" in judged(model, gpu="H100", driver=580)
    assert not judged(model, "vllm 0.34.0", gpu="H100", driver=580)


def test_rotary_settings_that_an_older_transformers_passes_over(judged):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 500000}}
    saved_by_5 = plain("LlamaForCausalLM", rope_theta=None, **rope)
    assert "does not read `rope_parameters`" in judged(saved_by_5, "vllm 0.11.2", "4.57.3")
    assert not judged(saved_by_5)
    assert not judged(plain("LlamaForCausalLM", rope_theta=500000, **rope), "vllm 0.11.2", "4.57.3")


def test_only_a_near_name_is_suggested(judged):
    assert "Did you mean Qwen3ForCausalLM" in judged(plain("Qwen3ForCasualLM"))
    assert "Did you mean" not in judged(plain("FrobnicatorForCausalLM"))


def test_extras_compilers_and_downloads(judged):
    audio = plain("Qwen2AudioForConditionalGeneration", "qwen2_audio", audio_config={})
    assert "error missing-extra: vllm[audio]" in judged(audio)
    packages = dict.fromkeys(["av", "scipy", "soundfile", "soxr", "mistral-common"], "1")
    assert "missing-extra" not in judged(audio, **packages)
    assert "TIKTOKEN_ENCODINGS_BASE" in judged(described("gpt-oss-20b"))
    linear = described("Qwen3-Next-80B-A3B-Instruct")
    assert "--gdn-prefill-backend triton" in judged(linear, "vllm 0.19.1", has_nvcc=False)
    assert "no-compiler" not in judged(linear, "vllm 0.19.1")


@pytest.mark.parametrize(
    ("gpu", "instead"),
    [
        ("A100", "FP8 cache with nvcc, and there is none. Use a stack that has nvcc."),
        ("L40S", "--attention-backend TRITON_ATTN"),
        ("RTX 5090", "--attention-backend TRITON_ATTN"),
        ("H100", None),
    ],
)
def test_a_checkpoints_fp8_cache_is_kept_from_flashinfer_where_there_is_no_nvcc(judged, gpu, instead):
    def said(has_nvcc, **cache):
        table = {"quant_method": "modelopt", "quant_algo": "NVFP4", **cache}
        return judged(described(DENSE, quantization_config=table), "vllm 0.19.1", gpu=gpu, has_nvcc=has_nvcc)

    found = said(False, kv_cache_quant_algo="FP8")
    assert instead in found if instead else "FP8 cache" not in found
    assert "FP8 cache" not in said(False) + said(True, kv_cache_quant_algo="FP8")


def test_a_checkpoints_fp8_cache_is_refused_on_turing_where_no_flag_undoes_it(judged):
    def said(release, **cache):
        table = {"quant_method": "modelopt", "quant_algo": "NVFP4", **cache}
        return judged(described(DENSE, quantization_config=table), release, gpu="T4")

    assert "error quantization-unsupported" in said("vllm 0.19.1", kv_cache_quant_algo="FP8")
    assert "error" not in said("vllm 0.19.1") + said("vllm 0.35.0", kv_cache_quant_algo="FP8")


def test_what_own_code_imports_counts_only_where_it_runs(judged, case, tmp_path):
    files = {
        "configuration_internvl_chat.py": "import os, strange\nfrom transformers.utils import Unheard\n",
        "modeling_internvl_chat.py": "import timm\nfrom transformers.utils import LossKwargs\n",
    }
    model = load_model(ModelRef.parse(model_folder(tmp_path, "InternVL2_5-8B", files)))
    native = judged(model, "lmdeploy 0.18.0")
    assert (
        "error" not in native
        and "warning missing-extra: configuration_internvl_chat.py imports strange" in native
    )
    assert "not judged: Whether transformers has transformers.utils.Unheard" in native
    older = judged(model, "lmdeploy 0.9.0", "4.56.1")
    assert "error missing-extra: timm" in older and "lacks transformers.utils.LossKwargs" in older
    assert better_transformers(case(model, "lmdeploy 0.9.0", "4.56.1")) == "transformers>=4.53.0,<=4.53.3"


def test_an_advisory_bounds_the_transformers_that_a_model_gets(case):
    gemma = plain("Gemma4ForConditionalGeneration", "gemma4")
    assert better_transformers(case(gemma, "vllm 0.27.0", "5.15.0")).startswith("transformers>=5.14")
    assert better_transformers(case(gemma, "vllm 0.28.0", "5.15.0")) is None


@pytest.mark.parametrize(
    ("transformers", "mistral", "faulty"),
    [("5.14.1", "1.11.0", True), ("5.14.1", "1.11.7", False), ("5.13.1", "1.11.0", False)],
)
def test_that_transformers_needs_a_newer_mistral_common(catalog, transformers, mistral, faulty):
    versions = {"vllm": "0.19.1", "transformers": transformers, "mistral-common": mistral}
    fixes = [a.fix.constraints for a in catalog.advisories if a.fix and packages_match(a.when, versions)]
    assert any("mistral-common" in constraint for fix in fixes for constraint in fix) == faulty


@pytest.mark.parametrize(
    ("name", "gpu", "needed", "used", "remark"),
    [
        ("Llama-3.1-405B-Instruct-FP8", "8x H20", 8, 8, "deprecated fbgemm_fp8"),
        ("Llama-3.1-405B-Instruct-FP8", "H20", 8, 8, "warning does-not-fit"),
        ("Llama-3.1-405B-Instruct-FP8", "2x H20", 8, 2, "error does-not-fit"),
        ("Llama-3.1-405B-Instruct-FP8", "7x H20", 7, 7, "with pipeline parallel 7"),
        ("Qwen3-8B-AWQ", "3x H100", 1, 3, "with data parallel 3"),
        ("Qwen3-30B-A3B", "A100 80GB", 1, 1, None),
        ("Qwen3-30B-A3B", "1x A100", 2, 1, "write 'A100 80GB'"),
        ("Qwen2.5-VL-7B-Instruct", "8x H100", 1, 8, "28 heads"),
        ("gpt-oss-20b", "1x RTX 4080", 1, 1, "barely fits"),
        ("DeepSeek-V3", "16x H100", 16, 16, None),
        ("Qwen3-8B-AWQ", "sm_90", None, 1, "not judged: Whether the model fits"),
    ],
)
def test_how_many_cards(judged, case, catalog, name, gpu, needed, used, remark):
    placed = placement(case(described(name)), catalog.gpus.parse(gpu))
    assert (placed.gpus_needed, placed.gpus_used) == (needed, used)
    lines = judged(described(name), gpu=gpu)
    assert remark in lines if remark else not lines


def test_the_context_is_the_longest_that_fits(case, catalog):
    model, gpu = described("InternVL2_5-8B"), catalog.gpus.parse("A10")
    room = budget_of(case(model), gpu).cache(Layout())
    context = placement(case(model), gpu).max_context
    assert context < model.context
    assert 0 <= room / model.kv_bytes_per_token - context < 256


@pytest.mark.parametrize(("gpu", "refused"), [("A100", True), ("H100", False)])
def test_every_sglang_refuses_fp8_experts_before_ada(judged, gpu, refused):
    for release in ("sglang 0.5.10.post1", "sglang 0.5.23"):
        said = judged(described("DeepSeek-V3"), release, "5.3.0", gpu=gpu)
        assert any(line.startswith("error") and "fp8e4nv" in line for line in said.splitlines()) == refused
