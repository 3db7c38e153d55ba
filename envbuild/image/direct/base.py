"""The base image, from a registry, an OCI folder or the local Docker Engine.

One from Docker has uncompressed layers, so it gives another digest than the same base in a registry.
"""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from envbuild.errors import InputError, SurroundingsError
from envbuild.formats import Model
from envbuild.hardware.gpus import Platform
from envbuild.image import daemon
from envbuild.image.bases import pin_digest, pinned_reference, registry_digest
from envbuild.image.direct.store import Store, key_of
from envbuild.image.options import BuildOptions
from envbuild.oci.connection import is_loopback
from envbuild.oci.image import Image, platform_of
from envbuild.oci.layout import Layout, oci_folder
from envbuild.oci.manifest import GZIP_LAYER, PLAIN_LAYER, Descriptor, Manifest
from envbuild.oci.reference import Repository, parse_docker_image
from envbuild.oci.registry import Registry
from envbuild.progress import Progress
from envbuild.stack.quoting import checked

_DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"


class SourceImage(Struct, frozen=True):
    """An image whose blobs can be brought into the store. `reference` is what an image's label says of it."""

    reference: str
    image: Image
    fetch: Callable[[Descriptor], None]
    repository: Repository | None = None
    """Where a registry could mount its layers from."""
    for_platform: Callable[[Platform], SourceImage | None] = lambda _platform: None
    """The same image for another CPU, if its index has one."""


def folder_reference(manifest: Manifest) -> str:
    """A folder's path would make the image's digest depend on the host."""
    return f"localhost/oci-folder@{manifest.digest}"


def find_base(
    name: str, platform: Platform, options: BuildOptions, out: Path, store: Store, progress: Progress
) -> SourceImage:
    """A registry's image is pinned in bases.toml at its first use. Docker's copy stands in where it must."""
    if folder := oci_folder(name):
        layout = Layout(folder[0])
        top = layout.get(folder[1])
        return _Reader(layout, folder_reference(top), store, progress).image(top, platform)
    reference = checked(name if options.update_base else pinned_reference(name, out), "image reference")
    if name.startswith("localhost/"):
        image = daemon.local_image(reference)
        if image is None:
            raise SurroundingsError("no-base-image", f"Docker does not have the local base image {name}.")
        return from_docker(reference, image, store)
    local = _in_docker(reference)
    if local and "@" not in reference and not options.update_base:
        if (digest := registry_digest(name, local)) is None:
            return from_docker(reference, local, store)
        reference = pin_digest(name, digest, out, progress)
    try:
        base = _from_registry(reference, platform, options, store, progress)
    except SurroundingsError as error:
        if local is None or options.update_base:
            raise
        progress.say(f"{error.message} Taking Docker's copy of the base.")
        return from_docker(reference, local, store)
    if "@" not in reference:
        pin_digest(name, base.reference.partition("@")[2], out, progress)
    return base


def _in_docker(reference: str) -> daemon.LocalImage | None:
    with contextlib.suppress(SurroundingsError):
        return daemon.local_image(reference)
    return None


def _from_registry(
    reference: str, platform: Platform, options: BuildOptions, store: Store, progress: Progress
) -> SourceImage:
    repository, wanted = parse_docker_image(reference)
    if options.wheels and not options.push and not is_loopback(repository.host):
        raise SurroundingsError(
            "no-base-image",
            f"{reference} is in a registry, and --wheels uses no network. "
            "Name an OCI folder or an image in Docker with --base-image.",
        )
    registry = Registry(repository, progress=progress)
    if "@" not in reference:
        wanted = registry.get(wanted).digest
        reference = f"{reference}@{wanted}"
    reader = _Reader(registry, reference, store, progress)
    return reader.image(reader.manifest(wanted), platform)


