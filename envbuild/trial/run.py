"""Runs one trial, or takes it from the cache."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Switch
from envbuild.errors import InputError, SurroundingsError
from envbuild.files import write_atomic
from envbuild.formats import load, to_json
from envbuild.image.venv.run import InstallOptions
from envbuild.models.standin.folder import Dummy, write_dummy
from envbuild.paths import cache_root
from envbuild.probe.events import Checked, Event, Parsed, SimulatorRan
from envbuild.probe.listening import announce, parse_event, without_secrets
from envbuild.probe.plan import Parsing, Plan, Serve, Target, Trying
from envbuild.probe.program import program_source
from envbuild.progress import Progress
from envbuild.redact import redact
from envbuild.sandbox.host import environment_files
from envbuild.sandbox.jobs import jobs_here
from envbuild.sandbox.run import Sandbox
from envbuild.service.launch import Launch
from envbuild.simulator.choice import machine_for, occasions_of_input, rehearsing, switches_for
from envbuild.simulator.machine import Machine
from envbuild.stack.installed import Installed
from envbuild.trial.data import TrialData, load_trial_data
from envbuild.trial.environment import cached_environment
from envbuild.trial.parsers import parsing_for
from envbuild.trial.reading import backends, figure
from envbuild.trial.result import TRIAL_FORMAT, Proof, Trial, digest, name_of
from envbuild.trial.standby import MERGED_TEXT, Standby
from envbuild.trial.verdict import hosts_fault, verdict

TIME_LIMIT = 1800.0
"""Far above the usual minute, since some models make the engine run nvcc."""


class _Start(Struct, frozen=True):
    """All that one run is given."""

    launch: Launch
    machine: Machine
    dummy: Dummy
    switches: Sequence[Switch]
    data: TrialData
    parsing: Parsing | None
    time_limit: float
    imports: Sequence[str]

    def plan(self, compile_jobs: int) -> Plan:
        launch = self.launch.with_files(self.dummy.model.on_host())
        if "tokenizer" in self.dummy.supplied:
            launch = launch.without_parsers()
        runtime, engine = launch.record.runtime, self.data.engine
        flags = [word for switch in self.switches for word in switch.serve_args]
        env = {name: value for switch in self.switches for name, value in switch.env.items()}
        target = Target(
            str(launch.arch),
            [*flags, *launch.flags],
            {"MAX_JOBS": str(compile_jobs), **env, **launch.env},
            machine=self.machine,
        )
        task = self.dummy.whole.task
        # For a transcriber the route gives no tokens of the text.
        compares = "tokenizer" not in self.dummy.supplied and task != "transcribe"
        decode = engine.decode if task == "generate" else None
        routes = msgspec.to_builtins([engine.encode, decode]) if compares else [None, None]
        trying = Trying(routes[0], routes[1], self.parsing)
        folder = str(self.dummy.model.folder)
        serve = Serve(folder, runtime.port, runtime.health, None, True, list(self.dummy.media), trying)
        serve = dataclasses.replace(serve, task=self.dummy.whole.task, adapters=list(launch.adapter_names))
        command = [*runtime.command, *launch.model_args]
        return Plan([target], command, self.time_limit, serve=serve, imports=list(self.imports))

    def basis(self) -> str:
        plan, files = self.plan(1).to_json(), []
        for folder in self.dummy.model.folders:
            plan = plan.replace(str(folder), "")
            paths = (path for path in folder.rglob("*") if path.is_file())
            files.append({str(path.relative_to(folder)): _fingerprint(path) for path in paths})
        plan = redact(plan, [secret.value for secret in self.launch.service.own.secrets])
        code = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
        return digest(name_of(self.launch), plan, files, self.data, program_source(), code)


def _fingerprint(path: Path) -> str | int:
    """A file of weights holds only zeros."""
    return (
        path.stat().st_size
        if path.suffix == ".safetensors"
        else hashlib.sha256(path.read_bytes()).hexdigest()
    )


class Trials(Struct, frozen=True):
    catalog: Catalog
    installing: InstallOptions
    progress: Progress
    offline: bool = False
    time_limit: float = TIME_LIMIT
    standby: Standby | None = None
    imports: Sequence[str] = ()
    """The modules that the `standby` imports, so that the server can be a fork of it."""

    def run(self, launch: Launch, driver: int | None) -> Trial | None:
        """By default under the stack's oldest driver. None for a CPU, where `verify` serves for real."""
        if not launch.gpus:
            return None
        record, service = launch.record, launch.service
        machine = machine_for(record, service.gpu, driver, self.catalog, launch.gpus)
        if machine is None:
            raise InputError(
                "bad-gpu",
                f"The simulator knows no card of {launch.arch}. An overlay's cards.toml can describe one.",
            )
        unsettled = Trial(
            result="inconclusive",
            model=str(service.model) if service.model.folder is None else service.model.folder.name,
            stack=record.name,
            card=machine.name,
            gpus=launch.gpus,
            driver=machine.driver,
        )
        if record.platform != "x86_64":
            return replace(unsettled, detail="the simulator runs only x86_64 stacks.")
        data = load_trial_data(record.engine, self.catalog)
        switches = [
            *switches_for(record, machine, self.catalog, occasions_of_input(service.served)),
            *data.engine.shortcuts(launch),
        ]
        parent = self.standby.folder if self.standby else None
        with tempfile.TemporaryDirectory(prefix="envbuild-trial-", dir=parent) as scratch:
            try:
                needs_weights = not any(switch.makes_weights for switch in switches)
                folder, use = Path(scratch, "model"), service.served.use
                dummy = write_dummy(service.model, folder, needs_weights, True, self.offline, use)
            except SurroundingsError as error:
                if error.code != "inconclusive":
                    raise
                return replace(unsettled, detail=error.message)
            if launch.lacks_consent and (dummy.brings_code or launch.options.flag("trust")):
                return replace(unsettled, detail="its own code runs only with --trust-remote-code.")
            parsing = parsing_for(launch, "tokenizer" in dummy.supplied, self.catalog)
            imports = () if dummy.brings_code else self.imports
            start = _Start(launch, machine, dummy, switches, data, parsing, self.time_limit, imports)
            return self._cached(start, unsettled, Path(scratch))

    def _cached(self, start: _Start, unsettled: Trial, scratch: Path) -> Trial:
        basis = start.basis()
        path = cache_root() / "trials" / f"{basis}.json"
        with suppress(InputError):  # What is missing or damaged is run again.
            return load(path, Trial, TRIAL_FORMAT)
        record = start.launch.record
        with cached_environment(record, self.installing, self.offline, self.progress) as installed:
            self.progress.say(f"Trying {record.package} {record.version} on {unsettled.place}")
            began = time.monotonic()
            events = list(self._events(start, installed, scratch))
            trial = replace(unsettled, seconds=round(time.monotonic() - began, 1))
        ran = next((event for event in events if isinstance(event, SimulatorRan)), None)
        if ran is None:
            return replace(trial, detail="the program that runs it was ended, perhaps for lack of memory.")
        checks = [event for event in events if isinstance(event, Checked)]
        parsed = [event for event in events if isinstance(event, Parsed)]
        proofs = msgspec.convert(parsed, tuple[Proof, ...], from_attributes=True)
        trial = replace(self._read(trial, start, ran, checks), parsers=proofs)
        write_atomic(path.with_suffix(".log"), ran.log)
        if reason := hosts_fault(trial.detail or "", installed.host_toolkit):
            return replace(trial, result="inconclusive", detail=reason)
        if not (ran.timed_out or any(check.signal for check in checks)):
            write_atomic(path, to_json(trial := replace(trial, basis=basis)))
        return trial

    def _events(self, start: _Start, installed: Installed, scratch: Path) -> Iterator[Event]:
        secrets = [secret.value for secret in start.launch.service.own.secrets]
        sandbox, plan = self._sandbox(start, installed, scratch), start.plan(jobs_here())
        if self.standby and plan.imports:
            events = self.standby.events(plan, sandbox, installed.python)
        else:
            events = _in_new_process(plan, sandbox, installed.python, start.dummy.model.folders, scratch)
        for event in events:
            event = without_secrets(event, secrets)
            announce(event, self.progress)
            yield event

    def _sandbox(self, start: _Start, installed: Installed, scratch: Path) -> Sandbox:
        # The model's own code must not change what later trials run.
        runs_code = start.dummy.brings_code and not start.launch.lacks_consent
        kept = scratch if runs_code else installed.folder.parent
        home = kept / "home"
        (home / ".cache/huggingface/hub").mkdir(parents=True, exist_ok=True)
        toolkit = [installed.host_toolkit] if installed.host_toolkit else []
        variables = installed.environment({"PATH": os.defpath, "HOME": str(home), "USER": "envbuild"})
        variables["PYTHONPYCACHEPREFIX"] = str(home / "bytecode")
        return Sandbox([*environment_files(installed.folder), *toolkit], [home], variables, home)

    def _read(self, trial: Trial, start: _Start, ran: SimulatorRan, checks: Sequence[Checked]) -> Trial:
        result, detail = verdict(ran, checks, start.dummy, start.data)
        figures = {name: figure(pattern, ran.log) for name, pattern in start.data.engine.figures.items()}
        tokens, context = figures.get("tokens"), figures.get("context")
        limits = [
            *start.dummy.limits,
            *(switch.describe() for switch in start.switches),
            *(f"the simulator refused {call}" for call in ran.trace.limits),
            *(
                f"`{check.name}` was not judged: {check.detail}"
                for check in checks
                if check.status == "skipped" and result == "started"
            ),
        ]
        return replace(
            trial,
            result=result,
            detail=detail,
            weight_bytes=figures.get("weights"),
            kv_cache_bytes=figures.get("cache"),
            kv_tokens=tokens,
            max_context=min(context, tokens)
            if context and tokens and start.data.engine.tokens_bound_context
            else context,
            backends=backends(rehearsing(start.launch.record, self.catalog).backends, ran),
            limits=tuple(limits),
        )


def _in_new_process(
    plan: Plan, sandbox: Sandbox, python: Path, models: Sequence[Path], scratch: Path
) -> Iterator[Event]:
    program, file = scratch / "program.py", scratch / "plan.json"
    program.write_text(program_source(), encoding="utf-8")
    file.write_text(plan.to_json(), "utf-8")
    sandbox = replace(sandbox, readable=[*sandbox.readable, program, file, *models])
    with sandbox.start([python, "-I", program, file], **MERGED_TEXT) as process:
        yield from filter(None, map(parse_event, process.stdout or ()))
