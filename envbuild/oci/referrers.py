"""Attaches files to an image as OCI referrers, which leave its digest alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from envbuild.errors import SurroundingsError
from envbuild.oci.manifest import IMAGE_INDEX, IMAGE_MANIFEST, Body, Descriptor, Manifest, decode
from envbuild.oci.registry import Registry

_EMPTY = b"{}"
_EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
_WRITES = 4


class Attachment(Struct, frozen=True):
    media_type: str
    filename: str
    content: bytes


def attach(registry: Registry, subject: Manifest, attachments: Sequence[Attachment]) -> list[Descriptor]:
    """Push a referrer for each attachment. Equal content gives an equal referrer, so repeats add nothing."""
    registry.put_blob(_EMPTY)
    referrers, unindexed = [], []
    for attachment in attachments:
        title = {"org.opencontainers.image.title": attachment.filename}
        body = Body(
            schema_version=2,
            media_type=IMAGE_MANIFEST,
            artifact_type=attachment.media_type,
            config=Descriptor.of(_EMPTY_TYPE, _EMPTY),
            layers=(Descriptor.of(attachment.media_type, attachment.content, title),),
            subject=subject.descriptor,
            annotations=title,
        )
        manifest = Manifest(IMAGE_MANIFEST, msgspec.json.encode(body))
        entry = replace(manifest.descriptor, artifact_type=body.artifact_type, annotations=body.annotations)
        registry.put_blob(attachment.content)
        if not registry.put(manifest, manifest.digest):
            unindexed.append(entry)
        referrers.append(entry)
    if unindexed:
        _list_under_tag(registry, subject.digest.replace(":", "-"), unindexed)
    return referrers


def _list_under_tag(registry: Registry, tag: str, entries: Sequence[Descriptor]) -> None:
    """Without the referrers API, clients keep the list themselves, in an index tagged with the digest.

    Registries offer no compare-and-swap, so each write is read back and repeated if another one won.
    """
    for _ in range(_WRITES):
        found = registry.find(tag)
        if found and found.media_type != IMAGE_INDEX:
            raise SurroundingsError(
                "registry-error", f"{registry.repository}:{tag} should list referrers, but is not an index."
            )
        listed = {entry.digest for entry in found.body.manifests} if found else set()
        missing = {entry.digest: entry for entry in entries if entry.digest not in listed}
        if not missing:
            return
        # Decoded loosely, so that other tools' entries keep every key.
        index: dict[str, Any] = {"schemaVersion": 2, "mediaType": IMAGE_INDEX}
        index |= decode(found.content, dict[str, Any]) if found else {}
        index["manifests"] = [*(index.get("manifests") or ()), *missing.values()]
        registry.put(Manifest(IMAGE_INDEX, msgspec.json.encode(index)), tag)
    raise SurroundingsError("registry-error", f"{registry.repository}:{tag} keeps changing. Publish again.")
