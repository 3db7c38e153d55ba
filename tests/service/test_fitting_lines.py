"""The line suits the kind of model and the card's memory. The releases are past ones, on made-up stacks."""

import pytest
from msgspec.structs import replace

from envbuild.catalog.catalog import load_catalog
from envbuild.errors import InputError
from envbuild.findings import errors
from envbuild.paths import shipped_root
from envbuild.rules.models.judge import budget_of, judge_model
from envbuild.service.cases import ModelCases
from envbuild.service.own import OwnSetup
from envbuild.service.plan import case_of, plan_launch
from envbuild.service.service import Service
from envbuild.stack.record import Support
from envbuild.stack.store import read_stack
from tests.support.models import described

GIB = 1 << 30
BACKEND = "--attention-backend"
DENSE = described("Qwen3-8B-AWQ", quantization_config=None)
LATENT = described("DeepSeek-V3", num_hidden_layers=4)
INDEXED = {"num_hidden_layers": 4, "index_topk": 2048, "index_head_dim": 128}
SPARSE = described("DeepSeek-V3", **INDEXED)
HYBRID = described("Qwen3-Next-80B-A3B-Instruct", num_experts=128)


def quantized(table, name="Qwen3-8B-AWQ"):
    return described(name, quantization_config=table)


def eight_bits(kind):
    group = {"weights": {"num_bits": 8, "type": kind}, "input_activations": {"num_bits": 8}}
    return {"quant_method": "compressed-tensors", "config_groups": {"g": group}}


@pytest.fixture(scope="module")
def cases(catalog):
    return ModelCases(catalog)


def planned(cases, model, release, card, stack_flags=(), has_nvcc=True, own=()):
    engine, version = release.split()
    gpu = cases.catalog.gpus.parse(card)
    record = read_stack(min(shipped_root().glob(f"lockfiles/{engine}-*-x86_64.toml"))).record
    record = replace(
        record,
        version=version,
        wheels=tuple(
            replace(pin, version=version, sha256="0" * 64) for pin in record.wheels if pin.name == engine
        ),
        archs={str(gpu.arch): Support(serve_args=stack_flags)},
        runtime=replace(record.runtime, compilers=("nvcc",) if has_nvcc else ()),
    )
    return plan_launch(Service.of(model, gpu, OwnSetup(own)), record, cases)


def value(launch, role):
    return launch.options.value_in(role, launch.flags)


def cache(cases, launch):
    case = case_of(launch.service, launch.record, cases)
    return budget_of(case, launch.service.gpu).cache(launch.layout)


@pytest.mark.parametrize(
    ("model", "release", "of_stack", "has_nvcc", "expected"),
    [
        (DENSE, "vllm 0.19.1", "TRITON_ATTN", False, ["TRITON_ATTN"]),
        (LATENT, "vllm 0.19.1", "TRITON_ATTN", False, ["TRITON_MLA"]),
        (LATENT, "vllm 0.35.0", None, True, ["CUTLASS_MLA"]),
        (SPARSE, "vllm 0.35.0", None, True, []),
        (DENSE, "sglang 0.5.23", "flashinfer", True, ["flashinfer"]),
        (described("gpt-oss-20b"), "sglang 0.5.23", "flashinfer", True, ["triton"]),
        (SPARSE, "sglang 0.5.23", "flashinfer", True, []),
    ],
    ids=range(7),
)
def test_the_attention_back_end_suits_the_model(cases, model, release, of_stack, has_nvcc, expected):
    flags = planned(cases, model, release, "B200", (BACKEND, of_stack) if of_stack else (), has_nvcc).flags
    assert [flags[index + 1] for index, word in enumerate(flags) if word == BACKEND] == expected
    assert of_stack in expected or of_stack not in flags


def test_int8_activations_avoid_cutlass_only_on_blackwell(cases):
    model = quantized(eight_bits("int"))
    for version, name in (
        ("0.19.1", "CutlassInt8ScaledMMLinearKernel"),
        ("0.36.0", "CutlassInt8LinearKernel"),
    ):
        assert name in planned(cases, model, f"vllm {version}", "RTX 5090").env["VLLM_DISABLED_KERNELS"]
    assert not planned(cases, model, "vllm 0.19.1", "H100").env


SHARED_INDEX = described("DeepSeek-V3", **INDEXED, index_topk_freq=4, index_skip_topk_offset=3)
WEIGHT_ONLY = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"mlp": {"quant_algo": "W4A16_NVFP4"}}}
WIDE = described("Qwen3-8B-AWQ", global_head_dim=512)
FP8_EXPERTS = quantized(eight_bits("float"), "Qwen3-30B-A3B")


@pytest.mark.parametrize(
    ("model", "refused", "cause", "accepted"),
    [
        (SPARSE, "vllm 0.19.1 H100", "DeepGEMM", "vllm 0.20.0 H100"),
        (SPARSE, "vllm 0.35.0 A100", "sparse attention", "vllm 0.35.0 H200"),
        (SPARSE, "sglang 0.5.23 A100", "sparse attention", "sglang 0.5.23 H200"),
        (WIDE, "vllm 0.19.1 T4", "shared memory", "vllm 0.19.1 L4"),
        (FP8_EXPERTS, "sglang 0.5.10.post1 L40S", "shared memory", "sglang 0.5.14 L40S"),
        (quantized(eight_bits("int")), "vllm 0.11.2 B200", "INT8", "vllm 0.13.0 B200"),
        (SHARED_INDEX, "vllm 0.22.0 H200", "ignores `index_skip_topk_offset`", "vllm 0.23.0 H200"),
        (SHARED_INDEX, "sglang 0.5.12 H200", "ignores `index_skip_topk_offset`", "sglang 0.5.13 H200"),
        (quantized(WEIGHT_ONLY), "vllm 0.21.0 H100", "W4A16_NVFP4 layers", "vllm 0.22.0 H100"),
    ],
    ids=range(9),
)
def test_a_set_up_that_cannot_work_is_refused(cases, model, refused, cause, accepted):
    def problems(set_up):
        engine, version, card = set_up.split()
        case = cases.of_release(model, cases.catalog.engine(engine), version, None)
        return errors(
            judge_model(model, case.subject, [cases.catalog.gpus.parse(card)], cases.knowledge).findings
        )

    assert any(cause in finding.message and finding.remedy for finding in problems(refused))
    assert not problems(accepted)


