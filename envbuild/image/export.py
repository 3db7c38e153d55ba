"""`export`: a stack for use with no container."""

from __future__ import annotations

import shlex
from pathlib import Path

from msgspec import Struct

from envbuild.errors import InputError
from envbuild.files import write_atomic
from envbuild.formats import read_bytes
from envbuild.image.wheelhouse import wheel_urls
from envbuild.index.settings import IndexSettings
from envbuild.stack.lock import pylock_text, venv_commands
from envbuild.stack.record import Stack


class Exported(Struct, frozen=True):
    """`commands` are the shell lines that install or start the stack. `notes` say what else it needs.

    `files` are all that were written, and `image` is the one that they are about.
    """

    commands: tuple[str, ...]
    notes: tuple[str, ...]
    pylock: Path | None = None
    files: tuple[Path, ...] = ()
    image: str | None = None
    stack: str | None = None


def export_venv(stack: Stack) -> Exported:
    return Exported(tuple(venv_commands(stack)), tuple(_notes(stack, pylock=False)))


def export_pylock(stack: Stack, settings: IndexSettings, out: Path, force: bool) -> Exported:
    path = _write_pylock(stack, settings, out, force)
    commands = (f"uv venv --python {stack.record.python}", shlex.join(["uv", "pip", "sync", str(path)]))
    notes = _notes(stack, pylock=True)
    if settings.has_token_in(path.read_text("utf-8")):
        warning = (
            f"Warning: the URLs in {path.name} hold a part of your index's path that looks like a token. "
            "Keep the file secret, or give the token as a login in the URL and export again."
        )
        notes.insert(0, warning)
    return Exported(commands, tuple(notes), path, files=(path,))


def _write_pylock(stack: Stack, settings: IndexSettings, out: Path, force: bool) -> Path:
    # PEP 751 allows no dot in the middle part of the name.
    path = out / f"pylock.{stack.record.name.replace('.', '_')}.toml"
    text = pylock_text(stack.record, wheel_urls(stack.record.wheels, settings))
    if not force:
        refuse_to_overwrite(path, text)
    write_atomic(path, text)
    return path


def refuse_to_overwrite(path: Path, text: str) -> None:
    if path.exists() and read_bytes(path).replace(b"\r\n", b"\n") != text.encode():
        raise InputError("edited-file", f"{path} exists with other content. --force overwrites it.")


def _notes(stack: Stack, pylock: bool) -> list[str]:
    """What the image supplies and a bare environment does not."""
    record, runtime = stack.record, stack.record.runtime
    compilers = {"c": "a C compiler with Python's headers", "nvcc": "g++ and a CUDA toolkit at CUDA_HOME"}
    needs = [*(compilers[name] for name in runtime.compilers), *runtime.system_packages, *record.inputs.apt]
    notes = [f"The host must supply {', '.join(needs)}."] if needs else []
    if runtime.env:
        notes.append(f"Serve with {shlex.join(f'{name}={value}' for name, value in runtime.env.items())}.")
    if pylock and (winners := [pin.name for pin in record.wheels if pin.overwrites]):
        notes.append(f"pylock.toml has no install order, and {', '.join(winners)} should go in last.")
    notes.append(f"`envbuild install {record.name}` does all this, and sets up CUDA_HOME and the variables.")
    return notes
