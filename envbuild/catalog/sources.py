"""sources.toml: what source builds need, and the vendors that publish such builds."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import check_ranges, check_requirements, version_matches
from envbuild.catalog.engine import Name, Variable
from envbuild.formats import Model


class BuildNeeds(Model, frozen=True):
    """With no `package` it holds for all. With `torch`, only for a build against a torch in that range."""

    package: Name | None = None
    torch: str | None = None
    env: dict[Variable, str] = {}
    requires: tuple[str, ...] = ()
    """Added to the build's own dependencies."""
    cxx_standard: Annotated[str, Meta(pattern=r"\A(c|gnu)\+\+\d\w\Z")] | None = None
    """Replaces an older -std."""

    def __post_init__(self) -> None:
        check_ranges("torch", self.torch or "")
        check_requirements("requires", self.requires)

    def holds(self, package: str, torch: str | None) -> bool:
        on_torch = self.torch is None or (torch is not None and version_matches(self.torch, torch))
        return on_torch and self.package in (None, package)


class Vendor(Model, frozen=True):
    """In `index` and `local_version`, {cuda} is 12.8, {cuda_digits} 128 and {torch} 2.11."""

    name: str
    index: str
    local_version: str
    packages: tuple[Name, ...]


class _SourcesFile(Model, frozen=True):
    format: int
    build: tuple[BuildNeeds, ...] = ()
    vendor: tuple[Vendor, ...] = ()


def build_needs(catalog: Catalog, package: str, torch: str | None) -> BuildNeeds:
    """The sum of the entries that hold. A later one's variable or standard wins."""
    files = catalog.read_all("sources.toml", _SourcesFile)
    entries = [entry for file in files for entry in file.build if entry.holds(package, torch)]
    return BuildNeeds(
        env={name: value for entry in entries for name, value in entry.env.items()},
        requires=tuple(line for entry in entries for line in entry.requires),
        cxx_standard=next((entry.cxx_standard for entry in reversed(entries) if entry.cxx_standard), None),
    )


def vendors_of(catalog: Catalog, package: str) -> list[Vendor]:
    """An overlay's vendor replaces the shipped one of its name."""
    files = catalog.read_all("sources.toml", _SourcesFile)
    by_name = {vendor.name: vendor for file in files for vendor in file.vendor}
    return [vendor for vendor in by_name.values() if package in vendor.packages]
