"""Reads the targets of NVIDIA's fatbin containers from their headers.

NVIDIA does not document them. The section is a run of containers, little-endian and 8-byte aligned, each
followed by its entries.

    container   0       u32   magic
                6       u16   size of this header
                8       u64   size of the entries
    entry       0       u16   kind: 1 PTX, 2 cubin. Other kinds serve no GPU and are skipped
                4       u32   size of this header
                8       u64   size of the payload
                24, 26  u16   minor and major version; for PTX, its ISA
                28      u32   architecture
                40      u64   flags for the suffixes `a` and `f`

Other sections hold such containers among other data, at any offset: cuFFT's are in `.ldata`, cuBLASLt's and
cuDNN's in `.cask_resource`, and those for a later link in `__nv_relfatbin`.

tests/wheels/test_real_wheels.py compares every target, count and ISA with cuobjdump on real wheels.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from envbuild.hardware.arch import split_target
from envbuild.wheels.facts import CodeSet

MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")
_START = struct.pack("<IHH", MAGIC, 1, _CONTAINER.size)
_BLOCK = 1 << 18
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _CUBIN = 1, 2
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_ALIGNMENT = 8
_PLAUSIBLE_ARCHS = range(10, 1000)

_Targets = tuple[tuple[str, ...], tuple[tuple[str, str], ...]]


class _Unreadable(Exception):
    pass


def read_device_code(stream: IO[bytes], start: int, size: int) -> tuple[tuple[CodeSet, ...], str | None]:
    """The containers in `size` bytes from `start`, grouped by their targets, most frequent first.

    The second value says why reading stopped early. The containers before that point are kept.
    """
    groups: Counter[_Targets] = Counter()
    problem = None
    try:
        for targets in _containers(stream, start, start + size):
            groups[targets] += 1
    except _Unreadable as error:
        problem = str(error)
    return _ranked(groups), problem


def find_device_code(stream: IO[bytes], start: int, size: int) -> tuple[CodeSet, ...]:
    """The same for containers that lie among other data. What only begins like one is passed over."""
    groups: Counter[_Targets] = Counter()
    at, end = start, start + size
    while at + _CONTAINER.size < end:
        stream.seek(at)
        block = stream.read(min(_BLOCK, end - at))
        offset = 0
        while (found := block.find(_START, offset)) >= 0:
            offset = found + len(_START)
            with suppress(_Unreadable):
                _, header, body = _unpack(_CONTAINER, stream, at + found, end)
                stop = at + found + header + body
                if stop <= end and any(targets := _targets(stream, stop - body, stop)):
                    groups[targets] += 1
                    offset = stop - at
        at += max(offset, _BLOCK - len(_START) + 1)
    return _ranked(groups)


def _ranked(groups: Counter[_Targets]) -> tuple[CodeSet, ...]:
    ranked = sorted(groups.items(), key=lambda item: (-item[1], item[0]))
    return tuple(CodeSet(count, cubins, dict(ptx)) for (cubins, ptx), count in ranked)


def _containers(stream: IO[bytes], start: int, end: int) -> Iterator[_Targets]:
    at = start
    while (at := _skip_padding(stream, at, end)) < end:
        magic, header, body = _unpack(_CONTAINER, stream, at, end)
        if magic != MAGIC:
            raise _Unreadable(f"no fatbin container at offset {at:#x}")
        stop = at + header + body
        if header < _CONTAINER.size or stop > end:
            raise _Unreadable(f"the fatbin container at offset {at:#x} does not fit its section")
        targets = _targets(stream, at + header, stop)
        if any(targets):
            yield targets
        at = stop + (start - stop) % _ALIGNMENT


def _skip_padding(stream: IO[bytes], at: int, end: int) -> int:
    """The next offset that holds anything but zeros. Linkers pad between containers."""
    step = 64
    while at < end:
        stream.seek(at)
        block = stream.read(min(step, end - at))
        rest = block.lstrip(b"\0")
        at += len(block) - len(rest)
        if rest or not block:
            break
        step = min(step * 4, 1 << 20)
    return at


def _targets(stream: IO[bytes], at: int, end: int) -> _Targets:
    cubins: set[str] = set()
    ptx: dict[str, tuple[int, int]] = {}
    while at < end:
        kind, header, payload, minor, major, arch, flags = _unpack(_ENTRY, stream, at, end)
        if header < _ENTRY.size or at + header + payload > end:
            raise _Unreadable(f"the fatbin entry at offset {at:#x} does not fit its container")
        if kind in (_PTX, _CUBIN):
            if arch not in _PLAUSIBLE_ARCHS:
                raise _Unreadable(f"the fatbin entry at offset {at:#x} names architecture {arch}")
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            target = f"{arch}{suffix}"
            if kind == _CUBIN:
                cubins.add(target)
            else:
                ptx[target] = max(ptx.get(target, (0, 0)), (major, minor))
        at += header + payload
    isas = tuple((target, "{}.{}".format(*ptx[target])) for target in sorted(ptx, key=split_target))
    return tuple(sorted(cubins, key=split_target)), isas


def _unpack(layout: struct.Struct, stream: IO[bytes], at: int, end: int) -> tuple[int, ...]:
    stream.seek(at)
    raw = stream.read(min(layout.size, end - at))
    if len(raw) < layout.size:
        raise _Unreadable(f"the fatbin header at offset {at:#x} is cut short")
    return layout.unpack(raw)
