"""The plans that the probe program is given."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import arch_matches, version_matches
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpus import Gpu
from envbuild.models.description import ModelDescription
from envbuild.models.ref import EXAMPLE, PINNED_EXAMPLE, ModelRef
from envbuild.models.standin.folder import Dummy
from envbuild.models.use import AS_IT_IS, Use
from envbuild.probe.plan import Contents, Plan, Script, Serve, Target
from envbuild.service.cases import ModelCases
from envbuild.service.judge import refuse_unserved
from envbuild.service.launch import Launch
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.simulator.choice import machine_for, occasions_of, switches_for
from envbuild.simulator.machine import Machine
from envbuild.stack.recipe import COMPAT_VARIABLE
from envbuild.stack.record import Record, Support
from envbuild.trial.settle import settle, stored
from envbuild.trial.shipped import Shipped
from envbuild.verify.misrecorded import true_hashes
from envbuild.verify.options import VerifyOptions


class Planner(Struct, frozen=True, dict=True):
    """`entry_point` is the image's, so that what is checked is what `docker run` will start.

    A `model` is named by its absolute path in the container, or is a hub model to download there.
    """

    record: Record
    options: VerifyOptions
    image_id: str | None
    entry_point: Sequence[str]
    catalog: Catalog
    out: Path | None = None
    """Where `make --try` left its trials."""

    @cached_property
    def _cases(self) -> ModelCases:
        return ModelCases(self.catalog)

    def launch(
        self,
        gpu: Gpu,
        described: ModelDescription | None = None,
        may_run_code: bool = False,
        use: Use = AS_IT_IS,
    ) -> Launch:
        """As `make` plans it, but that the engine is given a folder, and our own model is kept small."""
        own = self.options.own
        if self.options.model is None:
            own = replace(own, serve_args=(*self.record.runtime.smoke_args, *own.serve_args))
        service = Service(gpu, described.ref if described else EXAMPLE, described, own, use)
        launch = plan_launch(service, self.record, self._cases)
        launch.refuse_several_machines()
        refuse_unserved(launch, self._cases)
        if may_run_code and launch.lacks_consent:
            trusting = replace(service, own=replace(own, trust_remote_code=True))
            launch = plan_launch(trusting, self.record, self._cases)
        own_trials = stored(self.out, None) if self.out else lambda _: None
        return settle(launch, own_trials, self._cases, Shipped(self.catalog).asking(None)).launch

    def loading(self, archs: Sequence[str]) -> Plan:
        runtime = self.record.runtime
        contents = Contents(
            packages=self.record.versions,
            imports=list(runtime.probe.imports),
            compilers=list(runtime.compilers),
            env=runtime.probe.env,
            cuda=self.record.cuda is not None,
            true_hashes=true_hashes(self.record, self.catalog),
        )
        launches = [self.launch(self.catalog.gpus.of_arch(Arch.named(arch))) for arch in archs]
        return dataclasses.replace(self._plan(launches), contents=contents)

    def serving(self, launch: Launch, model: ModelRef) -> Plan:
        return dataclasses.replace(self._plan([launch]), serve=self._serve(launch, model))

    def rehearsing(
        self, launch: Launch, model: ModelRef, machine: Machine, compile_jobs: int, dummy: Dummy | None = None
    ) -> Plan:
        """With a `dummy`, `model` is its folder."""
        target = self._target(launch.without_parsers() if dummy and "tokenizer" in dummy.supplied else launch)
        args: list[str] = []
        env = {"MAX_JOBS": str(compile_jobs)}
        if self.record.compat:  # The real libcuda must not come before the stand-in.
            env[COMPAT_VARIABLE] = ""
        for switch in switches_for(self.record, machine, self.catalog, occasions_of(dummy)):
            args += switch.serve_args
            env |= switch.env
        target = dataclasses.replace(
            target, args=[*args, *target.args], env={**env, **target.env}, machine=machine
        )
        serve = dataclasses.replace(
            self._serve(launch, model), simulated=True, media=list(dummy.media if dummy else ())
        )
        return dataclasses.replace(self._plan([launch]), targets=[target], serve=serve)

    def _plan(self, launches: Sequence[Launch]) -> Plan:
        """They differ only in their GPUs."""
        record, options = self.record, self.options
        return Plan(
            targets=list(map(self._target, launches)),
            command=[*self.entry_point, *launches[0].model_args],
            timeout=options.timeout,
            subject={
                "stack": record.name,
                "stack_id": record.stack_id,
                "image_id": self.image_id,
                "model": options.model or str(PINNED_EXAMPLE),
                "own_setup": list(options.own_setup),
            },
        )

    def _serve(self, launch: Launch, model: ModelRef) -> Serve:
        runtime, served = self.record.runtime, launch.service.served
        by_id = (ref.name for ref, inside in served.use.companions() if inside not in launch.companions)
        return Serve(
            model.name,
            runtime.port,
            runtime.health,
            model.revision,
            task=served.task,
            adapters=list(launch.adapter_names),
            companions=[name for name in by_id if not name.startswith("/")],
        )

    def _target(self, launch: Launch) -> Target:
        record, arch = self.record, launch.arch
        libraries = record.archs.get(str(arch), Support()).libraries
        target = Target(
            str(arch),
            [*launch.chosen, *launch.companion_flags, *launch.own_flags],
            launch.env,
            list(libraries),
        )
        if arch.is_cpu:
            return target
        engine = self.catalog.engines.get(record.engine)
        return dataclasses.replace(
            target,
            scripts=_scripts(record, arch),
            machine=machine_for(record, self.catalog.gpus.of_arch(arch), None, self.catalog),
            triton=engine is None or arch_matches(engine.triton_gpus, arch),
        )


def _scripts(record: Record, arch: Arch) -> list[Script]:
    """A stack without nvcc has flags that keep the engine away from these compilers."""
    if "nvcc" not in record.runtime.compilers:
        return []
    versions = record.versions
    return [
        Script(
            build.name,
            build.code,
            {k: v.replace("{capability}", arch.capability) for k, v in build.env.items()},
        )
        for build in record.runtime.probe.builds
        if build.package in versions
        and version_matches(build.versions, versions[build.package])
        and arch_matches(build.gpus, arch)
    ]
