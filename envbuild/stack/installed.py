"""A stack in a virtual environment: what `install` leaves in the folder, and how it is read back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from envbuild.errors import InputError
from envbuild.formats import Model, load
from envbuild.stack.record import Record

RECEIPT_FORMAT = 1
OWN_FOLDER = ".envbuild"


class Receipt(Model, frozen=True):
    """`entries` are the names in the folder that `install` made. It removes no others."""

    format: int
    entries: tuple[str, ...] = ()
    record: Record | None = None
    """None until an install has finished."""
    host_toolkit: str | None = None
    """The host's CUDA toolkit, for a stack whose wheels have no nvcc."""
    packages: tuple[str, ...] = ()
    """The .dist-info folders that the install left, by which a later change shows."""


def receipt_file(folder: Path) -> Path:
    return folder / OWN_FOLDER / "install.json"


def read_receipt(folder: Path) -> Receipt | None:
    path = receipt_file(folder)
    if not path.is_file():
        return None
    receipt = load(path, Receipt, RECEIPT_FORMAT)
    if stray := [name for name in receipt.entries if name in ("", ".", "..") or "/" in name]:
        raise InputError("bad-file", f"{path} lists {stray[0]!r}, which is not a name in {folder}.")
    return receipt


class Installed(Struct, frozen=True):
    """`folder` is absolute."""

    folder: Path
    record: Record
    host_toolkit: Path | None = None

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def activate(self) -> Path:
        return self.folder / "bin/activate"

    @property
    def site_packages(self) -> Path:
        return self.folder / f"lib/python{self.record.python}/site-packages"

    @property
    def wrappers(self) -> Path:
        return self.folder / OWN_FOLDER / "bin"

    @property
    def cuda_home(self) -> Path | None:
        in_wheels = self.record.runtime.cuda_home
        return self.site_packages / in_wheels if in_wheels else self.host_toolkit

    @property
    def variables(self) -> dict[str, str]:
        """What activation sets, on every GPU."""
        toolkit = {"CUDA_HOME": str(self.cuda_home)} if self.cuda_home else {}
        return {"VIRTUAL_ENV": str(self.folder), **toolkit, **self.record.runtime.env}

    @property
    def prefixes(self) -> dict[str, str]:
        """What activation puts before the value of each search path."""
        programs = [self.wrappers] if "nvcc" in self.record.runtime.compilers else []
        programs.append(self.folder / "bin")
        if self.cuda_home is None:
            return {"PATH": os.pathsep.join(map(str, programs))}
        programs.append(self.cuda_home / "bin")
        return {"PATH": os.pathsep.join(map(str, programs)), "LIBRARY_PATH": f"{self.cuda_home}/lib64/stubs"}

    def environment(self, before: Mapping[str, str]) -> dict[str, str]:
        """The variables of a shell that had `before`, once it has run the activation script."""
        paths = {
            name: os.pathsep.join(filter(None, [prefix, before.get(name)]))
            for name, prefix in self.prefixes.items()
        }
        kept = {name: value for name, value in before.items() if name != "PYTHONHOME"}
        return kept | self.variables | paths


def read_installed(folder: Path) -> Installed:
    receipt = read_receipt(folder)
    if receipt is None or receipt.record is None:
        why = "was not made by" if receipt is None else "holds an unfinished"
        raise InputError("no-environment", f"{folder} {why} `envbuild install`.")
    toolkit = Path(receipt.host_toolkit) if receipt.host_toolkit else None
    return Installed(folder.resolve(), receipt.record, toolkit)
