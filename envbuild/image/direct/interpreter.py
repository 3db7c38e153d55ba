"""Runs an unpacked base's Python through that base's own loader, in the sandbox."""

from __future__ import annotations

import json
import os
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import msgspec
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from msgspec import Struct, field

from envbuild.errors import SurroundingsError
from envbuild.formats import Model
from envbuild.image.direct.rootfs import RootFs
from envbuild.image.direct.survey import BasePython
from envbuild.sandbox.run import Sandbox

_PROGRAM = Path(__file__).with_name("in_base.py")


class Description(Model, frozen=True):
    identity: str
    """The builds of Python and zlib, on which compiled layers depend."""
    scripts: dict[str, str]
    """The environment's activation scripts, by name."""


class Interpreter(Struct):
    """It sees the base and `scratch`. Nothing that it could have put there is opened outside the sandbox."""

    command: tuple[str, ...]
    root: Path
    home: Path
    scratch: Path
    venv: str
    _description: Description | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def describe(self) -> Description:
        """It runs once, and leaves in `scratch` the bytecode of what `compile` imports."""
        with self._lock:
            try:
                self._description = self._description or msgspec.json.decode(
                    self._run(["describe", self.venv], writable=[self.scratch]), type=Description
                )
            except msgspec.MsgspecError as error:
                raise SurroundingsError(
                    "build-failed", f"The base's Python gave no answer: {error}."
                ) from error
            return self._description

    def compile(self, wheel: Path, sources: Sequence[tuple[str, str]], archive: Path) -> None:
        """Each source is a member's name with its installed path.

        What marshal writes depends on what its process did before, so each call gets a new one.
        """
        self.describe()
        with archive.open("wb") as sink:
            arguments = ["compile", str(wheel.resolve())]
            self._run(arguments, json.dumps(sources).encode(), sink, readable=[wheel.resolve(), self.scratch])

    def _run(
        self,
        arguments: Sequence[str],
        given: bytes = b"",
        stdout: IO[bytes] | int = subprocess.PIPE,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
    ) -> bytes:
        variables = {
            "PYTHONHOME": str(self.home),
            "PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"),
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
        }
        sandbox = Sandbox([self.root, *readable], writable, variables, self.scratch, computes_only=True)
        command = [*self.command, "-Ss", "-Wignore", "-c", _PROGRAM.read_text("utf-8"), *arguments]
        done = sandbox.run(command, given, stdout)
        if done.returncode:
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            if "No space left" in last:
                raise SurroundingsError("disk-full", f"The disk of {self.scratch} is full.")
            cause = last or f"exit code {done.returncode}"
            raise SurroundingsError("build-failed", f"The base's Python failed: {cause}.")
        return done.stdout


def interpreter_of(
    rootfs: RootFs, python: BasePython, platform: str, scratch: Path, venv: str
) -> Interpreter:
    program = rootfs.on_host(python.executable)
    command: tuple[str, ...] = (str(program),)
    if loader := _loader(program):
        folders = [
            "/usr/local/lib",
            f"/usr/lib/{platform}-linux-gnu",
            f"/lib/{platform}-linux-gnu",
            "/usr/lib64",
        ]
        libraries = os.pathsep.join(
            str(rootfs.on_host(folder)) for folder in (f"{python.prefix}/lib", *folders)
        )
        command = (str(rootfs.on_host(loader)), "--inhibit-cache", "--library-path", libraries, *command)
    return Interpreter(command, rootfs.folder, rootfs.on_host(python.prefix), scratch, venv)


def _loader(program: Path) -> str | None:
    try:
        with program.open("rb") as stream:
            segment = next(ELFFile(stream).iter_segments("PT_INTERP"), None)
            return None if segment is None else segment.data().rstrip(b"\0").decode()
    except ELFError as error:
        raise SurroundingsError("build-failed", f"The base's {program.name} is not a program.") from error
