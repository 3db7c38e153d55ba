"""Writes a tar+gzip layer without compressing anything.

A gzip stream may be a run of members, and a zip entry's deflate stream with a header before it and its CRC
after it is one. Tar headers and generated files go between those in stored blocks, which no compressor's
version can change.

SOCI before 0.14.0 misreads such a stream. Quay's upload handler takes quadratic time on one, but sees only
an upload's first chunk, which is why a large layer follows an empty chunk.
"""

from __future__ import annotations

import hashlib
import posixpath
import struct
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from typing import IO

from isal import isal_zlib

from envbuild.errors import InputError
from envbuild.formats import Model
from envbuild.oci.manifest import GZIP_LAYER, Descriptor
from envbuild.wheels.archive import Archive

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LARGEST_BLOCK = 0xFFFF
_WHITEOUT = ".wh."


class Layer(Model, frozen=True):
    """`digest` and `size` are of the blob, `diff_id` and `unpacked` of the tar inside it."""

    digest: str
    size: int
    diff_id: str
    unpacked: int
    media_type: str = GZIP_LAYER

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self.media_type, self.digest, self.size)


class Permissions(Model, frozen=True, array_like=True):
    mode: int
    uid: int = 0
    gid: int = 0


FOLDER = PROGRAM = Permissions(0o755)
DATA = Permissions(0o644)


class LayerWriter:
    """Paths are absolute. Of two entries with one path the first stays, and every time is 0.

    A parent folder that was not added gets its permissions from `folders`, or else the usual ones.
    """

    def __init__(self, sink: IO[bytes], folders: Mapping[str, Permissions] | None = None) -> None:
        self._sink = sink
        self._folders = folders or {}
        self._kinds = {"/": tarfile.DIRTYPE}
        self._pending = bytearray()
        self._blob, self._tar = hashlib.sha256(), hashlib.sha256()
        self._size = self._unpacked = 0

    def add_folder(self, path: str, permissions: Permissions | None = None) -> None:
        self._begin(path, tarfile.DIRTYPE, permissions or self._folders.get(path, FOLDER))

    def add_link(self, path: str, target: str) -> None:
        self._begin(path, tarfile.SYMTYPE, Permissions(0o777), target=target)

    def add_file(self, path: str, content: bytes, permissions: Permissions = DATA) -> None:
        if self._begin(path, tarfile.REGTYPE, permissions, len(content)):
            self._store(content)
            self._pad()

    def remove(self, path: str) -> None:
        """Hides what the layers below have at and under `path`."""
        parent, name = posixpath.split(path)
        self.add_folder(parent)
        self._store(_header(tarfile.TarInfo(posixpath.join(parent, _WHITEOUT + name)[1:])))

    def add_member(
        self,
        path: str,
        archive: Archive,
        member: zipfile.ZipInfo,
        permissions: Permissions = DATA,
        advance: Callable[[int], None] = lambda _count: None,
    ) -> None:
        """A file with the bytes of a zip member, as they lie there. `advance` counts those."""
        if not self._begin(path, tarfile.REGTYPE, permissions, member.file_size) or not member.file_size:
            return

        def copy(deflated: bytes) -> None:
            self._write(deflated)
            advance(len(deflated))

        if member.compress_type == zipfile.ZIP_STORED:
            for chunk in archive.chunks(member):
                self._store(chunk)
                advance(len(chunk))
        else:
            self._flush()
            self._write(_GZIP_HEADER)
            for chunk in archive.chunks(member, copy):
                self._count(chunk)
            self._write(_gzip_trailer(member.CRC, member.file_size))
        self._pad()

    def finish(self) -> Layer:
        self._store(bytes(2 * tarfile.BLOCKSIZE))
        self._flush()
        return Layer(
            f"sha256:{self._blob.hexdigest()}", self._size, f"sha256:{self._tar.hexdigest()}", self._unpacked
        )

    def _begin(
        self, path: str, kind: bytes, permissions: Permissions, size: int = 0, target: str = ""
    ) -> bool:
        """Write an entry's header, unless the layer has that path."""
        if known := self._kinds.get(path):
            if (known == tarfile.DIRTYPE) != (kind == tarfile.DIRTYPE):
                raise InputError("bad-wheel", f"{path} would be both a file and a folder.")
            return False
        parent, name = posixpath.split(path)
        if name.startswith(_WHITEOUT):
            raise InputError("bad-wheel", f"An image cannot hold {path}: such a name deletes another file.")
        self.add_folder(parent)
        self._kinds[path] = kind
        entry = tarfile.TarInfo(path[1:])
        entry.type, entry.size, entry.linkname = kind, size, target
        entry.mode, entry.uid, entry.gid = permissions.mode, permissions.uid, permissions.gid
        self._store(_header(entry))
        return True

    def _pad(self) -> None:
        self._store(bytes(-self._unpacked % tarfile.BLOCKSIZE))

    def _count(self, plain: bytes) -> None:
        self._tar.update(plain)
        self._unpacked += len(plain)

    def _store(self, plain: bytes) -> None:
        self._count(plain)
        self._pending += plain
        while len(self._pending) > _LARGEST_BLOCK:
            self._flush()

    def _flush(self) -> None:
        """One block of what is pending, as a gzip member of its own."""
        block = bytes(self._pending[:_LARGEST_BLOCK])
        del self._pending[:_LARGEST_BLOCK]
        last_stored_block = struct.pack("<BHH", 1, len(block), len(block) ^ 0xFFFF)
        trailer = _gzip_trailer(isal_zlib.crc32(block), len(block))
        self._write(_GZIP_HEADER + last_stored_block + block + trailer)

    def _write(self, data: bytes) -> None:
        self._sink.write(data)
        self._blob.update(data)
        self._size += len(data)


def _header(entry: tarfile.TarInfo) -> bytes:
    """One block where the name and size fit it. A pax header takes three."""
    try:
        return entry.tobuf(tarfile.USTAR_FORMAT, "utf-8")
    except ValueError:
        return entry.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _gzip_trailer(crc: int, size: int) -> bytes:
    return struct.pack("<II", crc, size & 0xFFFFFFFF)
