"""Where a wheel's files go in a virtual environment, and the files that an installer adds."""

from __future__ import annotations

import base64
import configparser
import csv
import hashlib
import io
import posixpath
import re
import zipfile
from collections.abc import Iterable

from installer.utils import fix_shebang
from msgspec import Struct

from envbuild.wheels.archive import Archive, damaged, too_large

RULES = 2
"""Must rise when some wheel is laid out otherwise, so that no layer of the old rules is reused."""

_LARGEST_TEXT = 64 << 20
_SCRIPT = re.compile(r"(?P<module>[\w.-]+)\s*:\s*(?P<function>[\w.]+)\s*(\[.*\])?")
_LAUNCHER = """#!{python}
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""


class Venv(Struct, frozen=True):
    root: str
    python: str
    """Its version, such as 3.12."""

    @property
    def site_packages(self) -> str:
        return f"{self.root}/lib/python{self.python}/site-packages"

    @property
    def interpreter(self) -> str:
        return f"{self.root}/bin/python"


class InstalledFile(Struct, frozen=True):
    """`content` is a member of the wheel, or what the installer wrote."""

    path: str
    content: zipfile.ZipInfo | bytes
    executable: bool = False


class Installation:
    """One wheel as pip lays it out. Only the wheel's small files are read."""

    def __init__(self, archive: Archive, venv: Venv) -> None:
        self.archive = archive
        self._venv = venv
        self._members = {member.filename: member for member in archive.members}
        found = [name for name in self._members if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if len(found) != 1:
            raise damaged(archive.filename, "it must have one .dist-info folder")
        self._stem = found[0].removesuffix(".dist-info/METADATA")
        self._record = f"{self._stem}.dist-info/RECORD"

    def folders(self) -> list[str]:
        """Those that the wheel lists. An empty one is a namespace package."""
        own = (name for name in self.archive.folders if _in_data(name) is None)
        return sorted(self._place(name) for name in own)

    def files(self) -> list[InstalledFile]:
        members = (member for name, member in self._members.items() if name != self._record)
        by_path = {file.path: file for file in (*self._launchers(), *map(self._installed, members))}
        for path in by_path:
            if re.fullmatch(r"pyvenv\.cfg|bin/python[\d.]*", path.removeprefix(f"{self._venv.root}/")):
                raise damaged(self.archive.filename, f"it would replace {path}")
        record = InstalledFile(self._place(self._record), self._record_text(by_path.values()))
        return sorted([*by_path.values(), record], key=lambda file: file.path)

    def read(self, member: zipfile.ZipInfo) -> bytes:
        if member.file_size > _LARGEST_TEXT:
            raise too_large(self.archive.filename, f"for {member.filename}", member.file_size, _LARGEST_TEXT)
        return b"".join(self.archive.chunks(member))

    def _installed(self, member: zipfile.ZipInfo) -> InstalledFile:
        path = self._place(member.filename)
        if not (_in_data(member.filename) or "").startswith("scripts/"):
            return InstalledFile(path, member, executable=bool(member.external_attr >> 16 & 0o111))
        # A script may be a large program, which is neither held in memory nor compressed again.
        if not next(self.archive.chunks(member), b"").startswith(b"#!python"):
            return InstalledFile(path, member, executable=True)
        with fix_shebang(io.BytesIO(self.read(member)), self._venv.interpreter) as script:
            return InstalledFile(path, script.read(), executable=True)

    def _place(self, name: str) -> str:
        if name.startswith("/") or ".." in name.split("/"):
            raise damaged(self.archive.filename, f"the path {name!r} leaves its folder")
        venv = self._venv
        inside = _in_data(name)
        if inside is None:
            return posixpath.normpath(f"{venv.site_packages}/{name}")
        project = re.sub(r"[_.]+", "-", self._stem.partition("-")[0]).lower()
        schemes = {
            "purelib": venv.site_packages,
            "platlib": venv.site_packages,
            "scripts": f"{venv.root}/bin",
            "headers": f"{venv.root}/include/site/python{venv.python}/{project}",
            "data": venv.root,
        }
        scheme, _, rest = inside.partition("/")
        if scheme not in schemes or not rest:
            raise damaged(self.archive.filename, f"{name!r} is in no known folder of .data")
        # An environment's lib64 is a link, which a folder of that name would replace.
        return f"{schemes[scheme]}/{rest}".replace(f"{venv.root}/lib64/", f"{venv.root}/lib/", 1)

    def _text(self, name: str) -> str:
        member = self._members.get(name)
        return self.read(member).decode(errors="replace") if member else ""

    def _launchers(self) -> Iterable[InstalledFile]:
        for name, reference in self._entry_points().items():
            script = _SCRIPT.fullmatch(reference)
            if script is None or "/" in name or name in (".", ".."):
                raise damaged(
                    self.archive.filename, f"the entry point {name!r} is not NAME = module:function"
                )
            text = _LAUNCHER.format(
                python=self._venv.interpreter, name=script["function"].partition(".")[0], **script.groupdict()
            )
            yield InstalledFile(f"{self._venv.root}/bin/{name}", text.encode(), executable=True)

    def _entry_points(self) -> dict[str, str]:
        parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        lines = self._text(f"{self._stem}.dist-info/entry_points.txt").splitlines()
        try:
            parser.read_file(line.strip() for line in lines)
        except configparser.Error as error:
            raise damaged(self.archive.filename, "its entry_points.txt is malformed") from error
        sections = [parser[name] for name in ("console_scripts", "gui_scripts") if name in parser]
        scripts = {name: reference for section in sections for name, reference in section.items()}
        if "pip3" in scripts:
            # pip's one wheel serves every Python, so installers supply the version.
            scripts = {name: value for name, value in scripts.items() if not name.startswith("pip3.")}
            scripts[f"pip{self._venv.python}"] = scripts["pip3"]
        return scripts

    def _record_text(self, files: Iterable[InstalledFile]) -> bytes:
        """The wheel's own hashes where it states them, under the installed paths."""
        try:
            listed = list(csv.reader(io.StringIO(self._text(self._record))))
        except csv.Error as error:
            raise damaged(self.archive.filename, "its RECORD is malformed") from error
        stated = {row[0]: row[1:] for row in listed if len(row) == 3}
        rows = [[self._record, "", ""]]
        for file in files:
            if isinstance(file.content, bytes):
                facts = hash_and_size([file.content])
            else:
                facts = stated.get(file.content.filename) or hash_and_size(self.archive.chunks(file.content))
            rows.append([self._relative(file.path), *facts])
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(sorted(rows))
        return text.getvalue().encode()

    def _relative(self, path: str) -> str:
        inside = path.removeprefix(f"{self._venv.site_packages}/")
        return posixpath.relpath(path, self._venv.site_packages) if inside == path else inside


def _in_data(name: str) -> str | None:
    """A member's path below the .data folder, whose name need not be spelt as that of .dist-info."""
    top, _, inside = posixpath.normpath(name).partition("/")
    return inside if top.endswith(".data") and "/" in name else None


def hash_and_size(chunks: Iterable[bytes]) -> list[str]:
    """As a line of RECORD has them."""
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return ["sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), str(size)]
