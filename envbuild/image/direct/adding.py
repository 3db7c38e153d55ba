"""Puts one more layer on an image of the local Docker Engine."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from isal import igzip
from msgspec.structs import replace

from envbuild.image.built import Built
from envbuild.image.direct.assemble import remember_image
from envbuild.image.direct.config import on_top_of
from envbuild.image.direct.destinations import ToDocker
from envbuild.image.direct.sending import send, source_of
from envbuild.image.direct.store import Store, open_store
from envbuild.oci.layer import Layer
from envbuild.progress import Progress

_CHUNK = 1 << 20


def add_layer(built: Built, tar: Path, title: str, labels: Mapping[str, str], progress: Progress) -> str:
    """The new image's tag, which is the old one with `title` and the layer's digest."""
    with open_store() as store:
        source, layer = source_of(built, store), _compressed(tar, store)
        settings = {**source.image.settings, "Labels": {**source.image.settings["Labels"], **labels}}
        image = on_top_of(source.image, [(title, layer)], settings)
        remember_image(image, store)
        tag = f"{built.image[:120]}-{title}-{layer.diff_id[7:15]}"
        send(replace(source, image=image), [ToDocker(tag, built.docker_id, store)], store, progress)
    return tag


def _compressed(tar: Path, store: Store) -> Layer:
    plain = hashlib.sha256()
    with tar.open("rb") as stream, store.new_blob() as sink:
        with igzip.IGzipFile("", "wb", fileobj=sink, mtime=0) as compressor:  # type: ignore[no-untyped-call]
            while chunk := stream.read(_CHUNK):
                plain.update(chunk)
                compressor.write(chunk)  # type: ignore[no-untyped-call]
        size = sink.tell()
        return Layer(store.keep(sink), size, f"sha256:{plain.hexdigest()}", stream.tell())
