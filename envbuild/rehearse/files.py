"""Checks an image's files against its lock without running it, so the image may be for another CPU."""

from __future__ import annotations

import posixpath
import shutil
import tarfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.image.direct.installation import Venv
from envbuild.image.direct.store import open_store
from envbuild.image.options import DIRECT, BuildOptions
from envbuild.probe.installed import check_files
from envbuild.probe.session import Failed
from envbuild.progress import Progress
from envbuild.rehearse.images import build_as_asked
from envbuild.stack.recipe import image_spec
from envbuild.stack.record import Record, Stack
from envbuild.verify.misrecorded import true_hashes


class FileCheck(Struct, frozen=True):
    passed: bool
    detail: str
    stand_in_base: bool


def build_and_compare(
    stack: Stack, options: BuildOptions, out: Path, catalog: Catalog, progress: Progress
) -> FileCheck:
    """The image goes to a scratch folder in the cache, and never to Docker."""
    with open_store() as store:
        folder = store.scratch / "image"
        built = build_as_asked(stack, replace(options, builder=DIRECT, oci=folder), out, progress)
        progress.say("Comparing its files with the lock")
        layers = [folder / "blobs" / layer.digest.replace(":", "/") for layer in built.layers]
        passed, detail = compare_layers(layers, stack.record, store.scratch / "root", catalog)
        return FileCheck(passed, detail, built.stand_in_base)


def compare_layers(layers: list[Path], record: Record, root: Path, catalog: Catalog) -> tuple[bool, str]:
    """`verify`'s check `installed-files`, on the environment as the layers leave it under `root`."""
    venv = Venv(image_spec(record).venv, record.python)
    for layer in layers:
        _unpack(layer, venv.root, root)
    try:
        return True, check_files(
            record.versions, str(root / venv.site_packages[1:]), true_hashes(record, catalog)
        )
    except Failed as failure:
        return False, failure.detail


def _unpack(layer: Path, folder: str, root: Path) -> None:
    """Only plain files, so that no link leads out of `root`. A wheel has no others."""
    with tarfile.open(layer) as archive:
        for member in archive:
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            if member.isfile() and path.startswith(f"{folder}/") and (content := archive.extractfile(member)):
                file = root / path[1:]
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as sink:
                    shutil.copyfileobj(content, sink)
