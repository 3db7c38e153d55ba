"""Which files git ignores. The program is not needed, as the images that CI runs in often lack it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from dulwich.errors import NotGitRepository
from dulwich.ignore import IgnoreFilterManager
from dulwich.repo import Repo

from envbuild.errors import InputError


class GitRules:
    """The patterns of the work tree at `top`. As in git, none applies to a file that is tracked."""

    def __init__(self, top: Path, patterns: IgnoreFilterManager | None, tracked: Iterable[str]) -> None:
        self._top, self._patterns = top, patterns
        self._tracked: set[str] = set()
        for name in tracked:
            while name and name not in self._tracked:
                self._tracked.add(name)
                name = name.rpartition("/")[0]

    def tracks(self, path: Path) -> bool:
        return self._name(path) in self._tracked

    def ignores(self, path: Path) -> bool:
        return not self.tracks(path) and self._matches(path)

    def empties(self, folder: Path) -> bool:
        """Whether the patterns leave nothing of a folder, or only a file such as .gitkeep."""
        matches = [self._matches(path) for path in folder.iterdir() if not path.name.startswith(".")]
        return bool(matches) and all(matches)

    def _matches(self, path: Path) -> bool:
        return bool(self._patterns and self._patterns.is_ignored(self._name(path)))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._top).as_posix()


def rules_for(folder: Path, tracked: Collection[Path] = ()) -> GitRules:
    """Those of the folder's repository, or else of its own .gitignore files, with `tracked` as its index.

    Whoever names a folder that is ignored whole, such as a build's output, means its files.
    """
    top = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)
    if top and (rules := rules_of_repository(top)) and not rules.empties(folder):
        return rules
    names = (path.relative_to(folder).as_posix() for path in tracked)
    rules = GitRules(folder, IgnoreFilterManager(str(folder), [], ignorecase=False), names)
    return GitRules(folder, None, ()) if rules.empties(folder) else rules


def rules_of_repository(top: Path) -> GitRules | None:
    """None unless `top` is a work tree."""
    if not (top / ".git").exists():
        return None
    try:
        with Repo(str(top)) as repository:
            patterns = IgnoreFilterManager.from_repo(repository)
            return GitRules(top, patterns, map(os.fsdecode, repository.open_index()))
    except NotGitRepository:
        return None
    except Exception as error:  # Dulwich's errors have no common base.
        raise InputError(
            "bad-file",
            f"--copy cannot tell what git ignores, as {top / '.git'} cannot be read: {error!r}.",
        ) from error
