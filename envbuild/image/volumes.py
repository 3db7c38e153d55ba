"""The Docker volumes in which rehearsals keep what they compiled. Nothing else mounts them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from docker.types import Mount

from envbuild.errors import SurroundingsError
from envbuild.image import daemon
from envbuild.stack.recipe import USER

LABEL = "io.envbuild.rehearsal"


def home_volume(image_id: str, arch: str, owner: str | None) -> Mount:
    """One for each image and architecture: no compiler sees the driver. Docker fills it from the image.

    A server that runs as the `owner` of a private model could not write in the usual user's volume.
    """
    name = f"envbuild-rehearsal-{image_id.rpartition(':')[2][:12]}-{arch}"
    if owner:
        name += f"-{owner.partition(':')[0]}"
    return Mount(USER.home, name, "volume", labels={LABEL: image_id})


@contextmanager
def new_home_volume(image_id: str) -> Iterator[Mount]:
    """A home folder that holds only what the image brings, and is removed afterwards."""
    with daemon.engine_errors("create a volume"):
        volume = daemon.client().volumes.create(labels={LABEL: image_id})
    try:
        yield Mount(USER.home, volume.name, "volume")
    finally:
        with suppress(SurroundingsError), daemon.engine_errors(f"remove the volume {volume.name}"):
            volume.remove(force=True)


def remove_stale_volumes() -> None:
    """Those of images that are gone."""
    with daemon.engine_errors("list its volumes"):
        volumes = daemon.client().volumes.list(filters={"label": LABEL})
    for volume in volumes:
        if daemon.local_image(volume.attrs["Labels"][LABEL]) is None:
            with daemon.engine_errors(f"remove the volume {volume.name}"):
                volume.remove(force=True)
