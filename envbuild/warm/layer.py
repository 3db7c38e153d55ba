"""Which files of a server's home folder go into the warm layer, and that layer as a tar.

From a simulated GPU, Inductor's and vLLM's graph caches are left out, since they hold choices made from
timings. The files keep their times, which ninja compares.
"""

from __future__ import annotations

import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from envbuild.stack.recipe import HF_HOME, USER

_HOME = PurePosixPath(USER.home).relative_to("/")
_HUB_CACHE = PurePosixPath(HF_HOME).relative_to("/")
_COMPILED = re.compile(
    r"""
    # The sources that FlashInfer writes. Were they missing, its ninja would build again.
    .*/flashinfer/[^/]+/[^/]+/generated/.*
    # One kernel of Triton's. Its host modules are left out, as they were linked with the stand-in driver.
    | .*/\.?triton(_cache|/cache|/\d+)/[^/]+/[^/]+\.(cubin|ptx|llir|ttgir|ttir|source|json)
    | .*/\.?(deep_gemm|humming)/cache/.*
    """,
    re.VERBOSE,
)
_TUNED = re.compile(r"autotun|best_config", re.IGNORECASE)


def compiled_code(paths: Iterable[PurePosixPath]) -> set[PurePosixPath]:
    """What is known to hold no timing: ninja's build folders, and the kernel caches named above."""
    paths = list(paths)
    builds = {path.parent for path in paths if path.name == "build.ninja"}
    return {
        path
        for path in paths
        if (_COMPILED.fullmatch(str(path)) or not builds.isdisjoint(path.parents))
        and not _TUNED.search(str(path))
    }


class Layer:
    """Files wait in `folder` under names of its own, so no path in an archive reaches the disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._entries: dict[PurePosixPath, tuple[tarfile.TarInfo, Path | None]] = {}

    def add(self, home: tarfile.TarFile, simulated: bool) -> None:
        """`home` is the container engine's archive of the home folder."""
        found: dict[PurePosixPath, tuple[tarfile.TarInfo, Path | None]] = {}
        for member in home:
            path = _HOME.parent / member.name
            if ".." in path.parts or _HOME not in path.parents or _HUB_CACHE in path.parents:
                continue
            if member.issym():
                found[path] = (member, None)
            elif member.islnk() and (linked := found.get(_HOME.parent / member.linkname)):
                found[path] = linked
            elif member.isfile() and (content := home.extractfile(member)):
                with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as copy:
                    shutil.copyfileobj(content, copy)
                found[path] = (member, Path(copy.name))
        self._entries |= {path: found[path] for path in (compiled_code(found) if simulated else found)}

    def write(self, tar: Path) -> int:
        """Returns the number of files. Any user may write them, as compilers lock and log in their caches."""
        folders = {parent for path in self._entries for parent in path.parents if parent.name}
        with tarfile.open(tar, "w", format=tarfile.PAX_FORMAT) as layer:
            for path in sorted({*folders, *self._entries}):
                if path in folders:
                    layer.addfile(_folder_entry(path))
                    continue
                member, copy = self._entries[path]
                entry = _entry(path, 0o777 if member.mode & 0o111 else 0o666)
                # ninja builds again whatever is older than one of its headers.
                entry.mtime = int(member.mtime)
                if copy is None:
                    entry.type, entry.linkname = tarfile.SYMTYPE, member.linkname
                    layer.addfile(entry)
                    continue
                entry.size = member.size
                with copy.open("rb") as content:
                    layer.addfile(entry, content)
        return len(self._entries)


def _entry(path: PurePosixPath, mode: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(str(path))
    entry.mode, entry.uid, entry.gid = mode, USER.uid, USER.gid
    return entry


def _folder_entry(path: PurePosixPath) -> tarfile.TarInfo:
    entry = _entry(path, 0o777)
    entry.type = tarfile.DIRTYPE
    if path in _HOME.parents:
        entry.mode, entry.uid, entry.gid = 0o755, 0, 0
    return entry
