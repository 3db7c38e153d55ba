"""The parts of the OCI image format that envbuild reads and writes."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Annotated, TypeVar

import msgspec
from msgspec import Struct

from envbuild.errors import SurroundingsError
from envbuild.oci.reference import DIGEST

T = TypeVar("T")

IMAGE_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
IMAGE_INDEX = "application/vnd.oci.image.index.v1+json"
IMAGE_CONFIG = "application/vnd.oci.image.config.v1+json"
PLAIN_LAYER = "application/vnd.oci.image.layer.v1.tar"
GZIP_LAYER = f"{PLAIN_LAYER}+gzip"
MANIFEST_TYPES = (
    IMAGE_MANIFEST,
    IMAGE_INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def decode(content: bytes, model: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=model)
    except msgspec.MsgspecError as error:
        raise SurroundingsError(
            "registry-error", f"The registry sent a malformed document: {error}."
        ) from error


class _Document(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Unlike envbuild's own files, these may have keys that it does not know."""


class Descriptor(_Document, frozen=True):
    media_type: str
    digest: Annotated[str, msgspec.Meta(pattern=rf"\A{DIGEST}\Z")]
    size: int
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None
    platform: dict[str, object] | None = None

    @classmethod
    def of(cls, media_type: str, content: bytes, annotations: dict[str, str] | None = None) -> Descriptor:
        return cls(media_type, digest_of(content), len(content), annotations=annotations)


class Body(_Document, frozen=True):
    """A manifest (with `config` and `layers`) or an index (with `manifests`)."""

    schema_version: int
    media_type: str | None = None
    artifact_type: str | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] = ()
    manifests: tuple[Descriptor, ...] = ()
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None


class Manifest(Struct, frozen=True, dict=True):
    """A manifest or an index, byte for byte: encoding it again would change its digest."""

    media_type: str
    content: bytes

    @cached_property
    def body(self) -> Body:
        return decode(self.content, Body)

    @property
    def digest(self) -> str:
        return digest_of(self.content)

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor.of(self.media_type, self.content)


class _Settings(_Document, frozen=True, rename="pascal"):
    labels: dict[str, str] | None = None
    entrypoint: tuple[str, ...] | None = None


class ImageConfig(_Document, frozen=True):
    config: _Settings = _Settings()
