"""The model to serve: fetched on the host, and laid out so that a container can read it."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from envbuild.models.left_out import MODEL_FILES_LEFT_OUT
from envbuild.models.ref import ModelRef
from envbuild.progress import Progress


class LocalModel(Struct, frozen=True):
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


def _unseen_bars(on_bytes: Callable[[int], None]) -> Any:
    """A class for the hub's bars, which draws nothing and passes on the bytes that reach the files."""
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            # A second bar counts the same bytes as they come from the network.
            self.counts = options.get("unit") == "B" and not options.get("name", "").endswith(".transfer")
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            if self.counts and n:
                on_bytes(int(n))

    return Bar


def fetch_model(model: ModelRef, progress: Progress) -> LocalModel:
    """A folder is here already. A hub model goes into the hub's cache, with the user's settings and token."""
    if local := local_model(model):
        return local
    from huggingface_hub import snapshot_download

    from envbuild.models.source import hub_errors

    asked: dict[str, Any] = {"revision": model.revision, "ignore_patterns": list(MODEL_FILES_LEFT_OUT)}
    label, lock = f"Fetching {model.name}", threading.Lock()

    @cache
    def bar() -> Callable[[int], None]:
        """Only once a byte arrives is the total asked for, so a cached model costs no further request."""
        files = snapshot_download(model.name, dry_run=True, tqdm_class=_unseen_bars(lambda _: None), **asked)
        total = sum(file.file_size or 0 for file in files if file.will_download)
        return shown.enter_context(progress.work(label, total))

    def on_bytes(count: int) -> None:
        with lock:
            bar()(count)

    progress.say(label)
    with hub_errors(model.name), ExitStack() as shown:
        folder = snapshot_download(model.name, dry_run=False, tqdm_class=_unseen_bars(on_bytes), **asked)
    return LocalModel(Path(folder).resolve(), model.inside)
