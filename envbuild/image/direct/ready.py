"""A base made ready: unpacked, checked against the ImageSpec, and with a Python that runs on this host.

For an image of another CPU, the base's index supplies this host's twin of its Python. With no twin, the
image gets no bytecode and no activation scripts, and the build warns.
"""

from __future__ import annotations

import platform as host
import sys
import tempfile
from pathlib import Path

from msgspec import Struct

from envbuild.errors import SurroundingsError
from envbuild.hardware.target import PLATFORMS
from envbuild.image.direct.base import SourceImage
from envbuild.image.direct.config import search_path
from envbuild.image.direct.interpreter import Description, Interpreter, interpreter_of
from envbuild.image.direct.rootfs import RootFs
from envbuild.image.direct.store import Store, key_of
from envbuild.image.direct.survey import BasePython, find_python, lacking_packages
from envbuild.image.direct.unpacked import unpacked_base
from envbuild.progress import Progress
from envbuild.stack.spec import ImageSpec


class NeedsDockerfile(Exception):
    """Why this image takes a step that runs in a container."""


class Compiler(Struct, frozen=True):
    interpreter: Interpreter
    description: Description


class ReadyBase(Struct, frozen=True):
    source: SourceImage
    rootfs: RootFs
    python: BasePython
    compiler: Compiler | None
    """None if no Python of the base runs on this host. The image then has no bytecode."""


def prepare(source: SourceImage, spec: ImageSpec, store: Store, progress: Progress) -> ReadyBase:
    if source.image.settings.get("OnBuild"):
        raise NeedsDockerfile("the base has ONBUILD steps")
    if any("zstd" in layer.media_type for layer in source.image.layers):
        raise NeedsDockerfile("the base's layers are compressed with zstd")
    rootfs = unpacked_base(source, store, progress)
    python = find_python(rootfs, search_path(source.image), spec.python)
    if python is None:
        raise NeedsDockerfile(f"the base lacks Python {spec.python} with its headers and ensurepip")
    if lacking := lacking_packages(rootfs, spec.system_packages):
        raise NeedsDockerfile(f"apt must install {', '.join(lacking)}")
    return ReadyBase(source, rootfs, python, _compiler(source, rootfs, spec, store, progress))


def _compiler(
    source: SourceImage, rootfs: RootFs, spec: ImageSpec, store: Store, progress: Progress
) -> Compiler | None:
    """Bytecode depends on the interpreter and not on the CPU, so the base's twin for this CPU will do."""
    here = PLATFORMS.get(host.machine().lower()) if sys.platform == "linux" else None
    native = here == spec.platform
    runnable = (None if native or here is None else source.for_platform(here)) or source
    if runnable is not source:
        rootfs = unpacked_base(runnable, store, progress)
    python = find_python(rootfs, search_path(runnable.image), spec.python)
    if python is None:
        return None
    scratch = Path(tempfile.mkdtemp(dir=store.scratch))
    try:
        interpreter = interpreter_of(
            rootfs, python, runnable.image.platform or spec.platform, scratch, spec.venv
        )
        key = key_of("description", runnable.image.image_id, python.executable, spec.venv)
        description = store.note(key, Description) or interpreter.describe()
        store.remember(key, description)
        return Compiler(interpreter, description)
    except SurroundingsError as error:
        if error.code == "disk-full":
            raise
        if here and here == runnable.image.platform:
            cause = error.message.rstrip(".")
            raise NeedsDockerfile(f"the base's Python needs a container here. {cause}") from error
        return None
