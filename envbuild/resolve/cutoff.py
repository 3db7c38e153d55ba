"""Resolving with the dependencies of a release's own time, widened only where that fails.

The cut-off is the next release's upload, or the end of the day for the newest. Where that fails, it is
lifted for the package at fault, and the record says so.
"""

from __future__ import annotations

from msgspec.structs import replace

from envbuild.index.client import WheelFile
from envbuild.resolve.resolver import Problem, Resolver, Unresolvable


def resolve_widening(resolver: Resolver, problem: Problem) -> tuple[dict[str, WheelFile], tuple[str, ...]]:
    """The wheels, and the packages for which the cut-off had to be lifted."""
    unlimited: dict[str, WheelFile] | None = None
    while True:
        try:
            return resolver.resolve(problem), problem.after_cutoff
        except Unresolvable as failure:
            if problem.cutoff is None:
                raise
            # If time is not the cause, this raises with the true one.
            unlimited = unlimited or resolver.resolve(replace(problem, cutoff=None))
            late = [
                name
                for name, file in unlimited.items()
                if name not in problem.after_cutoff and not _uploaded_before(file, problem.cutoff)
            ]
            widened = [name for name in failure.suspects if name in late][:1] or late
            if not widened:
                raise
            problem = replace(problem, after_cutoff=tuple(sorted((*problem.after_cutoff, *widened))))


def _uploaded_before(file: WheelFile, cutoff: str) -> bool:
    return file.upload_time is not None and f"{file.upload_time:%Y-%m-%dT%H:%M:%SZ}" < cutoff
