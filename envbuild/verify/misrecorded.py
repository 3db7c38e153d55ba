"""Wheels whose own RECORD is wrong, as when a library was signed or patched after it was listed.

The file must then have the hash that misrecorded.toml states. tools/misrecorded.py writes the shipped
list.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from envbuild.catalog.catalog import Catalog
from envbuild.formats import Model
from envbuild.stack.record import Record

FILE = "misrecorded.toml"

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class MisrecordedFile(Model, frozen=True):
    """`wheels` has, for a wheel's file name, the true hash of each path that its RECORD gets wrong."""

    format: int
    wheels: dict[str, dict[str, Sha256]] = {}


def true_hashes(record: Record, catalog: Catalog) -> dict[str, str]:
    """By path under site-packages, for the wheels of this stack."""
    files = catalog.read_all(FILE, MisrecordedFile)
    wheels = {name: paths for file in files for name, paths in file.wheels.items()}
    return {path: sha256 for pin in record.wheels for path, sha256 in wheels.get(pin.filename, {}).items()}
