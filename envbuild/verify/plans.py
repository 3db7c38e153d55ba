"""The plans that the probe program is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import arch_matches, version_matches
from envbuild.hardware.arch import Arch
from envbuild.models.fetch import DEFAULT_MODEL, split_revision
from envbuild.models.standin.folder import Dummy
from envbuild.simulator.choice import machine_for, switches_for
from envbuild.simulator.machine import Machine
from envbuild.stack.recipe import COMPAT_VARIABLE
from envbuild.stack.record import Record, Support
from envbuild.verify.misrecorded import true_hashes
from envbuild.verify.options import VerifyOptions
from envbuild.verify.probe.plan import Contents, Plan, Script, Serve, Target


@dataclass(frozen=True)
class Planner:
    """`entry_point` is the image's, so that what is checked is what `docker run` will start.

    A `model` is an absolute path in the container, or a hub id to download there.
    """

    record: Record
    options: VerifyOptions
    image_id: str | None
    entry_point: Sequence[str]
    catalog: Catalog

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
        return replace(self._plan([self._target(arch) for arch in archs]), contents=contents)

    def serving(self, arch: str, model: str, support: Support | None = None) -> Plan:
        """`support` replaces the record's, for a model that needs other flags."""
        return replace(self._plan([self._target(arch, support)]), serve=self._serve(model))

    def both_levels(self, arch: str) -> Plan:
        """`loaded` and `served` in a single run."""
        return replace(self.loading([arch]), serve=self._serve(self.options.model or DEFAULT_MODEL))

    def rehearsing(
        self,
        arch: str,
        model: str,
        machine: Machine,
        compile_jobs: int,
        dummy: Dummy | None = None,
        support: Support | None = None,
    ) -> Plan:
        """With a `dummy`, `model` is its folder."""
        target = self._target(arch, support)
        args: list[str] = []
        env = {"MAX_JOBS": str(compile_jobs)}
        if self.record.compat:  # The real libcuda must not come before the stand-in.
            env[COMPAT_VARIABLE] = ""
        for switch in switches_for(self.record, machine, dummy is not None, self.catalog):
            args += switch.serve_args
            env |= switch.env
        target = replace(target, args=[*args, *target.args], env={**env, **target.env}, machine=machine)
        serve = replace(self._serve(model), simulated=True, media=list(dummy.media if dummy else ()))
        return replace(self._plan([target]), serve=serve)

    def _plan(self, targets: list[Target]) -> Plan:
        record, options = self.record, self.options
        return Plan(
            targets=targets,
            command=[*self.entry_point, *record.runtime.model_args],
            timeout=options.timeout,
            subject={
                "stack": record.name,
                "stack_id": record.stack_id,
                "image_id": self.image_id,
                "model": options.model or DEFAULT_MODEL,
                "own_setup": list(options.own_setup),
            },
        )

    def _serve(self, model: str) -> Serve:
        name, revision = (model, None) if model.startswith("/") else split_revision(model)
        return Serve(name, self.record.runtime.port, self.record.runtime.health, revision)

    def _target(self, name: str, support: Support | None = None) -> Target:
        record, options, arch = self.record, self.options, Arch.named(name)
        support = support or record.archs.get(name) or Support(serve_args=record.runtime.probe.cpu_args or ())
        # The user's flags come last, where parsers let them win.
        smoke = () if options.model else record.runtime.smoke_args
        target = Target(
            arch=name,
            args=[*support.serve_args, *smoke, *options.serve_args],
            env={**support.env, **options.env},
            libraries=list(support.libraries),
        )
        if arch.is_cpu:
            return target
        engine = self.catalog.engines.get(record.engine)
        return replace(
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
