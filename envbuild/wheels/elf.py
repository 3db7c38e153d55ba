"""Reads what a shared library needs, offers and holds for the GPU.

The code in .nv_fatbin is registered when the library loads, and decides which GPUs it serves. From other
sections a library picks what it needs, so those count only if it has no .nv_fatbin. Not read: cubins and
PTX outside a fatbin container, static archives, and the payloads of cubins.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from typing import IO, Any

from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from envbuild.hardware.cuda import numbers
from envbuild.wheels.facts import Library
from envbuild.wheels.fatbin import find_device_code, read_device_code

MAGIC = b"\x7fELF"
MAX_TABLE = 96 << 20
"""The largest symbol or string table that is read. It is the only part of a library held in memory."""

_GLOBAL, _WEAK, _UNIQUE = 1, 2, 10
_LOADED, _EXECUTABLE = 0x2, 0x4
_SYMBOL = re.compile(
    rb"(?:(?P<driver>cu[A-Z])|aoti_torch_|torch_"
    # A C++ name in one of torch's namespaces, or its vtable, type info, guard or thunk.
    rb"|_Z(?:T[VISTHW]|GV|Thn?\d+_)?Z?N[VK]*[RO]?(?:2at|3c10|5torch))[^\0]{0,8192}"
)
_GLIBC_FEATURES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


class _Malformed(Exception):
    pass


def read_library(stream: IO[bytes], path: str, crc: int) -> Library:
    """The library in a seekable stream. Damage is recorded in `unreadable`, beside whatever was read."""
    library = Library(path=path, crc=crc)
    try:
        elf = _Elf(stream)
        library = replace(library, **elf.links())
        library = replace(library, glibc=elf.glibc(), **elf.symbols())
        return replace(library, **elf.device_code())
    except OSError:
        raise
    except Exception as error:
        # pyelftools meets damage with its own errors, assertions and assorted built-in ones.
        return replace(library, unreadable=f"damaged ELF headers ({error or type(error).__name__})")


class _Elf:
    """A library's sections. Only those asked for are parsed: pyelftools is slow on hash tables."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        self.file: Any = ELFFile(_Bounded(stream, self.size))  # type: ignore[arg-type]
        first, step, count = self.file["e_shoff"], self.file["e_shentsize"], self.file.num_sections()
        layout = self.file.structs.Elf_Shdr
        if not count:
            raise _Malformed("no section headers")
        if step < layout.sizeof() or first + count * step > self.size:
            raise _Malformed("the section headers lie outside the file")
        self.headers: list[Any] = [struct_parse(layout, stream, first + n * step) for n in range(count)]

    def links(self) -> dict[str, Any]:
        tags = [tag for section in self._sections("SHT_DYNAMIC") for tag in section.iter_tags()]

        def folders(kind: str) -> tuple[str, ...]:
            texts = (getattr(tag, kind) for tag in tags if tag["d_tag"] == f"DT_{kind.upper()}")
            return tuple(folder for text in texts for folder in text.split(":") if folder)

        runpath = folders("runpath")
        return {
            "soname": next((tag.soname for tag in tags if tag["d_tag"] == "DT_SONAME"), None),
            "needs": tuple(tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"),
            "rpath": () if runpath else folders("rpath"),
            "runpath": runpath,
        }

    def glibc(self) -> str | None:
        names = set()
        for section in self._sections("SHT_GNU_verneed"):
            for need, versions in section.iter_versions():
                for version in versions:
                    names.add(_GLIBC_FEATURES.get(version.name, version.name))
                    if not version["vna_next"]:
                        break
                if not need["vn_next"]:
                    break
        found = [name.removeprefix("GLIBC_") for name in names if re.fullmatch(r"GLIBC_\d[\d.]*", name)]
        return max(found, key=numbers, default=None)

    def symbols(self) -> dict[str, Any]:
        """One pass over the raw table: torch has 100,000 symbols, too many to build an object for each."""
        found: dict[str, set[str]] = {"driver_calls": set(), "torch_imports": set(), "torch_exports": set()}
        order = "<" if self.file.little_endian else ">"
        layout = struct.Struct(order + ("IBxH16x" if self.file.elfclass == 64 else "I8xBxH"))
        for header in self.headers:
            if header["sh_type"] != "SHT_DYNSYM":
                continue
            names = self._table(self.headers[header["sh_link"]])
            for offset, info, defined_in in layout.iter_unpack(self._table(header)):
                if not (match := _SYMBOL.match(names, offset)):
                    continue
                name, binding = match[0].decode(errors="replace"), info >> 4
                if not defined_in and binding == _GLOBAL:
                    found["driver_calls" if match["driver"] else "torch_imports"].add(name)
                elif defined_in and binding in (_GLOBAL, _WEAK, _UNIQUE) and not match["driver"]:
                    found["torch_exports"].add(name)
        return {field: tuple(sorted(symbols)) for field, symbols in found.items()}

    def device_code(self) -> dict[str, Any]:
        names = self._table(self.headers[self.file.get_shstrndx()])
        found: dict[str, Any] = {"other_code": {}}
        searched = 0
        for header in self.headers:
            name = names[header["sh_name"] : header["sh_name"] + 256].partition(b"\0")[0]
            is_data = (
                header["sh_type"] == "SHT_PROGBITS"
                and header["sh_flags"] & (_LOADED | _EXECUTABLE) == _LOADED
            )
            if name == b".nv_fatbin" and header["sh_type"] != "SHT_NOBITS" and "code" not in found:
                found["code"], found["unreadable"] = read_device_code(self.stream, *self._extent(header))
            elif is_data:
                if (searched := searched + header["sh_size"]) > self.size:
                    raise _Malformed("its sections are larger than the file")
                if code := find_device_code(self.stream, *self._extent(header)):
                    found["other_code"][name.decode(errors="replace")] = code
        return found

    def _sections(self, kind: str) -> Iterator[Any]:
        return (
            self.file.get_section(n) for n, header in enumerate(self.headers) if header["sh_type"] == kind
        )

    def _extent(self, header: Any) -> tuple[int, int]:
        if header["sh_offset"] + header["sh_size"] > self.size:
            raise _Malformed("a section lies outside the file")
        return header["sh_offset"], header["sh_size"]

    def _table(self, header: Any) -> bytes:
        start, size = self._extent(header)
        if size > MAX_TABLE:
            raise _Malformed(f"a table is larger than the limit of {MAX_TABLE >> 20} MiB")
        self.stream.seek(start)
        return self.stream.read(size)


class _Bounded:
    """A stream on which a wild offset is damage in the library, and an OSError is still the disk's."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._seek, self._size = stream.seek, size
        self.read, self.tell = stream.read, stream.tell

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if not 0 <= offset <= self._size:
            raise _Malformed("an offset lies outside the file")
        return self._seek(offset, whence)
