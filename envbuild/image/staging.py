"""Lays out what one build reads: a private copy of the context, and the secrets beside it."""

from __future__ import annotations

import os
import shutil
import ssl
import zlib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from envbuild.index.settings import IndexSettings
from envbuild.index.urls import is_remote
from envbuild.stack.context import COMPAT_LAYER, Sealed
from envbuild.stack.copied import ARCHIVE
from envbuild.stack.installer import INSTALLER_FOLDER, installer_pin
from envbuild.stack.layers import plan_layers

_CLIENT_CERT = "/run/secrets/client-cert"


def stage_context(sealed: Sealed, wheels: Mapping[str, Path], context: Path) -> None:
    """Only the files that the stack's id covers, and each local wheel beside the layer that installs it."""
    prefix = f"dockerfiles/{sealed.record.name}/"
    for name, text in sealed.files.items():
        if name.startswith(prefix):
            _write(context / name.removeprefix(prefix), text.encode())
    if sealed.archive:
        _write(context / ARCHIVE, sealed.archive)
    folders = {layer.folder: layer.pins for layer in plan_layers(sealed.record.wheels)}
    folders[INSTALLER_FOLDER] = (installer_pin(sealed.record.platform),)
    if sealed.record.compat:
        folders[COMPAT_LAYER] = (sealed.record.compat.pin,)
    for folder, pins in folders.items():
        for name in (pin.filename for pin in pins if pin.filename in wheels):
            try:
                os.link(wheels[name].resolve(), context / folder / name)
            except OSError:
                shutil.copyfile(wheels[name], context / folder / name)


def _write(path: Path, content: bytes) -> None:
    """The file's time follows from its content: equal in every build, and before any that is real.

    BuildKit takes a file with the name, size and time of one in its last context for that file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (0, zlib.crc32(content) >> 4))


def _variables(settings: IndexSettings) -> str:
    """The settings as the installers in the build take them. This host's paths mean nothing there."""
    inside = replace(
        settings,
        index_url=settings.index_url if is_remote(settings.index_url or "") else None,
        extra_index_urls=tuple(filter(is_remote, settings.extra_index_urls)),
        find_links=tuple(filter(is_remote, settings.find_links)),
        cert=None,
        client_cert=settings.client_cert and _CLIENT_CERT,
        timeout=max(settings.timeout, 180),
    )
    # Every wheel is pinned by hash, so it may come from whichever index has that version.
    variables = {**inside.uv_env(), **inside.pip_env(), "UV_INDEX_STRATEGY": "unsafe-first-match"}
    return "".join(f"{name}={value}\n" for name, value in variables.items() if value)


def stage_secrets(settings: IndexSettings | None, folder: Path) -> dict[str, Path]:
    """The user's index, logins and certificates as build secrets, by id. Only the user can read `folder`."""
    folder.mkdir(mode=0o700)
    (folder / "index").write_text(_variables(settings) if settings else "", "utf-8")
    if settings is None:
        # buildah leaves the secrets' folder in a layer, so a build with none would get another digest.
        return {"index": folder / "index"}
    files = {
        "ca": settings.cert or ssl.get_default_verify_paths().cafile,
        "netrc": os.environ.get("NETRC") or os.path.expanduser("~/.netrc"),
        "client-cert": settings.client_cert,
    }
    for name, path in files.items():
        if path and os.path.isfile(path):
            shutil.copyfile(path, folder / name)
    return {path.name: path for path in sorted(folder.iterdir())}
