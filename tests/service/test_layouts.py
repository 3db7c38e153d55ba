"""A model gets all the cards that were named, in a layout that its engine can start."""

import pytest
from msgspec.structs import replace

from envbuild.errors import InputError
from envbuild.findings import errors
from envbuild.hardware.detect import counted, detect
from envbuild.models.config import Config
from envbuild.models.description import Draft
from envbuild.models.draft import draft_kind
from envbuild.rules.models.judge import budget_of
from envbuild.rules.models.layout import Layout
from envbuild.service.cases import ModelCases
from envbuild.service.judge import judge_launch
from envbuild.service.plan import case_of, plan_launch
from tests.service.test_fitting_lines import DENSE, GIB, planned, value
from tests.support.models import config_of, described

VLLM, SGLANG, LMDEPLOY = "vllm 0.19.1", "sglang 0.5.10", "lmdeploy 0.18.0"
IN_BLOCKS = {"quantization_config": config_of("DeepSeek-V3")["quantization_config"]}
NARROW_EXPERTS = described("Qwen3-30B-A3B", moe_intermediate_size=1536, **IN_BLOCKS)
NARROW_SHARED = described("Qwen3-Next-80B-A3B-Instruct", **IN_BLOCKS)
ODD_HEADS = described("Qwen2.5-VL-7B-Instruct")
HUGE = described("DeepSeek-V3")
MOE = described("Qwen3-30B-A3B")


@pytest.fixture(scope="module")
def cases(catalog):
    return ModelCases(catalog)


def start(cases, model, release, cards, own=""):
    launch = planned(cases, model, release, cards, own=tuple(own.split()))
    return launch, [f for f in judge_launch(launch, cases).findings if f.code == "tensor-parallel"]


def layout_flags(launch):
    words = " ".join(launch.chosen).split("--")
    return " ".join(
        f"--{word.strip()}" for word in words if any(p in word for p in ("parallel", "p-size", "nodes"))
    )


@pytest.mark.parametrize(
    ("model", "release", "cards", "flags", "cause"),
    [
        (
            NARROW_EXPERTS,
            VLLM,
            8,
            "--tensor-parallel-size 8 --enable-expert-parallel",
            "experts' width of 1,536",
        ),
        (NARROW_EXPERTS, SGLANG, 8, "--tp-size 8 --ep-size 8", "12 quantised blocks"),
        (NARROW_EXPERTS, VLLM, 4, "--tensor-parallel-size 4", None),
        (NARROW_SHARED, SGLANG, 8, "--tp-size 4 --dp-size 2", "experts' width of 512"),
        (ODD_HEADS, VLLM, 8, "--tensor-parallel-size 4 --data-parallel-size 2", "28 heads"),
        (HUGE, VLLM, 16, "--tensor-parallel-size 8 --pipeline-parallel-size 2 --nnodes 2", None),
        (HUGE, SGLANG, 16, "--tp-size 16 --nnodes 2", None),
    ],
)
def test_every_card_is_used_and_the_true_cause_is_named(cases, model, release, cards, flags, cause):
    launch, found = start(cases, model, release, f"{cards}x H100")
    assert (launch.gpus, layout_flags(launch)) == (cards, flags)
    assert [(f.severity, cause in f.message) for f in found] == ([("note", True)] if cause else [])
    assert model is ODD_HEADS or not any("heads" in f.message for f in found)


def test_whole_experts_get_a_kernel_that_needs_no_compiler(cases):
    """vLLM's first choice there made a trial of 0.19.1 stop for lack of nvcc."""
    assert "--moe-backend" in start(cases, NARROW_EXPERTS, VLLM, "8x H100")[0].flags
    assert "--moe-backend" not in start(cases, NARROW_EXPERTS, VLLM, "4x H100")[0].flags


def test_plain_experts_on_sm_120_do_not_wait_for_nvcc(cases):
    assert "--moe-backend triton" in " ".join(start(cases, MOE, "vllm 0.35.0", "RTX PRO 6000")[0].flags)
    assert "--moe-backend" not in start(cases, MOE, VLLM, "RTX PRO 6000")[0].flags


