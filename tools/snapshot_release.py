"""Records what a release promises: the files that it writes, and its interface.

Run it with the Python that has the release installed. It needs docker-registry, and no network:

    RELEASE/.venv/bin/python tools/snapshot_release.py tests/releases/NAME

The interface is a list of one-line promises, so a later release keeps it if its own list is a superset.
"""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
import requests
import typer
import yaml

from envbuild import api
from envbuild.catalog.catalog import load_catalog
from envbuild.cli.app import build_app
from envbuild.image.bases import pin_digest
from envbuild.matrix.evidence import EVIDENCE_FORMAT, Evidence, setup_digest, write_evidence
from envbuild.paths import shipped_root
from envbuild.probe.events import MARKER
from envbuild.progress import SILENT
from envbuild.stack.record import Record
from envbuild.stack.store import find_stack

BASE_DIGEST = "sha256:" + "b" * 64
FLEET = """\
format = 1
registry = "registry.example.com/team/serving"
prefer = "newest"
engines = ["mlx"]

[[pool]]
gpus = ["cpu"]
platform = "x86_64"

[runners]
cpu = ["self-hosted", "large"]
"""
OVERLAY = {
    "gpus.toml": 'format = 1\n\n[[gpu]]\narch = "sm_90"\nnames = ["Z9000"]\n',
    "advisories.toml": """\
format = 1

[[advisory]]
id = "z9000-graphs"
reason = "Graphs hang on this card."
remedy = "Pass --enforce-eager."
source = "our tracker"
confidence = "confirmed"
when = { packages = { vllm = "" }, gpus = ["==9.0"] }
fix = { serve_args = ["--enforce-eager"] }
""",
}
DERIVED = ("engines/mlx.toml", "stacks/mlx-x86_64.json", "facts/mlx.json")
"""Shipped files that go into the overlay, as a user's own `refresh` would leave them."""

_PASTED = "vllm==0.9.2\ntorch==2.7.0\nCUDA error: no kernel image is available for execution on the device\n"
_RESULT_DEPTH = 3
_NOT_ENTERED = {
    # Their keys are data, or they are empty or not as the shipped matrix has it that week.
    "make": {"findings", "finding", "advisories"},
    "matrix": {"derived", "target", "finding", "findings"},
    "doctor": {"packages", "inferred"},
    "inspect": {"cubins", "ptx"},
    "job": {"levels"},
    "publish": {"levels", "run", "annotations"},
}


def command_promises() -> Iterator[str]:
    commands = typer.main.get_command(build_app())
    for name, command in {"envbuild": commands, **commands.commands}.items():
        yield f"{name} requires {[p.opts[0] for p in command.params if p.required]}"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for parameter in command.params:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            if parameter in arguments:
                spellings = [f"argument {arguments.index(parameter) + 1}"]
            for spelling in spellings:
                yield from (f"{name} {spelling} {trait}" for trait in _traits(parameter))


def _traits(parameter: Any) -> Iterator[str]:
    if getattr(parameter, "is_flag", False):
        yield "is a switch"
        return
    yield "takes a value"
    if parameter.multiple:
        yield "may be repeated"
    if parameter.default is not None:
        yield f"defaults to {getattr(parameter.default, 'value', parameter.default)}"
    for choice in getattr(parameter.type, "choices", ()):
        yield f"accepts {getattr(choice, 'value', choice)}"


def api_promises() -> Iterator[str]:
    for name in api.__all__:
        value = getattr(api, name)
        yield f"{name} exists"
        if inspect.isfunction(value):
            yield from _signature(name, value)
            yield from _fields(f"{name}()", typing.get_type_hints(value)["return"], _RESULT_DEPTH)
        elif issubclass(value, Exception):
            yield from (f"{name} is a kind of {base.__name__}" for base in value.__mro__[1:-2])
            yield from _signature(name, value.__init__)
            if hasattr(value, "exit_code"):
                yield f"{name}.exit_code is {value.exit_code}"
        else:
            yield from _fields(name, value, 1)
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if not method.startswith("_"):
                    yield from _signature(f"{name}.{method}", function)


def _signature(name: str, function: Any) -> Iterator[str]:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name} requires {[p.name for p in parameters if p.default is p.empty]}"
    for position, parameter in enumerate(parameters, 1):
        yield f"{name} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at position {position}"
        if isinstance(parameter.default, str | int | tuple | Path | None):
            yield f"{name} defaults {parameter.name} to {parameter.default}"


