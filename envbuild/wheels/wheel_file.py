"""A wheel as an index lists it."""

from __future__ import annotations

from datetime import datetime

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from envbuild.formats import Model


class WheelFile(Model, frozen=True):
    """`name` and `version` are normalised. `url` holds no user or password, but may be signed."""

    name: str
    version: str
    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    upload_time: datetime | None = None
    requires_python: str | None = None
    yanked: bool = False


def identify(filename: str) -> tuple[str, str] | None:
    """The project and version of a wheel's file name; None if it is not one, or is not a plain name."""
    if not filename.isprintable() or "/" in filename or "\\" in filename:
        return None
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except (InvalidWheelFilename, InvalidVersion):
        return None
    return str(name), str(version)
