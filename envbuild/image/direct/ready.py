"""A base made ready: unpacked, checked against the ImageSpec, and with a Python that runs on this host."""

from __future__ import annotations

import os
import platform as host
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from envbuild.errors import SurroundingsError
from envbuild.formats import Model
from envbuild.hardware.target import PLATFORMS
from envbuild.image.direct.base import SourceImage
from envbuild.image.direct.config import search_path
from envbuild.image.direct.interpreter import Description, Interpreter, interpreter_of
from envbuild.image.direct.rootfs import RootFs, unpack
from envbuild.image.direct.store import Store, key_of
from envbuild.image.direct.survey import BasePython, find_python, lacking_packages
from envbuild.index.parallel import in_parallel
from envbuild.oci.layer import Permissions
from envbuild.progress import Progress
from envbuild.stack.spec import ImageSpec


class NeedsDockerfile(Exception):
    """Why this image takes a step that runs in a container."""


@dataclass(frozen=True)
class Compiler:
    interpreter: Interpreter
    description: Description


@dataclass(frozen=True)
class ReadyBase:
    source: SourceImage
    rootfs: RootFs
    python: BasePython
    compiler: Compiler | None
    """None if no Python of the base runs on this host. The image then has no bytecode."""


class _Listing(Model, frozen=True):
    links: dict[str, str]
    permissions: dict[str, Permissions]


def prepare(source: SourceImage, spec: ImageSpec, store: Store, progress: Progress) -> ReadyBase:
    if source.image.settings.get("OnBuild"):
        raise NeedsDockerfile("the base has ONBUILD steps")
    if any("zstd" in layer.media_type for layer in source.image.layers):
        raise NeedsDockerfile("the base's layers are compressed with zstd")
    rootfs = _unpacked(source, store, progress)
    python = find_python(rootfs, search_path(source.image), spec.python)
    if python is None:
        raise NeedsDockerfile(f"the base lacks Python {spec.python} with its headers and ensurepip")
    if lacking := lacking_packages(rootfs, spec.system_packages):
        raise NeedsDockerfile(f"apt must install {', '.join(lacking)}")
    return ReadyBase(source, rootfs, python, _compiler(source, spec, store, progress))


def _compiler(source: SourceImage, spec: ImageSpec, store: Store, progress: Progress) -> Compiler | None:
    """Bytecode depends on the interpreter and not on the CPU, so the base's twin for this CPU will do."""
    here = PLATFORMS.get(host.machine().lower()) if sys.platform == "linux" else None
    native = here == spec.platform
    runnable = (None if native or here is None else source.for_platform(here)) or source
    rootfs = _unpacked(runnable, store, progress)
    python = find_python(rootfs, search_path(runnable.image), spec.python)
    if python is None:
        return None
    scratch = Path(tempfile.mkdtemp(dir=store.scratch))
    try:
        interpreter = interpreter_of(rootfs, python, runnable.image.platform or spec.platform, scratch)
        return Compiler(interpreter, interpreter.describe(spec.venv))
    except SurroundingsError as error:
        if error.code == "disk-full":
            raise
        if here and here == runnable.image.platform:
            cause = error.message.rstrip(".")
            raise NeedsDockerfile(f"the base's Python needs a container here. {cause}") from error
        return None


def _unpacked(source: SourceImage, store: Store, progress: Progress) -> RootFs:
    folder = store.root / "bases" / key_of("base", source.image.diff_ids)
    if not folder.exists():
        progress.say(f"Reading the base {source.reference}")
        in_parallel(lambda layer, _: source.fetch(layer), source.image.layers)
        staged = Path(tempfile.mkdtemp(dir=store.scratch))
        rootfs = unpack((store.path(layer.digest) for layer in source.image.layers), staged / "root")
        (staged / "listing.json").write_bytes(msgspec.json.encode(_Listing(rootfs.links, rootfs.permissions)))
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another build was first.
                raise
    os.utime(folder)
    listing = msgspec.json.decode((folder / "listing.json").read_bytes(), type=_Listing)
    return RootFs(folder / "root", listing.links, listing.permissions)
