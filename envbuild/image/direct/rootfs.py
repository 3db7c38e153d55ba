"""The part of a base image that a build needs, unpacked as any user.

Paths are resolved in a listing and never on disk, so no link in an image leads out of the folder.
"""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from isal import igzip
from msgspec import Struct

from envbuild.errors import InputError
from envbuild.oci.layer import DATA, FOLDER, Permissions

_WANTED = re.compile(
    r"python|/pyvenv\.cfg$|/lib[^/]*\.so[.\d]*$|/ld-[^/]*$|^/etc/(passwd|group)$|^/var/lib/dpkg/status$"
)
_UNWANTED = re.compile(r"\.a$|/site-packages/|/tests?/|/lib(clang|LLVM)")
_MOST_LINKS = 40
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


class RootFs(Struct, frozen=True):
    """`permissions` lists the folders and unpacked files that have other than the usual ones."""

    folder: Path
    links: dict[str, str] = {}
    permissions: dict[str, Permissions] = {}
    dropped: set[str] = set()
    """The folders that the base has, and that the image must not keep."""

    def resolve(self, path: str) -> str:
        """The path with no link in it, as a process in the image would follow it."""
        found, waiting, followed = "/", path.split("/")[::-1], 0
        while waiting:
            step = posixpath.normpath(posixpath.join(found, waiting.pop()))
            target = self.links.get(step)
            if target is None or followed == _MOST_LINKS:
                found = step
                continue
            followed += 1
            found = "/" if target.startswith("/") else found
            waiting += target.split("/")[::-1]
        return found

    def on_host(self, path: str) -> Path:
        return self.folder / self.resolve(path).lstrip("/")

    def read(self, path: str) -> bytes:
        """Empty for a file that the image lacks."""
        file = self.on_host(path)
        return file.read_bytes() if file.is_file() else b""


def unpack(layers: Iterable[Path], folder: Path, unwanted: Sequence[str] = ()) -> RootFs:
    """Python, the shared libraries, the users and the list of packages, from the blobs of the layers.

    The result is the base as it is once the `unwanted` folders are deleted.
    """
    rootfs = RootFs(folder)
    folder.mkdir(parents=True)
    for blob in layers:
        try:
            with _open_layer(blob) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
                written = _apply(archive, rootfs)
        except (tarfile.TarError, EOFError, igzip.BadGzipFile) as error:
            raise InputError(
                "bad-base-image", f"A layer of the base is not a tar or tar+gzip: {error}."
            ) from error
        rootfs.dropped.update(top for top in unwanted for path in written if _is_within(path, top))
    for top in rootfs.dropped:
        _remove(rootfs, top, keep=set())
    _write_links(rootfs)
    return rootfs


def _open_layer(blob: Path) -> IO[bytes]:
    with blob.open("rb") as stream:
        compressed = stream.read(2) == b"\x1f\x8b"
    return igzip.open(blob) if compressed else blob.open("rb")  # type: ignore[no-untyped-call]


def _apply(archive: tarfile.TarFile, rootfs: RootFs) -> set[str]:
    """Returns the paths that the layer has."""
    written: set[str] = set()
    for member in archive:
        parent, name = posixpath.split(posixpath.normpath("/" + member.name.lstrip("/")))
        parent = rootfs.resolve(parent)
        path = posixpath.join(parent, name.removeprefix(_WHITEOUT))
        if name == _OPAQUE:
            _remove(rootfs, parent, keep=written | {parent})
        elif name.startswith(_WHITEOUT):
            if posixpath.basename(path) not in ("", ".", ".."):
                _remove(rootfs, path, keep=written)
        elif name:
            written.add(path)
            _add(archive, member, path, rootfs)
    return written


def _add(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str, rootfs: RootFs) -> None:
    rootfs.links.pop(path, None)
    rootfs.permissions.pop(path, None)
    permissions = Permissions(member.mode & 0o7777, member.uid, member.gid)
    if member.issym():
        rootfs.links[path] = member.linkname
        if os.path.isfile(rootfs.folder / path[1:]):
            os.unlink(rootfs.folder / path[1:])
    elif member.isdir() and permissions != FOLDER:
        rootfs.permissions[path] = permissions
    elif not member.isdir() and _WANTED.search(path) and not _UNWANTED.search(path):
        if permissions != DATA and path.startswith("/etc/"):
            rootfs.permissions[path] = permissions
        if content := archive.extractfile(member):
            file = rootfs.folder / path[1:]
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as sink:
                shutil.copyfileobj(content, sink)
            file.chmod(0o755)
            # The standard library's bytecode holds only with its sources' times.
            os.utime(file, (member.mtime, member.mtime))


def _is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top.rstrip('/')}/")


def _remove(rootfs: RootFs, path: str, keep: set[str]) -> None:
    """What earlier layers have at or under `path`."""

    def goes(other: str) -> bool:
        return _is_within(other, path) and other not in keep

    for listing in (rootfs.links, rootfs.permissions):
        for other in list(filter(goes, listing)):
            del listing[other]
    top = rootfs.folder / path[1:]
    for file in (top, *top.rglob("*")) if top.is_dir() else (top,):
        if file.is_file() and goes(f"/{file.relative_to(rootfs.folder).as_posix()}"):
            file.unlink()


def _write_links(rootfs: RootFs) -> None:
    """The loader follows links on disk. Each points straight at its file, within the folder."""
    for path in rootfs.links:
        link = rootfs.on_host(posixpath.dirname(path)) / posixpath.basename(path)
        target = rootfs.on_host(path)
        if target.is_file() and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(os.path.relpath(target, link.parent))