class _Reader:
    """Reads through the store, so a base that is pinned and was used before needs no network."""

    def __init__(self, source: Registry | Layout, reference: str, store: Store, progress: Progress) -> None:
        self._source, self._reference, self._store, self._progress = source, reference, store, progress

    def manifest(self, digest: str) -> Manifest:
        return Manifest("", self._document(digest, lambda: self._source.get(digest).content))

    def image(self, top: Manifest, platform: Platform) -> SourceImage:
        found = self._select(top, platform)
        if found is None:
            raise InputError("bad-base-image", f"{self._reference} has no image for {platform}.")
        return found

    def _select(self, top: Manifest, platform: Platform) -> SourceImage | None:
        def other_platform(other: Platform) -> SourceImage | None:
            return self._select(top, other) if top.body.manifests else None

        body = top.body
        if body.manifests:
            entry = next((entry for entry in body.manifests if platform_of(entry) == platform), None)
            if entry is None:
                return None
            body = self.manifest(entry.digest).body
        if (config := body.config) is None:
            raise InputError("bad-base-image", f"{self._reference} is not an image.")
        content = self._document(config.digest, lambda: self._source.blob(config.digest))
        layers = tuple(
            Descriptor(layer.media_type.replace(_DOCKER_LAYER, GZIP_LAYER), layer.digest, layer.size)
            for layer in body.layers
        )
        repository = self._source.repository if isinstance(self._source, Registry) else None
        return SourceImage(self._reference, Image(content, layers), self._fetch, repository, other_platform)

    def _document(self, digest: str, read: Callable[[], bytes]) -> bytes:
        if not self._store.has(digest):
            self._store.keep_bytes(read())
        return self._store.path(digest).read_bytes()

    def _fetch(self, blob: Descriptor) -> None:
        if self._store.has(blob.digest):
            return
        with (
            self._store.new_blob() as sink,
            self._progress.transfer(f"base layer {blob.digest[7:19]}", blob.size) as advance,
        ):
            self._source.fetch(blob, sink, advance)
            found = self._store.keep(sink)
        if found != blob.digest:
            raise SurroundingsError(
                "digest-mismatch", f"{self._reference} has other bytes for {blob.digest}."
            )


class _Saved(Model, frozen=True):
    config: bytes
    layers: tuple[Descriptor, ...]


def from_docker(reference: str, local: daemon.LocalImage, store: Store) -> SourceImage:
    """Docker hands out all of an image or nothing, and mostly with its layers uncompressed."""
    key = key_of("saved", local.docker_id)
    saved = store.note(key, _Saved) or _save(local, store)
    store.remember(key, saved)

    def fetch(blob: Descriptor) -> None:
        if not store.has(blob.digest):
            _save(local, store)

    return SourceImage(reference, Image(saved.config, saved.layers), fetch)


def _save(local: daemon.LocalImage, store: Store) -> _Saved:
    digests, links = {}, {}
    with (
        daemon.engine_errors(f"save {local.docker_id}"),
        daemon.tar_stream(daemon.api().get_image(local.docker_id)) as archive,
    ):
        for member in archive:
            if member.issym():  # A layer that the image has twice.
                links[member.name] = posixpath.normpath(f"{member.name}/../{member.linkname}")
            elif content := archive.extractfile(member):
                with store.new_blob() as sink:
                    shutil.copyfileobj(content, sink)
                    digests[member.name] = store.keep(sink)
    listed = json.loads(store.path(digests["manifest.json"]).read_bytes())[0]
    layers = tuple(_descriptor(digests[links.get(name, name)], store) for name in listed["Layers"])
    return _Saved(store.path(digests[listed["Config"]]).read_bytes(), layers)


def _descriptor(digest: str, store: Store) -> Descriptor:
    with store.path(digest).open("rb") as blob:
        kind = GZIP_LAYER if blob.read(2) == b"\x1f\x8b" else PLAIN_LAYER
        return Descriptor(kind, digest, os.fstat(blob.fileno()).st_size)
