"""The part of a base image that a build needs, unpacked as any user.

Paths are resolved in a listing and never on disk, so no link in an image leads out of the folder.
"""

from __future__ import annotations

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from envbuild.oci.entries import Entry, Reader, T, read_layer
from envbuild.oci.layer import DATA, FOLDER, Permissions

_WANTED = re.compile(
    r"python|/pyvenv\.cfg$|/lib[^/]*\.so[.\d]*$|/ld-[^/]*$|^/etc/(passwd|group)$|^/var/lib/dpkg/status$"
)
_UNWANTED = re.compile(r"\.a$|/site-packages/|/tests?/|/lib(clang|LLVM)")
_MOST_LINKS = 40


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
        written, copies = _read(blob, partial(_apply, rootfs))
        if copies:
            _read(blob, partial(_write_copies, copies))
        rootfs.dropped.update(top for top in unwanted for path in written if _is_within(path, top))
    for top in rootfs.dropped:
        _remove(rootfs, top, keep=set())
    _write_links(rootfs)
    return rootfs


def _read(blob: Path, read: Reader[T]) -> T:
    with blob.open("rb") as stream:
        return read_layer(stream, read, "A layer of the base", blob.stat().st_size)[1]


def _apply(rootfs: RootFs, entries: Iterator[Entry]) -> tuple[set[str], dict[str, list[Path]]]:
    """Returns the paths that the layer has, and by each file's path the wanted hard links to it.

    Such a file has gone by when its link comes, so the links are written in a second pass.
    """
    written: set[str] = set()
    copies: dict[str, list[Path]] = {}
    for entry in entries:
        parent, name = posixpath.split(entry.path)
        path = posixpath.join(rootfs.resolve(parent), name)
        if entry.kind == "opaque":
            _remove(rootfs, folder := rootfs.resolve(path), keep=written | {folder})
        elif entry.kind == "whiteout":
            _remove(rootfs, path, keep=written)
        elif name:
            written.add(path)
            _note(entry, path, rootfs)
            if entry.kind == "file" and _is_wanted(path):
                _write(entry, rootfs.folder / path[1:])
            elif entry.kind == "hardlink" and _is_wanted(path):
                copies.setdefault(entry.target, []).append(rootfs.folder / path[1:])
    return written, copies


def _is_wanted(path: str) -> bool:
    return bool(_WANTED.search(path)) and not _UNWANTED.search(path)


def _note(entry: Entry, path: str, rootfs: RootFs) -> None:
    rootfs.links.pop(path, None)
    rootfs.permissions.pop(path, None)
    permissions = Permissions(entry.mode, entry.uid, entry.gid)
    if entry.kind == "symlink":
        rootfs.links[path] = entry.target
        if os.path.isfile(rootfs.folder / path[1:]):
            os.unlink(rootfs.folder / path[1:])
    elif entry.kind == "folder":
        if permissions != FOLDER:
            rootfs.permissions[path] = permissions
    elif permissions != DATA and path.startswith("/etc/") and _is_wanted(path):
        rootfs.permissions[path] = permissions


def _write(entry: Entry, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as sink:
        sink.writelines(entry.chunks())
    file.chmod(0o755)
    # The standard library's bytecode holds only with its sources' times.
    os.utime(file, (entry.mtime, entry.mtime))


def _write_copies(copies: dict[str, list[Path]], entries: Iterator[Entry]) -> None:
    for entry in entries:
        if entry.kind == "file" and entry.path in copies:
            first, *others = copies[entry.path]
            _write(entry, first)
            for file in others:
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(first, file)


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
