"""What an image holds and how it starts, as a value. Its hash is the stack's id.

A pin, a serve command, a variable and the base's name each change the id. A licence, a finding and the
GPUs covered do not. A change to a template's code changes every id, through `recipe`; a change to its
comments changes none, though the image's bytes differ.
"""

from __future__ import annotations

import hashlib
import json

import msgspec

from envbuild.formats import Model
from envbuild.hardware.gpus import Platform
from envbuild.stack.record import Copied, Group, SourceBuild

COMPAT_FOLDER = "/opt/envbuild/compat"
"""Not /usr/local/cuda/compat, which NVIDIA's toolkit would turn on also where the host's driver will do."""


class Wheel(Model, frozen=True):
    """Of a pin, what decides the bytes that are installed and where they come from."""

    name: str
    version: str
    filename: str
    sha256: str
    size: int
    source: str | None = None
    build: SourceBuild | None = None


class WheelLayer(Model, frozen=True):
    """The steps install in order, and the wheels of one step in any order."""

    name: str
    group: Group
    steps: tuple[tuple[Wheel, ...], ...]


class File(Model, frozen=True):
    """One of the templates, copied to `path`. It goes by name: the recipe stands for what it does."""

    template: str
    path: str
    mode: int


class User(Model, frozen=True):
    """Whom the server runs as. It starts in `home`."""

    name: str
    uid: int
    gid: int
    home: str


class SearchPath(Model, frozen=True):
    """The folders that go before and after those of the base's PATH."""

    before: tuple[str, ...]
    after: tuple[str, ...]


class HealthCheck(Model, frozen=True):
    command: tuple[str, ...]
    interval_seconds: int
    timeout_seconds: int
    start_seconds: int


class ImageSpec(Model, frozen=True, kw_only=True):
    """All that a builder needs. A field at its default is not hashed, so a new one need change no id."""

    recipe: int
    platform: Platform
    base_image: str
    python: str
    venv: str
    installer: Wheel
    layers: tuple[WheelLayer, ...]
    system_packages: tuple[str, ...]
    """Debian packages, installed only where the base lacks them."""
    toolkit_image: str | None = None
    """The image whose /usr/local/cuda is copied."""
    wheel_toolkit: str | None = None
    """The folder of NVIDIA's wheels that gets the links and the driver stub of a toolkit."""
    compat: Wheel | None = None
    """NVIDIA's archive of forward-compatibility libraries, whose compat/ becomes COMPAT_FOLDER."""
    files: tuple[File, ...]
    copied: tuple[Copied, ...] = ()
    """The user's own files, in the last layer. The context's copied.tar has their bytes."""
    search_path: SearchPath
    variables: dict[str, str]
    """Literal values, in which nothing expands."""
    user: User
    port: int
    health_check: HealthCheck
    entry_point: tuple[str, ...]
    default_arguments: tuple[str, ...]
    labels: dict[str, str]
    """A builder adds two: the stack's id, and the base that it really used."""

    @property
    def stack_id(self) -> str:
        canonical = json.dumps(msgspec.to_builtins(self), sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(canonical.encode()).hexdigest()