def test_the_cards_that_nvidia_smi_shows_are_in_one_machine(cases, tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\n" + "echo 'NVIDIA H100 80GB HBM3, 580.65.06, 9.0, 81559 MiB'\n" * 16)
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (here,), named = counted(detect(cases.catalog.gpus)), planned(cases, HUGE, VLLM, "16x H100")
    launch = plan_launch(replace(named.service, gpu=here), named.record, cases)
    assert (launch.layout.tensor, launch.nodes, named.nodes) == (16, 1, 2)


def test_a_model_with_a_draft_gets_no_stages(cases):
    drafted = replace(HUGE, draft=Draft(DENSE.ref, draft_kind("m", Config({}, ""))))
    layout = planned(cases, drafted, VLLM, "16x H100").layout
    assert (layout.tensor, layout.pipeline, layout.nodes) == (16, 1, 2)


def test_stages_replace_copies_that_would_not_fit(cases):
    assert start(cases, DENSE, VLLM, "3x H100")[0].layout.data == 3
    assert start(cases, DENSE, VLLM, "3x T4")[0].layout.pipeline == 3


@pytest.mark.parametrize(
    ("model", "release", "cards", "used", "severity", "cause"),
    [
        (NARROW_EXPERTS, "vllm 0.7.3", "8x H100", 8, "note", "experts' width"),
        (ODD_HEADS, LMDEPLOY, "8x H100", 4, "warning", "28 heads"),
        (MOE, VLLM, "12x H100", 8, "warning", "whole machines of 8"),
        (HUGE, LMDEPLOY, "16x H100", 8, "error", "on one machine only"),
        (HUGE, "vllm 0.10.2", "16x H100", 8, "error", "on one machine only"),
    ],
)
def test_what_a_release_cannot_do_is_named(cases, model, release, cards, used, severity, cause):
    launch, (finding,) = start(cases, model, release, cards)
    assert (launch.gpus, finding.severity) == (used, severity) and cause in finding.message


@pytest.mark.parametrize(
    ("model", "release", "cards", "own", "added", "gpus", "nodes"),
    [
        (DENSE, VLLM, "8x H100", "-dp 8", "", 8, 1),
        (DENSE, VLLM, "8x H100", "--pipeline_parallel_size=2", "--tensor-parallel-size 4", 8, 1),
        (DENSE, VLLM, "H100", "-pp 2", "", 2, 1),
        (DENSE, VLLM, "H100", "-tp 2 -dp 2", "", 4, 1),
        (NARROW_EXPERTS, VLLM, "8x H100", "-tp 8", "--enable-expert-parallel", 8, 1),
        (NARROW_EXPERTS, VLLM, "8x H100", "-ep", "--tensor-parallel-size 8", 8, 1),
        (HUGE, VLLM, "16x H100", "-tp 16", "--nnodes 2", 16, 2),
        (HUGE, VLLM, "16x H100", "--nnodes 1", "--tensor-parallel-size 16", 16, 1),
        (HUGE, VLLM, "16x H100", "--nnodes 4", "--tensor-parallel-size 4 --pipeline-parallel-size 4", 16, 4),
        (HUGE, VLLM, "16x H100", "-tp 16 --nnodes 2 --node-rank 1", "", 8, 1),
        (HUGE, SGLANG, "8x B200", "--tp 8 --dp 8 --enable-dp-attention", "", 8, 1),
        (HUGE, VLLM, "8x GB200", "", "--tensor-parallel-size 4 --pipeline-parallel-size 2 --nnodes 2", 8, 2),
    ],
)
def test_the_users_own_flags_are_completed(cases, model, release, cards, own, added, gpus, nodes):
    launch, found = start(cases, model, release, cards, own)
    assert (layout_flags(launch), launch.gpus, launch.nodes) == (added, gpus, nodes)
    assert not [f for f in found if f.severity != "note"]


@pytest.mark.parametrize(
    ("model", "own", "cause"),
    [
        (ODD_HEADS, "-tp 8", "28 heads"),
        (NARROW_EXPERTS, "-tp 8 --no-enable-expert-parallel", "experts' width"),
        (NARROW_EXPERTS, "-tp 1 -dp 8 --no-enable-expert-parallel", "experts' width"),
        (DENSE, "-tp 8 --nnodes 3", "evenly over 3 machines"),
        (DENSE, "-tp 1 -pp 64", "36 layers"),
        (DENSE, "-pp 16", "your own flags"),
        (DENSE, "-tp 1024 -dp 1024", "your own flags"),
    ],
)
def test_an_own_layout_that_cannot_start_is_refused(cases, model, own, cause):
    (finding,) = errors(start(cases, model, VLLM, "8x H100", own)[1])
    assert cause in finding.message


@pytest.mark.parametrize("size", ["0", "two", "1" * 5000])
def test_a_size_must_be_a_count(cases, size):
    with pytest.raises(InputError, match="--pipeline-parallel-size takes a whole number"):
        start(cases, DENSE, VLLM, "8x H100", f"-pp {size}")


def test_each_layout_has_its_own_memory(cases):
    launch, _ = start(cases, HUGE, VLLM, "16x H100")
    budget = budget_of(case_of(launch.service, launch.record, cases), launch.service.gpu)
    split, staged = Layout(16), Layout(8, pipeline=2)
    assert budget.weights(split) == pytest.approx(HUGE.weight_bytes / 16, rel=0.01)
    assert budget.weights(split) < budget.weights(staged) < 1.1 * budget.weights(split)
    # A latent cache is copied within a stage, which has 31 of the 61 layers.
    assert budget.sequence(1000, staged) == budget.sequence(1000, split) * 31 / 61
    assert budget.weights(Layout(8, data=2)) == budget.weights(Layout(8))
    # Each card has its own attention and embeddings, which are about 17 billion parameters.
    shared = budget.weights(Layout(data=16, expert_groups=16, shares_experts=True))
    assert 14 * GIB < shared - budget.weights(split) < 19 * GIB


class TestMemoryThatIsTheHostsToo:
    @pytest.mark.parametrize("release", ["vllm 0.35.0", SGLANG])
    @pytest.mark.parametrize("card", ["GB10", "sm_121", "Jetson Thor"])
    def test_is_not_all_taken(self, cases, release, card):
        launch = planned(cases, DENSE, release, card)
        assert 0.5 <= float(value(launch, "memory_share")) <= 0.8
        undescribed = plan_launch(type(launch.service)(launch.service.gpu), launch.record, cases)
        assert value(undescribed, "memory_share") == value(launch, "memory_share")
        assert value(planned(cases, DENSE, release, "GH200"), "memory_share") is None

    def test_holds_for_a_share_of_what_the_weights_leave(self, cases):
        launch = planned(cases, MOE, LMDEPLOY, "GB10")
        total = launch.service.gpu.memory_mib << 20
        taken = MOE.weight_bytes + float(value(launch, "memory_share")) * (total - MOE.weight_bytes)
        assert 0.6 * total < taken < 0.8 * total

    def test_refuses_a_model_unless_the_user_gives_it_more(self, cases):
        large = described("Qwen3-30B-A3B", num_hidden_layers=80)
        (refusal,) = errors(judge_launch(planned(cases, large, VLLM, "1x GB10"), cases).findings)
        assert "left to the host" in refusal.message
        launch = planned(cases, large, VLLM, "1x GB10", own=("--gpu-memory-utilization=0.9",))
        assert not errors(judge_launch(launch, cases).findings)
        assert "--gpu-memory-utilization" not in launch.chosen
        assert planned(cases, large, VLLM, "2x GB10").nodes == 2


@pytest.mark.parametrize(
    ("model", "release", "flags"),
    [
        (HUGE, "vllm 0.35.0", "--moe-backend triton"),
        (described("gpt-oss-20b"), "vllm 0.35.0", "--moe-backend triton"),
        (HUGE, VLLM, None),
        (MOE, "sglang 0.5.23", "--moe-runner-backend triton"),
        (described("gpt-oss-20b"), "sglang 0.5.23", "--moe-runner-backend marlin"),
        (described("DeepSeek-V3", expert_dtype="fp4"), "vllm 0.35.0", None),
    ],
)
def test_experts_on_sm_100_get_a_kernel_that_is_not_fetched(cases, model, release, flags):
    launch = planned(cases, model, release, "8x B200")
    assert flags in " ".join(launch.flags) if flags else "--moe" not in " ".join(launch.flags)
    assert any("fetches TensorRT" in each for each in judge_launch(launch, cases).not_judged) == (not flags)
