"""The options about a Kubernetes pod, which `job` and `export` share."""

from __future__ import annotations

from typing import Annotated

from typer import Option

ModelClaim = Annotated[
    str | None, Option("--model-claim", metavar="NAME", help="A volume claim that holds the model.")
]
EnvSecret = Annotated[
    str | None, Option("--env-secret", metavar="NAME", help="A Secret of variables, such as HF_TOKEN.")
]
PullSecret = Annotated[
    str | None, Option("--pull-secret", metavar="NAME", help="A Secret with the registry's login.")
]
RuntimeClass = Annotated[
    str | None, Option("--runtime-class", metavar="NAME", help="Where NVIDIA's is not the default.")
]
Cpus = Annotated[int | None, Option("--cpus", metavar="N", min=1, help="CPUs for each server.")]
Memory = Annotated[int | None, Option("--memory", metavar="GIB", min=1, help="Host memory for each server.")]
