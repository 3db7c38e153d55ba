"""The cache of unpacked bases. One is checked at each use, and unpacked again if anything in it changed."""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import filelock
import msgspec
from isal import isal_zlib

from envbuild.formats import Model
from envbuild.image.direct.base import SourceImage
from envbuild.image.direct.rootfs import RootFs, unpack
from envbuild.image.direct.store import Store, key_of
from envbuild.index.parallel import in_parallel
from envbuild.oci.layer import Permissions
from envbuild.progress import Progress
from envbuild.stack.recipe import OWN_FOLDER, VENV

_REPLACED = (OWN_FOLDER, VENV)
_LISTING = "listing.json"


class _Listing(Model, frozen=True):
    checksum: str
    links: dict[str, str]
    permissions: dict[str, Permissions]
    dropped: list[str]


def unpacked_base(source: SourceImage, store: Store, progress: Progress) -> RootFs:
    folder = store.root / "bases" / key_of("base", source.image.diff_ids, _REPLACED)
    with filelock.FileLock(folder.with_suffix(".lock")):
        rootfs = _intact(folder)
        if rootfs is None:
            again = " again, as the cache's copy is damaged" if folder.exists() else ""
            progress.say(f"Reading the base {source.reference}{again}")
            rootfs = _unpack(source, folder, store)
    os.utime(folder)
    return rootfs


def _intact(folder: Path) -> RootFs | None:
    with suppress(OSError, ValueError, msgspec.MsgspecError):
        listing = msgspec.json.decode((folder / _LISTING).read_bytes(), type=_Listing)
        rootfs = RootFs(folder / "root", listing.links, listing.permissions, set(listing.dropped))
        if _checksum(rootfs) == listing.checksum:
            return rootfs
    return None


def _unpack(source: SourceImage, folder: Path, store: Store) -> RootFs:
    in_parallel(lambda layer, _: source.fetch(layer), source.image.layers)
    staged = Path(tempfile.mkdtemp(dir=store.scratch))
    rootfs = unpack((store.path(layer.digest) for layer in source.image.layers), staged / "root", _REPLACED)
    listing = _Listing(_checksum(rootfs), rootfs.links, rootfs.permissions, sorted(rootfs.dropped))
    (staged / _LISTING).write_bytes(msgspec.json.encode(listing))
    with suppress(FileNotFoundError):
        folder.rename(staged.with_suffix(".damaged"))
    staged.rename(folder)
    return RootFs(folder / "root", rootfs.links, rootfs.permissions, rootfs.dropped)


def _checksum(rootfs: RootFs) -> str:
    """Of the listing, and of each file's name, mode, time and bytes. A CRC is enough against accidents."""
    files = {}
    for parent, folders, names in os.walk(rootfs.folder):
        for path in (os.path.join(parent, name) for name in (*folders, *names)):
            status = os.lstat(path)
            found: object = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode):
                found = status.st_mode, int(status.st_mtime), _crc(path)
            files[path.removeprefix(str(rootfs.folder))] = found
    return key_of(ascii(sorted(files.items())), rootfs.links, rootfs.permissions, sorted(rootfs.dropped))


def _crc(path: str) -> int:
    crc = 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 16):
            crc = isal_zlib.crc32(chunk, crc)
    return crc
