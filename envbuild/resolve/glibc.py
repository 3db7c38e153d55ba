"""The glibc that a stack may need, the one that it does need, and the wheels that stand in the way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.hardware.cuda import numbers
from envbuild.resolve.request import Request
from envbuild.resolve.resolver import Problem, Unresolvable
from envbuild.resolve.tools import SearchTools
from envbuild.wheels.facts import Facts, Library
from envbuild.wheels.tags import glibc_of_tags
from envbuild.wheels.wheel_file import WheelFile


def glibc_limit(request: Request, catalog: Catalog) -> str:
    """What was asked for, but no more than the default base has while the image is built on that."""
    asked, default = request.inputs.glibc, catalog.system.glibc
    if asked and request.inputs.base_image:
        return asked
    return min(asked or default, default, key=numbers)


def glibc_needed(wheels: Iterable[Facts], required: Iterable[Library]) -> str | None:
    """An installer goes by the tags and the loader by symbol versions, and either may ask for more."""
    versions = [*(glibc_of_tags(facts.filename) for facts in wheels), *(lib.glibc for lib in required)]
    return max(filter(None, versions), key=numbers, default=None)


def needing_newer_glibc(problem: Problem, tools: SearchTools) -> list[WheelFile]:
    """The wheels of the usual solution whose releases have none for the problem's glibc."""
    usual = tools.catalog.system.glibc
    if numbers(problem.glibc) >= numbers(usual):
        return []
    try:
        files = tools.resolver.resolve(replace(problem, glibc=usual)).values()
    except Unresolvable:
        return []
    unfit = [file for file in files if not problem.wheel_among([file])]
    return [file for file in unfit if not problem.wheel_among(tools.index.release(file.name, file.version))]


def too_new(files: Sequence[WheelFile], glibc: str) -> Finding:
    """For wheels whose releases have none for `glibc`."""
    first, *others = sorted(
        files, key=lambda file: numbers(glibc_of_tags(file.filename) or "0"), reverse=True
    )
    needed = glibc_of_tags(first.filename)
    message = f"{first.filename} needs glibc {needed}, and that release has no wheel for {glibc}."
    if others:
        message += f" Nor has {', '.join(f'{file.name} {file.version}' for file in others)}."
    remedy = (
        f"Use a system with glibc {needed}, run the image there instead, or supply a wheel with --find-links."
    )
    return Finding("glibc-too-old", "error", message, remedy, first.name)
