"""Which releases of a package have a wheel for the target, and where that wheel is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import version_matches
from envbuild.index.client import Index, WheelFile
from envbuild.resolve.glibc import glibc_limit
from envbuild.resolve.request import Request
from envbuild.resolve.tools import SearchTools
from envbuild.wheels.tags import ANY_GLIBC, best_wheel
from envbuild.wheels.wheel_file import by_version, stamp


class Release(Struct, frozen=True):
    """An engine release. `file` is None if it has no wheel for the target."""

    version: str
    python: str
    file: WheelFile | None
    cutoff: str
    dated: bool
    """Whether the index gives upload times, without which the cut-off cannot be applied."""
    for_newer_glibc: WheelFile | None = None
    """Without `file`, the wheel that would do if the target's glibc were newer."""


class Releases:
    def __init__(self, request: Request, index: Index, catalog: Catalog) -> None:
        self._request, self._index, self._catalog = request, index, catalog
        self._glibc = glibc_limit(request, catalog)

    def of_engine(self) -> Iterator[Release]:
        """What the request allows, newest first.

        As with pip, only a pin selects a pre-release or a yanked one, though a folder may hold nothing but
        pre-releases. Releases before the engine's `oldest` are tried only if the request allows nothing else.
        """
        request, variant = self._request, self._request.variant
        versions = self._versions(request.engine.package, request.specifier)
        grouped = by_version(self._index.offered(request.engine.package))
        pinned = request.pinned
        nightlies = _only_supplied_prereleases(file for v in versions for file in grouped.get(v, ()))
        allowed = [
            version
            for version, files in grouped.items()
            if version in versions
            and (pinned or nightlies or not (version.is_prerelease or all(file.yanked for file in files)))
            and (variant is None or variant.holds(version.public))
        ]
        recent = [version for version in allowed if version >= Version(request.engine.oldest)]
        for version in recent or allowed:
            files = [file for file in grouped[version] if pinned or not file.yanked]
            python, file = self._python_for(files)
            if file and (source := self.source_of(file.name, version.public, python)):
                file = next(self._wheels(file.name, f"=={version.public}", python, source), None)
            # A patched build belongs to the time of the release that it patches.
            dated = grouped.get(Version(version.public), files) if version.local else files
            times = [f.upload_time for f in dated if f.upload_time]
            unfit = None if file else best_wheel(files, python, request.target.platform, ANY_GLIBC)
            yield Release(version.public, python, file, _cutoff(version, times, grouped), bool(times), unfit)

    def to_try(self, tools: SearchTools) -> list[Release]:
        """The incumbent's release, unless an own build of the engine displaces it, and then `of_engine`."""
        releases, incumbent, request = list(self.of_engine()), tools.earlier.incumbent, self._request
        if incumbent is None or request.pinned or not request.allows(incumbent.version):
            return releases
        pin = next(pin for pin in incumbent.wheels if pin.name == incumbent.package)
        own = [r for r in releases if r.file and r.file.supplied and tools.is_own_build(r.file)]
        if own or pin.filename in incumbent.inputs.own_builds:
            kept = [r for r in own or releases if r.version == incumbent.version]
            kept = [r for r in kept if r.file and r.file.filename == pin.filename] or kept[:1]
        else:
            pinned = replace(request, specifier=f"=={incumbent.version}")
            kept = list(Releases(pinned, self._index, self._catalog).of_engine())
            if not kept:
                tools.earlier.require_offered(incumbent, [pin])
        return [*kept, *(release for release in releases if release not in kept)]

    def of_dependency(self, name: str, specifier: str, release: Release) -> list[WheelFile]:
        """One wheel for each minor version in the range, newest first; those of the release's time if any."""
        source = self.source_of(name, release.version, release.python)
        files = list(self._wheels(name, specifier, release.python, source))
        in_time = [f for f in files if f.uploaded_before(release.cutoff)]
        by_minor = {Version(file.version).release[:2]: file for file in reversed(in_time or files)}
        return list(reversed(by_minor.values()))

    def source_of(self, name: str, version: str, python: str) -> str | None:
        """The variant's index or wheel URL for a package, given the engine's version."""
        variant = self._request.variant
        template = variant and (variant.files.get(name) or variant.indexes.get(name))
        if not template:
            return None
        fields = {
            "version": version,
            "python": python.replace(".", ""),
            "platform": self._request.target.platform,
        }
        return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)

    def _versions(self, name: str, specifier: str) -> set[Version]:
        """Those in the range, from the first place that has any: a private build is not displaced."""
        for files in self._index.listings(name):
            versions = {file.version for file in files}
            if allowed := {Version(version) for version in versions if version_matches(specifier, version)}:
                return allowed
        return set()

    def _wheels(self, name: str, specifier: str, python: str, source: str | None) -> Iterator[WheelFile]:
        if source is None:
            versions = self._versions(name, specifier)
            files = [file for file in self._index.offered(name) if Version(file.version) in versions]
        else:
            files = (
                [self._index.file_at(source)] if source.endswith(".whl") else self._index.files(name, source)
            )
        nightlies = _only_supplied_prereleases(files)
        for version, group in by_version(files).items():
            pinned = nightlies or bool({f"=={version}", f"=={version.public}"} & set(specifier.split(",")))
            usable = [file for file in group if pinned or not (file.yanked or version.is_prerelease)]
            if version_matches(specifier, str(version)) and (best := self._best(usable, python)):
                yield best

    def _best(self, files: list[WheelFile], python: str) -> WheelFile | None:
        return best_wheel(files, python, self._request.target.platform, self._glibc)

    def _python_for(self, files: list[WheelFile]) -> tuple[str, WheelFile | None]:
        """The Python asked for; else the default, else the newest that the release has a wheel for."""
        wanted = self._request.target.python or self._catalog.system.python
        others = [] if self._request.target.python else self._catalog.system.other_pythons
        for python in (wanted, *others):
            if best := self._best(files, python):
                return python, best
        return wanted, None


def _only_supplied_prereleases(files: Iterable[WheelFile]) -> bool:
    return all(file.supplied and Version(file.version).is_prerelease for file in files)


def _cutoff(version: Version, times: list[datetime], grouped: dict[Version, list[WheelFile]]) -> str:
    """When the next release came out; for the newest, the end of today."""
    later = [
        min(uploads)
        for other, files in grouped.items()
        if other > version and not other.is_prerelease
        if (uploads := [file.upload_time for file in files if file.upload_time])
    ]
    following = min((moment for moment in later if times and moment > max(times)), default=None)
    return stamp(following or datetime.now(timezone.utc).replace(hour=23, minute=59, second=59))
