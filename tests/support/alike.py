"""Compares the Dockerfile's image with the direct builder's.

They are equal, except that the direct builder:

- writes shorter launchers, with no code for Windows, and so other lines in RECORD;
- has the same code in its .pyc files, in which marshal may share other objects;
- writes lib/stubs/libcuda.so itself, where the Dockerfile runs gcc;
- gives pip no INSTALLER or REQUESTED, and gives activation scripts mode 644;
- leaves out /opt/venv/.lock and the mount points of build steps;
- installs a wheel's oddly spelt .data folder as pip does, where uv leaves it in site-packages;
- has its own labels, history and layers.
"""

import re
import stat

from envbuild.image import daemon
from envbuild.image.reproducible import files_of

# Their modes and owners must still be equal.
OTHER_BYTES = re.compile(r".*\.pyc|.*\.dist-info/RECORD|opt/venv/bin/[^/]+")
ONLY_BY_DOCKERFILE = re.compile(r"opt/venv/\.lock|.*/(pip|setuptools)-[^/]+/(INSTALLER|REQUESTED)|run/.*")
# buildah drops a folder of the base on which a step has mounted something.
MOUNT_POINT = "mnt"
ACTIVATION = re.compile(r"opt/venv/bin/[Aa]ctivate.*")


def _settings(image):
    config = {name: value for name, value in daemon.api().inspect_image(image)["Config"].items() if value}
    for label in ("io.envbuild.builder", "io.envbuild.layers", "io.buildah.version"):
        config["Labels"].pop(label, None)
    config.pop("ArgsEscaped", None)  # BuildKit sets it, and it means something only on Windows.
    return {**config, "Env": sorted(config["Env"])}


def assert_alike(by_dockerfile, direct):
    assert _settings(direct) == _settings(by_dockerfile)
    theirs, ours = files_of(by_dockerfile), files_of(direct)
    theirs.pop(MOUNT_POINT, None)
    ours.pop(MOUNT_POINT, None)
    assert sorted(ours.keys() - theirs.keys()) == []
    assert not [path for path in theirs.keys() - ours.keys() if not ONLY_BY_DOCKERFILE.fullmatch(path)]
    different = {}
    for path, (kind, mode, *rest) in ours.items():
        their_kind, their_mode, *their_rest = theirs[path]
        if ACTIVATION.fullmatch(path):
            their_mode &= ~stat.S_IWGRP
        elif OTHER_BYTES.fullmatch(path):
            rest, their_rest = rest[:-1], their_rest[:-1]
        if (kind, mode, rest) != (their_kind, their_mode, their_rest) and not path.endswith(
            "stubs/libcuda.so"
        ):
            different[path] = ours[path], theirs[path]
    assert not different
