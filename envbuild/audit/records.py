"""A downloaded database: a folder, a zip or one file of OSV records, as JSON, JSON Lines or YAML.

Whatever could hide a record is refused: another kind of archive, records inside another tool's output, one
page of a longer answer, or a list of ids whose records are absent.
"""

from __future__ import annotations

import mimetypes
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import msgspec
import yaml
from packaging.version import Version

from envbuild.audit.osv import ECOSYSTEM, Entry, Matches
from envbuild.errors import InputError
from envbuild.formats import parse, read_text

_YAML = (".yaml", ".yml")
_JSON_LINES = (".jsonl", ".ndjson")
_DEEPEST_ZIP = 4
_OF_OTHER_TOOLS = re.compile(r"\.git|\.DS_Store|\._.*|__MACOSX")
_OPENS_AS_JSON = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_KEY_OF_A_RECORD = re.compile(
    r"""["'](affected|vulns|vulnerabilities)["']\s*:|^[ -]*affected:""", re.MULTILINE
)
_ID = re.compile(r"[A-Z]{2,}-[\w-]+")


class Records:
    """A file that is damaged, or may hold records in a form that is not read, is an error.

    It may be the one that matters.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._other_files: list[str] = []
        self._of_no_package: list[str] = []

    def matches(self, versions: Mapping[str, Version]) -> Matches:
        entries: dict[str, tuple[Entry, ...]] = {}
        not_judged = []
        for package, version in versions.items():
            standing = [entry for entry in self._by_package.get(package, ()) if not entry.is_withdrawn]
            answers = [(entry, entry.affects(package, version)) for entry in standing]
            entries[package] = tuple(entry for entry, affects in answers if affects)
            not_judged += [
                f"{entry.id} is about {package}, but does not say which of its releases it affects."
                for entry, affects in answers
                if affects is None
            ]
        for what, names in (
            ("Files that hold no OSV record", self._other_files),
            ("Records that name no package", self._of_no_package),
        ):
            if names:
                not_judged.append(f"{what} were passed over: {len(names)}, such as {names[0]}.")
        newest = max(entry.modified for found in self._by_package.values() for entry in found)
        return Matches(entries, newest[:10] or None, tuple(not_judged))

    @cached_property
    def _by_package(self) -> dict[str, list[Entry]]:
        by_package = defaultdict(list)
        for entry in self._latest():
            if not (entry.names_a_package or entry.is_withdrawn):
                self._of_no_package.append(entry.id)
            for package in entry.packages:
                by_package[package].append(entry)
        if not by_package:
            raise _bad(f"{self._path} has no OSV record of the {ECOSYSTEM} ecosystem.")
        return by_package

    def _latest(self) -> Iterator[Entry]:
        """Of several copies of a record, the latest. Copies of one date may differ, and all count."""
        copies: dict[str, list[Entry]] = defaultdict(list)
        listed_in: dict[str, str] = {}
        try:
            for file in _files(self._path):
                for entry in self._entries(file):
                    if entry.is_only_an_id:
                        listed_in[entry.id] = str(file)
                    elif entry not in copies[entry.id]:
                        copies[entry.id].append(entry)
        except OSError as error:
            raise _bad(f"Cannot read {error.filename or self._path}: {error.strerror or error}.") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise _bad(f"{self._path} is not a folder of records or a whole zip: {error}.") from error
        if missing := sorted(listed_in.keys() - copies.keys()):
            raise _bad(f"{listed_in[missing[0]]} lists {missing[0]}, whose record is not there.")
        for found in copies.values():
            newest = max(entry.modified for entry in found)
            yield from (entry for entry in found if entry.modified == newest)

    def _entries(self, file: Path) -> list[Entry]:
        try:
            found = _records_in(file)
            if found is None:
                self._other_files.append(str(file))
            return msgspec.convert(found or [], list[Entry])
        except InputError as error:
            raise _bad(f"{error.message.rstrip('.')}.") from error
        except (msgspec.MsgspecError, yaml.YAMLError, RecursionError) as error:
            raise _bad(f"{file} is not a whole OSV record: {' '.join(str(error).split())}.") from error


def _records_in(file: Path) -> list[Any] | None:
    """None for a file about something else, such as a README."""
    if (mimetypes.guess_type(file.name)[0] or "").startswith("image/"):
        return None
    text = read_text(file)
    found = [_unwrapped(document, file) for document in _documents(text, file)]
    if found and None not in found:
        return [record for records in found for record in records or ()]
    is_prose = file.name.lower().endswith((".md", ".rst"))
    if any(found) or "\0" in text or (_KEY_OF_A_RECORD.search(text) and not is_prose):
        raise InputError("bad-file", f"{file} may hold records, but not as OSV's JSON, JSON Lines or YAML")
    return None


def _documents(text: str, file: Path) -> list[Any]:
    name = file.name.lower()
    if name.endswith((".json", *_JSON_LINES, *_YAML)) and not text.strip():
        raise InputError("bad-file", f"{file} is empty")
    if name.endswith(_YAML):
        # This loader leaves every value as text, so the release 1.10 does not become the number 1.1.
        return list(yaml.load_all(text, yaml.BaseLoader))
    if name.endswith(_JSON_LINES):
        lines = enumerate(text.split("\n"), 1)
        return [parse(line, "json", f"{file}, line {number}") for number, line in lines if line.strip()]
    if name.endswith(".json") or _OPENS_AS_JSON.match(text):
        return [parse(text, "json", file)]
    words = text.split()
    return [{"id": word} for word in words] if all(map(_ID.fullmatch, words)) else []


def _unwrapped(document: Any, file: Path) -> list[Any] | None:
    """A document is one record, a list of them, or a saved answer of the API."""
    if isinstance(document, dict):
        if document.get("next_page_token"):
            raise InputError("bad-file", f"{file} is only one page of an answer")
        is_record = "affected" in document or ("id" in document and "vulns" not in document)
        document = [document] if is_record else document.get("vulns")
    return document if isinstance(document, list) else None


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from _unzipped(path, 0)
        return
    for child in sorted(path.iterdir()):
        if not (child.is_dir() or child.is_file()):
            raise _bad(f"{child} is not a file or a folder.")
        if not _OF_OTHER_TOOLS.fullmatch(child.name):
            yield from _files(child)


def _unzipped(file: Path, depth: int) -> Iterator[Path]:
    """The file, or the members of a zip, each of which is read like a file."""
    if not file.name.lower().endswith(".zip") and not (
        depth == 0 and file.is_file() and zipfile.is_zipfile(file)
    ):
        yield file
        return
    if depth == _DEEPEST_ZIP:
        raise _bad(f"{file} lies within more than {_DEEPEST_ZIP - 1} zips.")
    with file.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if len(set(names)) < len(names):
            raise _bad(f"{file} has two members of one name.")
        root = zipfile.Path(archive)
        for name in names:
            if not any(map(_OF_OTHER_TOOLS.fullmatch, name.split("/"))):
                yield from _unzipped(cast(Path, root / name), depth + 1)


def _bad(message: str) -> InputError:
    return InputError("bad-database", f"{message} Nothing was judged.")
