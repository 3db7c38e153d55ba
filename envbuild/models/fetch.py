"""The model to serve: fetched on the host, and laid out so that a container can read it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.models.left_out import MODEL_FILES_LEFT_OUT
from envbuild.models.ref import ModelRef
from envbuild.models.source import hub_errors
from envbuild.progress import Progress


@dataclass(frozen=True)
class LocalModel:
    """A model's folder on this machine, and its path `inside` a container."""

    folder: Path
    inside: str

    def _files(self) -> list[Path]:
        found = []
        for parent, folders, names in os.walk(self.folder, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [Path(parent, name) for name in names if Path(parent, name).is_file()]
        return found

    def mounts(self) -> dict[str, Path]:
        """Container path to host path. Links, as in the hub's cache, would dangle: each file is mounted."""
        files = self._files()
        if not files or (
            all(path.resolve() == path for path in files) and not self._closed_to_others([self.folder])
        ):
            return {self.inside: self.folder}
        return {f"{self.inside}/{path.relative_to(self.folder).as_posix()}": path.resolve() for path in files}

    def reader(self) -> str | None:
        """The UID:GID to serve as, if there is a file that only its owner or group may read."""
        return self._closed_to_others(self._files())

    @staticmethod
    def _closed_to_others(paths: list[Path]) -> str | None:
        closed = (status for status in map(os.stat, paths) if not status.st_mode & stat.S_IROTH)
        return next((f"{status.st_uid}:{status.st_gid}" for status in closed), None)


def local_model(model: ModelRef) -> LocalModel | None:
    """None for a model of the hub."""
    return LocalModel(model.folder.resolve(), model.inside) if model.folder else None


@contextmanager
def _closed_bars() -> Iterator[Any]:
    """A class for the hub's bars. Its own stay open after a download, and draw over the lines that follow."""
    from huggingface_hub.utils.tqdm import tqdm

    with ExitStack() as bars:

        class Bar(tqdm):
            def __init__(self, *arguments: Any, disable: bool | None = None, **options: Any) -> None:
                # With None, only a terminal gets a bar.
                options |= {"disable": disable or None, "leave": False}
                super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
                bars.callback(self.close)

        yield Bar


def fetch_model(model: ModelRef, progress: Progress) -> LocalModel:
    """A folder is here already. A hub model goes into the hub's cache, with the user's settings and token."""
    if local := local_model(model):
        return local
    from huggingface_hub import snapshot_download

    progress.say(f"Fetching {model.name}")
    with hub_errors(model.name), _closed_bars() as bar:
        left_out = list(MODEL_FILES_LEFT_OUT)
        folder = snapshot_download(
            model.name, revision=model.revision, ignore_patterns=left_out, tqdm_class=bar
        )
    return LocalModel(Path(folder).resolve(), model.inside)