def _fields(path: str, hint: Any, depth: int) -> Iterator[str]:
    """By attribute and not by class, since the classes inside a result may move or be renamed."""
    for inner in typing.get_args(hint):
        yield from _fields(path, inner, depth)
    if depth == 0 or typing.get_origin(hint) or not isinstance(hint, type):
        return
    if not (dataclasses.is_dataclass(hint) or issubclass(hint, msgspec.Struct)):
        return
    properties = {name: None for name, value in inspect.getmembers(hint) if isinstance(value, property)}
    for name, inner in {**typing.get_type_hints(hint), **properties}.items():
        if not name.startswith("_"):
            yield f"{path}.{name}"
            yield from _fields(f"{path}.{name}", inner, depth - 1)


class Commands:
    """Runs commands in a folder, and notes the JSON keys that they print."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder = folder
        self.keys: set[str] = set()
        self._env = {**os.environ, "ENVBUILD_CACHE_DIR": str(cache), "DOCKER_CONFIG": str(cache)}

    def run(self, label: str, *arguments: object, code: int = 0, stdin: str = "") -> Any:
        """`label` is the command's name, then any words that tell its outputs apart."""
        name = label.split()[0]
        command = [sys.executable, "-m", "envbuild", name, *map(str, arguments), "--json"]
        done = subprocess.run(
            command, cwd=self.folder, env=self._env, input=stdin, capture_output=True, text=True
        )
        if done.returncode != code:
            raise RuntimeError(f"`{label}` exited {done.returncode}, not {code}: {done.stderr}")
        result = json.loads(done.stdout)
        self.keys |= {f"{label}: {key}" for key in _keys(result, _NOT_ENTERED.get(name, set()))}
        return result


