"""The small condition language of the data files: PEP 440 specifiers over versions and GPUs."""

import re
from collections.abc import Iterable
from functools import cache

from packaging.specifiers import SpecifierSet

from envbuild.hardware.arch import Arch

_NAME_AND_RANGE = re.compile(
    r"[a-z0-9]+(?:-[a-z0-9]+)*(?:\[[a-z0-9]+\])?((?:[<>=!]=?[\d.*]+(?:,(?=.)|$))*)", re.ASCII
)


@cache
def version_matches(specifier: str, version: str) -> bool:
    """Whether `version` is in the range. The empty range holds every version."""
    return not specifier or SpecifierSet(specifier).contains(version, prereleases=True)


def arch_matches(ranges: tuple[str, ...], arch: Arch) -> bool:
    """Whether the compute capability is in any of the ranges, such as `==8.*`. No range means all."""
    return not ranges or (not arch.is_cpu and any(version_matches(r, arch.capability) for r in ranges))


def check_ranges(key: str, *specifiers: str) -> None:
    """Raise ValueError, which the loader reports with file and position, for a malformed range."""
    for specifier in specifiers:
        try:
            SpecifierSet(specifier)
        except ValueError:
            raise ValueError(f"`{key}` has {specifier!r}, which is not a range such as '>=1.2,<2'") from None


def check_requirements(key: str, requirements: Iterable[str]) -> None:
    """Raise ValueError for a malformed requirement."""
    for requirement in requirements:
        try:
            if plain := _NAME_AND_RANGE.fullmatch(requirement):
                SpecifierSet(plain[1])
            else:
                # The full parser takes a twentieth of a short command's time to import.
                from packaging.requirements import Requirement

                Requirement(requirement)
        except ValueError:
            raise ValueError(f"`{key}` has {requirement!r}, which is not a requirement") from None
