"""OSV records, and which releases of a Python package each one affects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from packageurl import PackageURL
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

ECOSYSTEM = "PyPI"
_NAMES_FOR_PYTHON = ("pypi", "pip", "python", "")
"""A package of no stated ecosystem may be Python's."""
_BEFORE_EVERY_RELEASE = Version("0.dev0")


class _Part(msgspec.Struct, frozen=True):
    """OSV's schema keeps growing, so unknown keys are allowed."""


class Event(_Part, frozen=True):
    introduced: str | None = None
    fixed: str | None = None
    last_affected: str | None = None
    limit: str | None = None

    @property
    def version(self) -> Version:
        if self.introduced == "0":
            return _BEFORE_EVERY_RELEASE
        return Version(self.introduced or self.fixed or self.last_affected or self.limit or "")


class Range(_Part, frozen=True):
    type: str
    events: tuple[Event, ...] = ()

    def holds(self, version: Version) -> bool | None:
        """None for a range of commits, or of anything else but Python versions."""
        if self.type == "GIT" or not any(event.introduced for event in self.events):
            return None
        try:
            events = sorted((e for e in self.events if e.limit != "*"), key=lambda event: event.version)
        except InvalidVersion:
            return None
        limits = [event for event in self.events if event.limit]
        if limits and not any(event.limit == "*" or version < event.version for event in limits):
            return False
        inside = False
        for event in events:
            if event.introduced and version >= event.version:
                inside = True
            if event.fixed and version >= event.version:
                inside = False
            if event.last_affected and version > event.version:
                inside = False
        return inside


class Package(_Part, frozen=True):
    ecosystem: str = ""
    name: str = ""
    purl: str = ""

    def __post_init__(self) -> None:
        """A package URL that is needed must be readable."""
        _ = self.in_python

    @property
    def in_python(self) -> str | None:
        """Its normalised name, or None if it belongs to another ecosystem."""
        ecosystem, name = self.ecosystem.partition(":")[0].strip().lower(), self.name.strip()
        if self.purl and not (ecosystem and name):
            purl = PackageURL.from_string(self.purl.strip())
            ecosystem, name = purl.type, purl.name
        return canonicalize_name(name) if name and ecosystem in _NAMES_FOR_PYTHON else None


class Affected(_Part, frozen=True):
    package: Package = Package()
    ranges: tuple[Range, ...] | None = None
    versions: tuple[str, ...] | None = None

    def holds(self, version: Version) -> bool | None:
        if version in map(_parsed, self.versions or ()):
            return True
        answers = [span.holds(version) for span in self.ranges or () if span.type != "GIT"]
        if any(answers):
            return True
        lists_releases = any(map(_parsed, self.versions or ()))
        return None if None in answers or not (answers or lists_releases) else False


class Entry(_Part, frozen=True):
    """One record of the database."""

    id: str
    modified: str = ""
    withdrawn: str | None = None
    aliases: tuple[str, ...] | None = None
    summary: str | None = None
    details: str | None = None
    affected: tuple[Affected, ...] | None = None
    database_specific: dict[str, Any] | None = None

    @property
    def names(self) -> set[str]:
        return {self.id, *(self.aliases or ())}

    @property
    def is_withdrawn(self) -> bool:
        """Only a date counts: YAML is read as text throughout, where `null` is a word."""
        return (self.withdrawn or "")[:1].isdigit()

    @property
    def is_only_an_id(self) -> bool:
        """As a batch of the API answers."""
        return self.affected is None and not (self.summary or self.details or self.is_withdrawn)

    @property
    def names_a_package(self) -> bool:
        return any(each.package.name or each.package.purl for each in self.affected or ())

    @property
    def packages(self) -> set[str]:
        return {name for name, _ in self._of_python()}

    def affects(self, package: str, version: Version) -> bool | None:
        """None if the record names the package, but not in terms of its releases."""
        answers = [affected.holds(version) for name, affected in self._of_python() if name == package]
        if any(answers):
            return True
        return None if None in answers else False

    def fixed_releases(self, package: str) -> Iterator[Version]:
        for name, affected in self._of_python():
            for span in affected.ranges or ():
                if name == package and span.type != "GIT":
                    yield from filter(None, (_parsed(event.fixed or "") for event in span.events))

    def _of_python(self) -> Iterator[tuple[str, Affected]]:
        for affected in self.affected or ():
            if name := affected.package.in_python:
                yield name, affected


class Matches(Struct, frozen=True):
    """For each package, the records that affect its release. `date` is how recent the database is."""

    entries: Mapping[str, tuple[Entry, ...]]
    date: str | None
    not_judged: tuple[str, ...] = ()


class Database(Protocol):
    name: str

    def matches(self, versions: Mapping[str, Version]) -> Matches: ...


def _parsed(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
