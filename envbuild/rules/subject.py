"""The set of wheels under judgement, and what is known of its surroundings."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Engine
from envbuild.rules.requirements import cuda_pinned_by, minor_of
from envbuild.wheels.facts import Facts


class Subject(Struct, frozen=True):
    """A lock, one wheel, or what a report shows of an environment.

    `wheels` is keyed by normalised name. `other_versions` names packages that are there but whose
    Facts are not at hand. Absence is held against the set only if it is `complete`.
    `system_libraries` are the sonames that the system supplies, None if unknown.
    `added` are the packages that are there because the user asked for them.
    """

    wheels: Mapping[str, Facts]
    other_versions: Mapping[str, str] = {}
    complete: bool = False
    engine: Engine | None = None
    glibc: str | None = None
    system_libraries: frozenset[str] | None = None
    serve_args: tuple[str, ...] = ()
    model: str | None = None
    added: frozenset[str] = frozenset()

    @property
    def versions(self) -> dict[str, str]:
        return {**self.other_versions, **{name: facts.version for name, facts in self.wheels.items()}}

    @property
    def engine_version(self) -> str | None:
        return self.versions.get(self.engine.package) if self.engine else None

    def cuda(self, catalog: Catalog) -> str | None:
        """The CUDA runtime (major.minor): the one installed for torch's major version, else its pin."""
        versions = self.versions
        installed = [
            minor_of(versions[name]) for name in catalog.toolkit.runtime_packages if name in versions
        ]
        pinned = cuda_pinned_by(self.wheels["torch"], catalog) if "torch" in self.wheels else None
        same_major = (cuda for cuda in installed if not pinned or cuda.split(".")[0] == pinned.split(".")[0])
        return next(same_major, pinned)