def _keys(value: object, not_entered: set[str]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from (f"[]{key}" for key in _keys(item, not_entered))
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f".{name}"
            if name not in not_entered:
                yield from (f".{name}{key}" for key in _keys(item, not_entered))


@contextmanager
def local_registry(folder: Path) -> Iterator[str]:
    """The host of a registry that listens on this machine alone."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    host = f"{address[0]}:{address[1]}"
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config = folder / "registry.yml"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["docker-registry", "serve", config], stdout=quiet, stderr=quiet) as server:
        try:
            while not _listens(address):
                if server.poll() is not None:
                    raise RuntimeError("docker-registry did not start.")
                time.sleep(0.02)
            yield host
        finally:
            server.kill()


def _listens(address: tuple[str, int]) -> bool:
    with socket.socket() as client:
        return client.connect_ex(address) == 0


def push_candidate(host: str, stack_id: str, base_image: str) -> str:
    """An image that nobody runs. Its id follows from the arguments, so a stored report stays true of it."""
    url = f"http://{host}/v2/candidates"

    def upload(media_type: str, blob: bytes) -> dict[str, object]:
        digest = f"sha256:{hashlib.sha256(blob).hexdigest()}"
        location = requests.post(f"{url}/blobs/uploads/", timeout=30).headers["Location"]
        requests.put(location, blob, params={"digest": digest}, timeout=30).raise_for_status()
        return {"mediaType": media_type, "digest": digest, "size": len(blob)}

    labels = {
        "io.envbuild.stack-id": stack_id,
        "org.opencontainers.image.base.name": f"{base_image}@{BASE_DIGEST}",
    }
    config = json.dumps({"os": "linux", "config": {"Labels": labels}}).encode()
    kind = "application/vnd.oci.image.manifest.v1+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": kind,
        "config": upload("application/vnd.oci.image.config.v1+json", config),
        "layers": [upload("application/vnd.oci.image.layer.v1.tar", b"layer")],
    }
    answer = requests.put(f"{url}/manifests/c", json=manifest, headers={"Content-Type": kind}, timeout=30)
    answer.raise_for_status()
    return f"{host}/candidates@{answer.headers['Docker-Content-Digest']}"


def _scripted_log(job_file: Path) -> str:
    """What the Job would print if every check passed."""
    _, config_map = yaml.safe_load_all(job_file.read_text())
    subject = json.loads(config_map["data"]["plan.json"])["subject"]
    check = {MARKER: "check", "status": "passed", "detail": "scripted; no image ran", "seconds": 1.0}
    server = {"answers": ["Paris"], "log": "", "startup_seconds": 2.0, "tokens_per_second": 3.0}
    events = [
        {MARKER: "start", "subject": subject, "gpus": ["cpu"]},
        {**check, "name": "imports", "gpu": None},
        {MARKER: "finished", "level": "loaded", "gpus": ["cpu"]},
        {**check, "name": "answer", "gpu": "cpu"},
        {MARKER: "server", "gpu": "cpu", **server},
        {MARKER: "finished", "level": "served", "gpus": ["cpu"]},
        {MARKER: "end"},
    ]
    return "".join(f"{json.dumps(event)}\n" for event in events)


def _write_files(commands: Commands, host: str) -> None:
    """Takes a fleet of one CPU stack from `make` to `publish`."""
    folder = commands.folder
    (folder / "envbuild.toml").write_text(FLEET)
    name = commands.run("make for a fleet", "--offline")["results"][0]["stack"]
    record = find_stack(name, folder).record
    # Only a build writes this file, and a build needs the base's registry.
    pin_digest(record.base_image, BASE_DIGEST, folder, SILENT)
    commands.run("matrix as github", "--format", "github")
    commands.run("matrix as bake", "--format", "bake")
    commands.run("export", name, "--format", "venv")

    image = push_candidate(host, record.stack_id, record.base_image)
    (job,) = commands.run("job", name, "--gpu", "cpu", "--image", image)["jobs"]
    commands.run("job with --read", "--read", "-", stdin=_scripted_log(folder / job["file"]))
    shutil.rmtree(folder / "jobs")
    commands.run("publish", name, "--gpu", "cpu", "--image", image, "--to", f"{host}/serving")

    derived = {path: (shipped_root() / "matrices" / path).read_text() for path in DERIVED}
    for path, text in {**OVERLAY, **derived}.items():
        (folder / "matrices" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "matrices" / path).write_text(text)


def _scripted_evidence(record: Record, scratch: Path) -> Path:
    """An overlay by which the keys of evidence show, whether or not the shipped matrix has any that week."""
    evidence = Evidence(
        format=EVIDENCE_FORMAT,
        stack=record.name,
        stack_id=record.stack_id,
        engine=record.engine,
        gpu="sm_120",
        setup=setup_digest(record, "sm_120", load_catalog()),
        result="rehearsed",
        date=date.today(),
        driver="595",
        stand_in_base=True,
        card="scripted",
        backends=dict.fromkeys(("attention", "engine", "sampling"), "scripted"),
        limits=("scripted; no image ran",),
        seconds=1,
    )
    write_evidence(evidence, scratch / "rehearsed")
    return scratch / "rehearsed"


def _run_other_commands(commands: Commands, scratch: Path) -> None:
    make = ("--gpu", "sm_120", "--offline", "--out", scratch / "made")
    made = commands.run("make", *make)
    rehearsed = (
        "--matrices",
        _scripted_evidence(find_stack(made["stack"], scratch / "made").record, scratch),
    )
    commands.run("make", *make, *rehearsed)
    commands.run("make", *make, "--driver", "570")
    commands.run("make refusing", *make, "--driver", "535", code=1)
    commands.run("matrix", "--gpu", "sm_120", *rehearsed)
    commands.run("inspect", "torch==2.7.0", "--gpu", "sm_120", "--platform", "x86_64", "--offline", code=1)
    commands.run("doctor", "-", "--gpu", "sm_120", "--driver", "580", "--offline", stdin=_PASTED, code=1)
    commands.run("refresh", "--check", "--engine", "mlx", "--out", shipped_root())
    commands.run("cache")
    # A failure has the command's own keys too, so this covers those that need an engine or an index.
    for name in typer.main.get_command(build_app()).commands:
        commands.run(f"{name} failing", "--no-such-option", code=2)


def snapshot(folder: Path) -> dict[str, list[str]]:
    """Write this release's files into the new `folder`, and return its interface."""
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name, local_registry(Path(name)) as host:
        commands = Commands(folder, Path(name, "cache"))
        _write_files(commands, host)
        _run_other_commands(commands, Path(name))
    for lock in folder.rglob(".*.lock"):
        lock.unlink()
    promises = {"commands": command_promises(), "json": commands.keys, "api": api_promises()}
    return {part: sorted(set(lines)) for part, lines in promises.items()}


def main() -> None:
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        raise SystemExit("Name one folder that does not exist yet, such as tests/releases/NAME.")
    folder = Path(sys.argv[1]).resolve()
    interface = snapshot(folder / "files")
    (folder / "interface.json").write_text(json.dumps(interface, indent=2) + "\n")


if __name__ == "__main__":
    main()
