"""A Service: what a user wants served."""

from __future__ import annotations

from msgspec import Struct

from envbuild.errors import EnvbuildError
from envbuild.hardware.gpus import Gpu
from envbuild.models.description import ModelDescription
from envbuild.models.ref import EXAMPLE, ModelRef
from envbuild.service.own import OwnSetup


class Service(Struct, frozen=True):
    """One model on one kind of card. With no `gpu.count`, it gets the fewest cards that hold it."""

    gpu: Gpu
    model: ModelRef = EXAMPLE
    described: ModelDescription | None = None
    """Without it, the model gets only the flags that the stack has for every model."""
    own: OwnSetup = OwnSetup()

    @classmethod
    def of(cls, described: ModelDescription, gpu: Gpu, own: OwnSetup) -> Service:
        return cls(gpu, described.ref, described, own)


def try_to_describe(model: ModelRef, offline: bool = False) -> tuple[ModelDescription | None, str | None]:
    """The description, or else why there is none. Engines also serve models that we cannot read here."""
    from envbuild.models.load import load_model

    try:
        return load_model(model, offline), None
    except EnvbuildError as error:
        return None, error.message
