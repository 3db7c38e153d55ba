"""The flags that each release of an engine has, as `refresh` read them from its wheels."""

from __future__ import annotations

from difflib import get_close_matches
from functools import cached_property

from msgspec import Struct

from envbuild.catalog.engine import Engine
from envbuild.doctor.case import Case
from envbuild.models.knowledge import flags_of
from envbuild.wheels.model_history import History

_LARGEST_FAMILY = 4


def plain(written: str) -> str:
    """`--max_model_len=8`, `max_model_len` and `--max-model-len` are one flag."""
    return "--" + written.lstrip("-").partition("=")[0].partition(".")[0].replace("_", "-")


class Flags(Struct, frozen=True, dict=True):
    """`release` is the report's, or None if that is not known or was not read."""

    engine: Engine
    history: History
    release: str | None

    @cached_property
    def names(self) -> frozenset[str]:
        """Those of the release, else those of the newest."""
        newest = self.history.releases[-1] if self.history.releases else ""
        return frozenset(map(plain, self.history.table("flags", self.release or newest)))

    def accepts(self, flag: str) -> bool:
        """The parsers also take a flag's first letters, and a switch with `no-` before it."""
        return any(name.startswith(flag) for name in self.names) or f"--{flag[5:]}" in self._negated(flag)

    def _negated(self, flag: str) -> frozenset[str]:
        return self.names if flag.startswith("--no-") else frozenset()

    def releases_with(self, flag: str) -> list[str]:
        name = flag.removeprefix("--")
        having = {*self.history.having("flags", name), *self.history.having("flags", name.replace("-", "_"))}
        return [release for release in self.history.releases if release in having]

    def nearest(self, flag: str) -> str | None:
        return next(iter(get_close_matches(flag, self.names, 1, cutoff=0.85)), None)

    def of_the_family(self, flag: str) -> list[str]:
        """Those that begin with the same word, if they are few enough to name."""
        first = flag[2:].partition("-")[0]
        family = sorted(name for name in self.names if name.startswith(f"--{first}-"))
        return family if len(family) <= _LARGEST_FAMILY else []


def flag_tables(case: Case) -> list[Flags]:
    """The table of the report's engine or, if that is not known, of each engine."""
    tables = []
    for engine in [case.engine] if case.engine else case.catalog.engines.values():
        history = case.knowledge.history(flags_of(engine.package))
        if history.releases:
            version = case.builds.versions.get(engine.package)
            tables.append(Flags(engine, history, history.release(version) if version else None))
    return tables
