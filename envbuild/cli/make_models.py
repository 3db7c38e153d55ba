"""What `make` tells a person of a model."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envbuild.image.options import image_tag
from envbuild.stack.record import Record, Support

if TYPE_CHECKING:
    from envbuild.make.outcome import ModelPlan

_BASES = {
    "files": "from its files",
    "dimensions": "computed from its dimensions",
    "lower-bound": "or more: its config describes only a part",
}


def model_rows(plan: ModelPlan, record: Record) -> Iterator[tuple[str, str]]:
    model = plan.model
    number_format = model.quantization.method if model.quantization else model.dtype
    parts = [model.architecture or model.model_type, number_format, *model.modalities[1:]]
    yield "Model", ", ".join(filter(None, parts)) or "not described"
    if model.weights:
        yield "Weights", f"{model.weights.bytes / 2**30:.1f} GiB, {_BASES[model.weights.basis]}"
    if model.kv_bytes_per_token:
        yield "KV cache", f"{model.kv_bytes_per_token / 1024:g} KiB a token"
    if plan.gpus_needed:
        yield "GPUs", f"{plan.gpus_needed} needed, {plan.gpus_used} used"
    if plan.max_context:
        extent = "all that the model has" if plan.max_context == model.context else "an estimate"
        yield "Context", f"{plan.max_context:,} tokens, {extent}"
    yield "Once built", run_line(plan, record)


def run_line(plan: ModelPlan, record: Record) -> str:
    """The stack's line with the model's flags, and with its folder mounted."""
    from envbuild.image.run_line import docker_run_line
    from envbuild.models.fetch import local_model

    arch, image = plan.gpu.arch, image_tag(record)
    for_model = replace(record, archs={str(arch): Support(serve_args=plan.serve_args, env=plan.env)})
    local = local_model(str(plan.model.folder)) if plan.model.folder else None
    if local is None:
        return docker_run_line(for_model, image, arch, plan.model.name)
    words = shlex.split(docker_run_line(for_model, image, arch, local.inside))
    added = [word for inside, outside in local.mounts().items() for word in ("-v", f"{outside}:{inside}:ro")]
    if reader := local.reader():
        added += ["--user", reader]
    position = words.index(image)
    return shlex.join([*words[:position], *added, *words[position:]])
