"""Installs wheels into a layer: their files as they lie compressed, then their bytecode."""

from __future__ import annotations

import os
import posixpath
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path

from envbuild.errors import InputError
from envbuild.image.direct.installation import Installation, InstalledFile, Venv
from envbuild.image.direct.interpreter import Interpreter
from envbuild.image.direct.toolkit import add_toolkit_files
from envbuild.oci.layer import DATA, PROGRAM, LayerWriter
from envbuild.stack.spec import ImageSpec
from envbuild.wheels.archive import Archive
from envbuild.wheels.read import open_wheel

_BATCH_BYTES = 3_000_000
"""Source for one compiler process. Batches are fixed, since bytecode depends on what was compiled before."""
_BATCH_COST = 100_000_000
"""About as many bytes of a wheel are copied in the time that a batch takes."""


class WheelInstaller:
    """With no `interpreter`, it writes no bytecode. `compilers` runs one process for each core."""

    def __init__(
        self, spec: ImageSpec, interpreter: Interpreter | None, compilers: Executor, scratch: Path
    ) -> None:
        self._spec, self._interpreter, self._compilers, self._scratch = spec, interpreter, compilers, scratch
        self._venv = Venv(spec.venv, spec.python)

    def install(self, wheels: Sequence[Path], writer: LayerWriter, advance: Callable[[float], None]) -> None:
        """`advance` counts up to the wheels' size, in step with the work."""
        listings = [installation.files() for installation in self._one_by_one(wheels)]
        batches = [
            batch
            for wheel, files in zip(wheels, listings, strict=True)
            for batch in self._start_compiling(wheel, files)
        ]
        size = sum(wheel.stat().st_size for wheel in wheels)
        share = size / max(size + len(batches) * _BATCH_COST, 1)
        for installation, files in zip(self._one_by_one(wheels), listings, strict=True):
            self._add_files(installation, files, writer, lambda count: advance(count * share))
        if home := self._spec.wheel_toolkit:
            for installation, files in zip(self._one_by_one(wheels), listings, strict=True):
                add_toolkit_files(writer, home, installation, files, self._spec.platform)
        for batch in batches:
            add_bytecode(batch.result(), writer)
            advance(_BATCH_COST * share)

    def _one_by_one(self, wheels: Sequence[Path]) -> Iterator[Installation]:
        """Each is open only until the next, since a layer may have more wheels than a process has files."""
        for wheel in wheels:
            with open_wheel(wheel) as stream:
                yield Installation(Archive(stream, wheel.name), self._venv)

    def _add_files(
        self,
        wheel: Installation,
        files: Sequence[InstalledFile],
        writer: LayerWriter,
        advance: Callable[[float], None],
    ) -> None:
        try:
            for folder in wheel.folders():
                writer.add_folder(folder)
            for file in files:
                permissions = PROGRAM if file.executable else DATA
                if isinstance(file.content, bytes):
                    writer.add_file(file.path, file.content, permissions)
                elif not (self._interpreter and _is_stray_bytecode(file.path, self._venv)):
                    writer.add_member(file.path, wheel.archive, file.content, permissions, advance)
        except InputError as error:
            if wheel.archive.filename in error.message:
                raise
            raise InputError(error.code, f"{wheel.archive.filename}: {error.message}") from error

    def _start_compiling(self, wheel: Path, files: Sequence[InstalledFile]) -> list[Future[Path]]:
        interpreter = self._interpreter
        if interpreter is None:
            return []

        def compile_batch(sources: Sequence[tuple[str, str]]) -> Path:
            handle, archive = tempfile.mkstemp(dir=self._scratch)
            os.close(handle)
            interpreter.compile(wheel, sources, Path(archive))
            return Path(archive)

        return [self._compilers.submit(compile_batch, batch) for batch in _batches(files, self._venv)]


def _is_stray_bytecode(path: str, venv: Venv) -> bool:
    """Bytecode that a wheel ships for this Python. What is compiled from its source takes that place."""
    tag = f".cpython-{venv.python.replace('.', '')}.pyc"
    return path.endswith(tag) and posixpath.basename(posixpath.dirname(path)) == "__pycache__"


def _batches(files: Sequence[InstalledFile], venv: Venv) -> Iterator[list[tuple[str, str]]]:
    batch: list[tuple[str, str]] = []
    size = 0
    for file in files:
        is_source = file.path.endswith(".py") and file.path.startswith(f"{venv.root}/lib/")
        if is_source and isinstance(file.content, zipfile.ZipInfo):
            batch.append((file.content.filename, file.path))
            size += file.content.file_size
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def add_bytecode(compiled: Path, writer: LayerWriter) -> None:
    with compiled.open("rb") as stream:
        archive = Archive(stream, compiled.name)
        for member in archive.members:
            writer.add_member(f"/{member.filename}", archive, member)
    compiled.unlink()
