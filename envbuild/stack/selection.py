"""Which of a folder's files `--copy` takes."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from docker.utils.build import PatternMatcher

from envbuild.formats import read_text
from envbuild.stack.git_rules import GitRules, rules_for, rules_of_repository

_LEFT_OUT = {".git", ".hg", ".svn", ".DS_Store", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_MARKERS = ("pyvenv.cfg", "oci-layout")
"""A folder that has one is a virtual environment or an image."""
_OUTPUT = ("lockfiles", "dockerfiles", "reports", "catalogue.json")
_SHARED_FOLDERS = ("exports", "jobs", "venvs")
"""Output folders whose names users also give to their own code."""


class Selection:
    """All but version control, caches, envbuild's output, and what git or .dockerignore leaves out.

    Where there is no repository to say which files git tracks, those in `tracked` count as such.
    """

    def __init__(self, source: Path, out: Path, tracked: Collection[Path] = ()) -> None:
        self.ignored_by_git: list[Path] = []
        """Filled while `paths` runs."""
        self._source, self._out = source, out.resolve()
        self._git = rules_for(source, tracked)
        ignore_file = source / ".dockerignore"
        lines = read_text(ignore_file).splitlines() if ignore_file.is_file() else []
        patterns = [line for line in map(str.strip, lines) if line and not line.startswith("#")]
        self._docker = PatternMatcher(patterns)
        self._has_exceptions = any(pattern.startswith("!") for pattern in patterns)
        self._output = {ignore_file, *_output_in(self._out)}

    def paths(self) -> Iterator[Path]:
        return self._inside(self._source, self._git)

    def _inside(self, folder: Path, git: GitRules) -> Iterator[Path]:
        if _stacks_in(folder):
            self._output.update(_output_in(folder))
        for path in sorted(folder.iterdir()):
            if path.name in _LEFT_OUT or path.name.startswith(".envbuild") or path in self._output:
                continue
            if any(os.path.isfile(path / marker) for marker in _MARKERS):
                continue
            wanted = not self._docker.matches(str(path.relative_to(self._source)))  # type: ignore[arg-type]
            if git.ignores(path):
                self.ignored_by_git += [path] if wanted else []
                continue
            holds_something = False
            if path.is_dir() and not path.is_symlink() and (wanted or self._has_exceptions):
                for inner in self._inside(path, rules_of_repository(path) or git):
                    holds_something = True
                    yield inner
            if wanted and (holds_something or not self._is_made_for_output(path)):
                yield path

    def _is_made_for_output(self, path: Path) -> bool:
        is_shared = path.parent == self._out and path.name in _SHARED_FOLDERS and path.is_dir()
        return is_shared or self._out.is_relative_to(path)


def _stacks_in(folder: Path) -> list[str]:
    names = (record.stem for record in folder.glob("lockfiles/*.toml"))
    return [name for name in names if (folder / "dockerfiles" / name).is_dir()]


def _output_in(out: Path) -> Iterator[Path]:
    yield from ((out / name).resolve() for name in _OUTPUT)
    yield from out.glob("jobs/envbuild-*.yaml")
    for stack in _stacks_in(out):
        yield from (out / "exports" / stack, out / f"pylock.{stack.replace('.', '_')}.toml")
