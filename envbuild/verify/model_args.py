"""The flags and variables that serve the user's model: those that `make --model` prints."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError
from envbuild.hardware.gpus import Gpu
from envbuild.make.models.plan import ModelJudge
from envbuild.models.description import ModelDescription
from envbuild.rules.models.knowledge import ModelKnowledge
from envbuild.stack.record import Record, Support


def check_can_split(record: Record, count: int, catalog: Catalog) -> None:
    if count > 1 and ModelKnowledge(catalog).data(record.package).serving.split == "none":
        raise InputError("usage", f"{record.engine} serves on one device, so it takes no --gpu-count.")


def support_for(
    record: Record, gpu: Gpu, count: int, model: ModelDescription | None, may_run_code: bool, catalog: Catalog
) -> Support | None:
    """The stack's own for `gpu`, with what the model needs on exactly `count` cards."""
    support = record.archs.get(str(gpu.arch))
    if support is None or record.engine not in catalog.engines:
        return support
    judge = ModelJudge(catalog)
    serving = judge.knowledge.data(record.package).serving
    args, env = list(support.serve_args), support.env
    if model:
        # The server is given a folder, which has no revisions.
        plan = judge.plan(
            dataclasses.replace(model, revision=None), record, dataclasses.replace(gpu, count=count)
        )
        args = [word for word in plan.serve_args if may_run_code or word != serving.trust_flag]
        env = plan.env
    if serving.split_flag in args:
        at = args.index(serving.split_flag)
        del args[at : at + 2]
    if serving.split_flag and count > 1:
        args += [serving.split_flag, str(count)]
    return replace(support, serve_args=tuple(args), env=env)
