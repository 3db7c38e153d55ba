"""All that envbuild stores on a machine: the cache's folder, and the volumes of rehearsals."""

from __future__ import annotations

import contextlib

from envbuild.errors import SurroundingsError
from envbuild.image import cache, daemon
from envbuild.image.volumes import LABEL


def stored(clear: bool, volumes: bool) -> cache.CacheContents:
    """What there is. `clear` then empties the folder, and with `volumes` removes those too."""
    contents = cache.contents(_volume_sizes())
    if clear:
        cache.clear()
    if clear and volumes:
        for name in contents.volumes:
            with daemon.engine_errors(f"remove the volume {name}"):
                daemon.api().remove_volume(name)
    return contents


def _volume_sizes() -> dict[str, int]:
    """Empty where no Docker Engine answers."""
    with contextlib.suppress(SurroundingsError), daemon.engine_errors("measure its volumes"):
        # Measuring takes in every volume, so it is asked for only if we have one.
        if daemon.client().volumes.list(filters={"label": LABEL}):
            ours = (volume for volume in daemon.measured_volumes() if LABEL in (volume["Labels"] or ()))
            return {volume["Name"]: volume["UsageData"]["Size"] for volume in ours}
    return {}
