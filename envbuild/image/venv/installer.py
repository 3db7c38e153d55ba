"""Runs uv: a new environment with the stack's Python, and the locked wheels in their order."""

from __future__ import annotations

import csv
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import uv
from msgspec import Struct

from envbuild.errors import InputError, SurroundingsError
from envbuild.image.direct.installation import hash_and_size
from envbuild.progress import Progress
from envbuild.redact import redact
from envbuild.stack.layers import plan_layers
from envbuild.stack.lock import PIP_FLAGS
from envbuild.stack.quoting import checked
from envbuild.stack.record import Pin, Record

_DESCRIBE = """
import glob, json, os, sys, sysconfig
folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), os.path.dirname(os.__file__) + "/ensurepip/_bundled"]
pips = [path for folder in folders if folder for path in sorted(glob.glob(folder + "/pip-*.whl"))]
threads = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
version = "%s %d.%d%s" % (sys.implementation.name, *sys.version_info[:2], threads)
print(json.dumps({"version": version, "include": sysconfig.get_path("include"), "pips": pips}))
"""


class Interpreter(Struct, frozen=True):
    version: str
    include: str
    pips: tuple[str, ...]
    """The wheels of pip that came with it."""


def _uv(*arguments: str | Path, variables: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    """Of the user's uv settings, only those on where Python comes from apply: the lock decides the rest."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or name.startswith("UV_PYTHON_")
    }
    command = [uv.find_uv_bin(), "--no-config", "--color=never", *arguments]
    return subprocess.run(command, env={**kept, **variables}, capture_output=True, text=True)


def _last_error(stderr: str) -> str:
    _, found, message = stderr.rpartition("error: ")
    return redact(" ".join((message if found else stderr).split())[:600])


def _search_path() -> str:
    """pyenv's shims run only the active version, so its others are searched directly."""
    root = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    return os.pathsep.join([*os.get_exec_path(), *map(str, sorted(root.glob("versions/*/bin")))])


def create(folder: Path, record: Record, python: str | None, offline: bool) -> Interpreter:
    """An empty environment that can be moved. uv fetches an interpreter if there is none and it may."""
    wanted = python or f"cpython@{checked(record.python, 'version')}"
    flags = ["--no-project", "--relocatable", f"--python={wanted}", *(["--offline"] if offline else [])]
    done = _uv("venv", *flags, folder, variables={"PATH": _search_path()})
    if done.returncode:
        raise SurroundingsError(
            "no-python",
            f"{record.name} needs Python {record.python}. Install it, or name it with --python PATH. "
            f"uv says: {_last_error(done.stderr)}",
        )
    described = subprocess.run(
        [folder / "bin/python", "-I", "-c", _DESCRIBE], capture_output=True, check=True
    )
    interpreter = msgspec.json.decode(described.stdout, type=Interpreter)
    if interpreter.version != f"cpython {record.python}":
        message = f"--python {python} is {interpreter.version}, and {record.name} needs {record.python}."
        raise InputError("bad-python", message)
    return interpreter


def fill(
    folder: Path,
    record: Record,
    interpreter: Interpreter,
    wheels: Mapping[str, Path],
    bytecode: bool,
    progress: Progress,
) -> None:
    """Install from `wheels`, by file name, with no network. Scratch files go beside `folder`."""
    compiling = ["--compile-bytecode"] if bytecode else []
    if interpreter.pips and "pip" not in record.versions:
        # Or else `pip` in the activated shell would be that of another environment.
        _install(folder, *compiling, interpreter.pips[0])
        _record_as_installed(next(folder.glob("lib/*/site-packages/pip-*.dist-info/RECORD")))
    with progress.work("Installing", sum(pin.unpacked for pin in record.wheels)) as advance:
        for layer in plan_layers(record.wheels):
            progress.say(f"Installing {layer.name}: {len(layer.pins)} of {len(record.wheels)} wheels")
            for step in layer.steps:
                listing = folder.with_name("step.txt")
                listing.write_text(_requirements(step, wheels), "utf-8")
                _install(folder, *compiling, *PIP_FLAGS, "-r", listing.name)
                advance(sum(pin.unpacked for pin in step))


def _record_as_installed(record: Path) -> None:
    """A site may patch the wheel of pip and leave its old hashes, which `verify` would call a change."""
    rows = [
        [path, *hash_and_size([(record.parents[1] / path).read_bytes()])] if digest else [path, digest, size]
        for path, digest, size in csv.reader(record.read_text("utf-8").splitlines())
    ]
    with record.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)


def _requirements(pins: Sequence[Pin], wheels: Mapping[str, Path]) -> str:
    return "".join(
        f"{checked(pin.name, 'package name')} @ {wheels[pin.filename].absolute().as_uri()} "
        f"--hash=sha256:{checked(pin.sha256, 'sha256')}\n"
        for pin in pins
    )


def _install(folder: Path, *arguments: str) -> None:
    # The cache is on the same file system, so each file is written once and then linked.
    flags = ["--offline", "--no-index", "--cache-dir=cache", "--link-mode=hardlink"]
    where = [f"--directory={folder.parent}", f"--python={folder / 'bin/python'}"]
    done = _uv("pip", "install", *flags, *where, *arguments, variables={"UV_NO_INSTALLER_METADATA": "1"})
    if not done.returncode:
        return
    said = _last_error(done.stderr)
    if "Hash mismatch" in done.stderr:
        raise SurroundingsError("hash-mismatch", f"A wheel is not the one that was locked. {said}")
    if "No space left" in done.stderr or "quota exceeded" in done.stderr:
        raise SurroundingsError("disk-full", f"The disk filled up. {said}")
    raise SurroundingsError("install-failed", f"uv could not install a wheel: {said}")
