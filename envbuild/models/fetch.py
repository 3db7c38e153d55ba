"""The model to serve: fetched on the host, and laid out so that a container can read it."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.errors import InputError, SurroundingsError
from envbuild.models.left_out import MODEL_FILES_LEFT_OUT
from envbuild.progress import Progress

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?")


@dataclass(frozen=True)
class LocalModel:
    """`inside` keeps the model's own name, since some engines choose the chat template by it."""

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
        if all(path.resolve() == path for path in files) and self._closed_to_others([self.folder]) is None:
            return {self.inside: self.folder}
        return {f"{self.inside}/{path.relative_to(self.folder).as_posix()}": path.resolve() for path in files}

    def reader(self) -> str | None:
        """The UID:GID to serve as, if there is a file that only its owner or group may read."""
        return self._closed_to_others(self._files())

    @staticmethod
    def _closed_to_others(paths: list[Path]) -> str | None:
        closed = (status for status in map(os.stat, paths) if not status.st_mode & stat.S_IROTH)
        return next((f"{status.st_uid}:{status.st_gid}" for status in closed), None)


def split_revision(model: str) -> tuple[str, str | None]:
    name, _, revision = model.partition("@")
    return name, revision or None


def local_model(model: str) -> LocalModel | None:
    """The folder that `model` names; None if it is a hub id."""
    folder = Path(os.path.expanduser(model))
    if model and folder.is_dir():
        return LocalModel(folder.resolve(), f"/models/{Path(os.path.abspath(folder)).name}")
    if folder.is_file() or not _HUB_ID.fullmatch(model):
        raise InputError("bad-model", f"--model {model} is neither a folder nor a hub id such as ORG/NAME.")
    return None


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


def fetch_model(model: str, progress: Progress) -> LocalModel:
    """Download into the hub's cache, with the user's hub settings and token."""
    from huggingface_hub import errors, snapshot_download

    name, revision = split_revision(model)
    progress.say(f"Fetching {name}")
    try:
        with _closed_bars() as bar:
            left_out = list(MODEL_FILES_LEFT_OUT)
            folder = snapshot_download(name, revision=revision, ignore_patterns=left_out, tqdm_class=bar)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            "bad-model",
            f"There is no folder {model}, and the hub has no such model that you may read. "
            "For a private or gated one, set HF_TOKEN.",
        ) from error
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise SurroundingsError(
            "model-unreachable", f"Cannot fetch {name}: {reason} Without the hub, pass --model DIR."
        ) from error
    return LocalModel(Path(folder).resolve(), f"/models/{name}")
