"""How to build. Importing this needs no container library."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from envbuild.stack.record import Record


@dataclass(frozen=True)
class BuildOptions:
    """`builder` is `docker`, `buildah` or None for the better one here. `wheels` means no network."""

    builder: str | None = None
    base_image: str | None = None
    update_base: bool = False
    network: str | None = None
    no_cache: bool = False
    wheels: Path | None = None
    index_url: str | None = None
    find_links: tuple[str, ...] = ()
    disk_check: bool = True
    push: str | None = None
    check_reproducible: bool = False


def image_tag(record: Record) -> str:
    """The stack's image in the local engine. `localhost/` keeps Docker from ever asking a registry for it."""
    return f"localhost/envbuild:{record.name}-{record.stack_id[:12]}"
