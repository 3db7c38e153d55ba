"""What `make` tells a person of a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from envbuild.image.options import image_tag

if TYPE_CHECKING:
    from envbuild.make.outcome import ModelPlan

_BASES = {
    "files": "from its files",
    "dimensions": "computed from its dimensions",
    "lower-bound": "or more: its config describes only a part",
}


def model_rows(plan: ModelPlan) -> Iterator[tuple[str, str]]:
    model = plan.model
    number_format = model.quantization.method if model.quantization else model.dtype
    parts = [model.architecture or model.model_type, number_format, *model.modalities[1:]]
    yield "Model", ", ".join(filter(None, parts)) or "not described"
    if model.weights and model.weight_bytes:
        yield "Weights", f"{model.weight_bytes / 2**30:.1f} GiB, {_BASES[model.weights.basis]}"
    if model.kv_bytes_per_token:
        yield "KV cache", f"{model.kv_bytes_per_token / 1024:g} KiB a token"
    if plan.gpus_needed:
        yield "GPUs", f"{plan.gpus_needed} needed, {plan.gpus_used} used"
    if plan.max_context:
        extent = "all that the model has" if plan.max_context == model.context else "an estimate"
        yield "Context", f"{plan.max_context:,} tokens, {extent}"
    yield "Once built", run_line(plan)


def run_line(plan: ModelPlan) -> str:
    from envbuild.service.lines import docker_run_line

    return docker_run_line(plan.launch, image_tag(plan.launch.record))