@pytest.mark.parametrize(
    ("release", "card", "own", "logged"),
    [
        ("vllm 0.19.0", "H100", ("--gpu-memory-utilization", "0.95"), 57.5),
        ("vllm 0.19.1", "A100 40GB", (), 19.36),
        ("vllm 0.33.0", "RTX 4090", (), 4.56),
        ("vllm 0.11.2", "A10G", (), 2.78),
    ],
)
def test_the_cache_is_a_little_less_than_real_cards_had(cases, release, card, own, logged):
    assert 0 < logged - cache(cases, planned(cases, DENSE, release, card, own=own)) / GIB < 0.6


def test_the_share_follows_the_release(cases):
    sizes = [cache(cases, planned(cases, DENSE, f"vllm {v}", "H200")) for v in ("0.19.1", "0.33.0", "0.34.0")]
    assert sizes[0] + GIB < sizes[1] < sizes[2] - 6 * GIB


@pytest.mark.parametrize(("model", "backend"), [("DeepSeek-V3", "triton"), ("gpt-oss-20b", "marlin")])
def test_quantised_experts_on_sm_100_do_without_a_missing_nvcc(cases, model, backend):
    def line(has_nvcc):
        return " ".join(planned(cases, described(model), "vllm 0.19.1", "8x B200", has_nvcc=has_nvcc).flags)

    assert f"--moe-backend {backend}" in line(False) and "--moe-backend" not in line(True)


@pytest.mark.parametrize(
    ("release", "card", "flag", "is_there"),
    [
        ("vllm 0.35.0", "8x A100 80GB", "--kv-cache-dtype bfloat16", True),
        ("vllm 0.35.0", "8x H200", "--kv-cache-dtype", False),
        ("vllm 0.19.1", "8x H200", "--moe-backend triton", True),
    ],
)
def test_modelopts_latent_mixture_gets_a_cache_and_experts_that_run(cases, release, card, flag, is_there):
    table = {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    launch = planned(
        cases, described("DeepSeek-V3", quantization_config=table), release, card, has_nvcc=False
    )
    assert (flag in " ".join(launch.flags)) == is_there


def test_the_engine_chooses_a_context_that_is_in_doubt(cases):
    def context(model, release, card):
        return value(planned(cases, model, release, card), "context")

    assert context(DENSE, "vllm 0.19.1", "H100") is None
    assert context(DENSE, "vllm 0.19.1", "A10G") == "auto"
    assert 2048 < int(context(DENSE, "vllm 0.13.0", "A10G")) < 20224
    unstated = described("Qwen3-8B-AWQ", max_position_embeddings=None)
    assert context(unstated, "vllm 0.19.1", "H100") == "auto"


def test_a_hybrid_runs_no_more_sequences_than_it_has_states(cases):
    launch = planned(cases, HYBRID, "vllm 0.35.0", "H100")
    assert 0 <= cache(cases, launch) / HYBRID.shape.state_bytes() - int(value(launch, "batch")) < 8
    assert value(planned(cases, HYBRID, "vllm 0.35.0", "B200"), "batch") is None
    assert value(planned(cases, HYBRID, "sglang 0.5.23", "H100"), "batch") is None
    own = ("--max-num-seqs", "2000")
    assert planned(cases, HYBRID, "vllm 0.35.0", "H100", own=own).flags.count(own[0]) == 1


@pytest.mark.parametrize("share", ["nan", "7", "-1", "most"])
def test_a_share_that_is_none_changes_nothing(cases, share):
    launch = planned(cases, DENSE, "vllm 0.19.1", "A10G", own=(f"--gpu-memory-utilization={share}",))
    assert launch.max_context == planned(cases, DENSE, "vllm 0.19.1", "A10G").max_context


def with_overlay(folder, text):
    (folder / "models").mkdir()
    (folder / "models/vllm.toml").write_text(f"format = 1\n{text}")
    return ModelCases(load_catalog([folder]))


def test_an_overlay_with_one_reserve_for_everything_keeps_its_meaning(tmp_path):
    tight = 'tight = { serve_args = ["--small"], memory_share = 0.95, reserve_mib = 768 }'
    cases = with_overlay(tmp_path, f"[serving]\nmemory_share = 0.7\nreserve_mib = 2048\n{tight}")
    launch = planned(cases, DENSE, "vllm 0.35.0", "H100")
    assert cache(cases, launch) == pytest.approx(0.7 * 79 * GIB - 2 * GIB - DENSE.weight_bytes, rel=0.01)
    small = planned(cases, DENSE, "vllm 0.35.0", "A10")
    assert "--small" in small.flags and value(small, "context") == str(small.max_context)


@pytest.mark.parametrize("setting", ["memory_shar = 0.5", "memory_share = 2"])
def test_a_wrong_figure_for_some_releases_is_named(tmp_path, setting):
    cases = with_overlay(tmp_path, f"[[serving.when]]\nset = {{ {setting} }}")
    with pytest.raises(InputError, match=r"vllm\.toml.*memory_shar"):
        cases.knowledge.data("vllm")
