"""The uv release that installs an image's wheels. Changing it changes every stack's id and layers."""

from __future__ import annotations

from envbuild.hardware.gpus import Platform
from envbuild.stack.record import Pin

_VERSION = "0.13.15"
_WHEELS = {
    "x86_64": (
        "manylinux2014_x86_64.manylinux_2_17_x86_64",
        "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28",
        18_220_893,
    ),
    "aarch64": (
        "manylinux_2_28_aarch64",
        "7f8d136d62775710dbcf4b00b784ffbee59151d6f6a68e5dc832505290fb4086",
        17_477_544,
    ),
}
_UNPACKED = 41_000_000

INSTALLER_FOLDER = "layers/installer"


def installer_pin(platform: Platform) -> Pin:
    """The wheel whose one program the image keeps as /opt/envbuild/uv, outside the environment."""
    tag, sha256, size = _WHEELS[platform]
    filename = f"uv-{_VERSION}-py3-none-{tag}.whl"
    return Pin("uv", _VERSION, filename, sha256, size, _UNPACKED, "rest", license="MIT OR Apache-2.0")
