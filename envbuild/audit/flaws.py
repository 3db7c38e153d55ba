"""One flaw often has a record in each of several databases. Their aliases tie them together."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from msgspec import Struct
from packaging.version import Version

from envbuild.audit.osv import Entry

_LONGEST_SUMMARY = 160


class Flaw(Struct, frozen=True):
    """The records of one flaw that affect a package's `version`. One with a summary comes first."""

    package: str
    version: Version
    entries: tuple[Entry, ...]

    @property
    def id(self) -> str:
        return self.entries[0].id

    @property
    def names(self) -> set[str]:
        return {name for entry in self.entries for name in entry.names}

    @property
    def summary(self) -> str:
        text = self.entries[0].summary or self.entries[0].details or ""
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        return textwrap.shorten(printable, _LONGEST_SUMMARY, placeholder=" ...")

    @property
    def severity(self) -> str | None:
        stated = ((entry.database_specific or {}).get("severity") for entry in self.entries)
        return next((word.lower() for word in stated if isinstance(word, str) and word.isalpha()), None)

    @property
    def fixed_in(self) -> Version | None:
        """The first later release that one record calls a fix, and that no other says is affected."""
        fixes = {fix for entry in self.entries for fix in entry.fixed_releases(self.package)}
        return min((fix for fix in fixes if fix > self.version and not self.is_in(fix)), default=None)

    def is_in(self, version: Version) -> bool:
        """Where records differ, one that knows no fix has not been brought up to date."""
        informed = [entry for entry in self.entries if any(entry.fixed_releases(self.package))]
        return any(entry.affects(self.package, version) for entry in informed or self.entries)


def flaws_of(package: str, version: Version, entries: Iterable[Entry]) -> list[Flaw]:
    flaws: list[Flaw] = []
    for entry in entries:
        same = [flaw for flaw in flaws if flaw.names & entry.names]
        joined = [entry, *(other for flaw in same for other in flaw.entries)]
        joined.sort(key=lambda record: (not record.summary, record.id))
        flaws = [*(flaw for flaw in flaws if flaw not in same), Flaw(package, version, tuple(joined))]
    return sorted(flaws, key=lambda flaw: flaw.id)
