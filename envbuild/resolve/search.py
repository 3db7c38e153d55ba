"""The walk down an engine's releases, newest first, to the first sound stack."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.version import Version

from envbuild.errors import InputError, did_you_mean
from envbuild.findings import Finding, min_driver, on_driver
from envbuild.resolve.core import Core, early_errors, engine_core, with_each_torch
from envbuild.resolve.glibc import glibc_limit, too_new
from envbuild.resolve.kept import kept_note, moved_note
from envbuild.resolve.releases import Release, Releases
from envbuild.resolve.request import Request
from envbuild.resolve.requested import Requested
from envbuild.resolve.solve import Attempt, Solver, unresolvable
from envbuild.resolve.tools import SearchTools


class Search:
    def __init__(self, request: Request, tools: SearchTools) -> None:
        # With no driver named, a stack must still run on the last one that supports every GPU.
        last = min((gpu.last_driver for gpu in request.target.gpus if gpu.last_driver), default=None)
        self._request = replace(request, target=replace(request.target, driver=request.target.driver or last))
        self._tools = tools
        self._releases = Releases(request, tools.index, tools.catalog)
        self._by_python: dict[str, Requested] = {}

    def attempts(self) -> Iterator[Attempt]:
        """Every candidate in turn. After a sound one, the walk goes on for the drivers too old for it."""
        releases = self._releases.to_try(self._tools)
        if not releases:
            engine = self._request.engine
            if not self._tools.index.files(engine.package):
                self._tools.earlier.check_gaps(engine.name, None, [engine.package])
            raise self._no_release()
        if newest := next((release for release in releases if release.file), None):
            self._requested(newest).check()
        for release in releases:
            for candidate in self._candidates(release):
                attempt = candidate if isinstance(candidate, Attempt) else self._solve(candidate)
                self._requested(release).check_gpu_too_new(attempt.errors)
                yield self._with_note(attempt, releases)
                if attempt.record:
                    older = replace(self._request.target, driver=(min_driver(attempt.errors) or 1) - 1)
                    self._request = replace(self._request, target=older)

    def _with_note(self, attempt: Attempt, releases: list[Release]) -> Attempt:
        incumbent = self._tools.earlier.incumbent
        if incumbent is None or incumbent.version != releases[0].version:
            return attempt
        newest = max((release.version for release in releases), key=Version)
        if attempt.version != incumbent.version:
            return replace(attempt, notes=(moved_note(incumbent, attempt.version), *attempt.notes))
        if attempt.version != newest:
            return replace(attempt, notes=(kept_note(incumbent, newest), *attempt.notes))
        return attempt

    def nearest(self, version: str) -> str | None:
        """The release closest to a refused one whose own wheels fit and that resolves; newer ones first."""
        wider = Search(replace(self._request, specifier=""), self._tools)
        releases = [
            release for release in wider._releases.of_engine() if not self._request.allows(release.version)
        ]
        newer = [release for release in releases if Version(release.version) > Version(version)]
        for release in [*reversed(newer), *releases[len(newer) :]]:
            for candidate in wider._candidates(release):
                if isinstance(candidate, Core) and wider._solver(candidate).resolves():
                    return release.version
        return None

    def _candidates(self, release: Release) -> Iterator[Core | Attempt]:
        """Each core that deserves resolving, and the fate of each that does not."""
        if release.for_newer_glibc:
            glibc = glibc_limit(self._request, self._tools.catalog)
            yield Attempt(release.version, (too_new([release.for_newer_glibc], glibc),))
            return
        if release.file is None:
            target = self._request.target
            python = f"Python {target.python} on " if target.python else ""
            reason = f"it has none for {python}{target.platform}"
            yield Attempt(
                release.version, (unresolvable(self._request.engine.package, release.version, reason),)
            )
            return
        alone = engine_core(self._request, release, self._releases, self._tools)
        if rejected := self._rejected(alone):
            yield rejected
            return
        for core in with_each_torch(alone, self._releases, self._tools):
            yield self._rejected(core) or self._rejected_with_requested(core) or core

    def _rejected(self, core: Core) -> Attempt | None:
        failed = self._failed(core, early_errors(core, self._request, self._tools.catalog))
        if failed:
            self._tools.earlier.check_bytes(core.wheels.values())
        return failed

    def _rejected_with_requested(self, core: Core) -> Attempt | None:
        return self._failed(core, self._requested(core.release).errors_with(core))

    def _failed(self, core: Core, found: list[Finding]) -> Attempt | None:
        failing = on_driver(found, self._request.target.driver)
        return Attempt(core.release.version, tuple(found), core.torch) if failing else None

    def _requested(self, release: Release) -> Requested:
        if release.python not in self._by_python:
            self._by_python[release.python] = Requested(self._request, release.python, self._tools)
        return self._by_python[release.python]

    def _solver(self, core: Core) -> Solver:
        return Solver(core, self._request, self._releases, self._requested(core.release), self._tools)

    def _solve(self, core: Core) -> Attempt:
        torch = f" with torch {core.torch}" if core.torch else ""
        self._tools.progress.say(f"Resolving {self._request.engine.name} {core.release.version}{torch}")
        return self._solver(core).solve()

    def _no_release(self) -> InputError:
        engine, specifier = self._request.engine, self._request.specifier
        known = {file.version for file in self._tools.index.offered(engine.package)}
        variant = f" in the variant {v.name} ({v.versions})" if (v := self._request.variant) else ""
        hint = did_you_mean(specifier.lstrip("=<>~!"), sorted(known)) if specifier else ""
        return InputError(
            "unknown-release", f"The index has no wheel of {engine.package}{specifier}{variant}.{hint}"
        )
