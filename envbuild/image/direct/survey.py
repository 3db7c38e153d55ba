"""What an unpacked base has: its Python, and its Debian packages."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from envbuild.image.direct.rootfs import RootFs

_DEBIAN_WHEELS = "/usr/share/python-wheels"


class BasePython(Struct, frozen=True):
    """`command` is where the PATH finds it, and `executable` where that leads."""

    command: str
    executable: str
    prefix: str
    version: str
    wheels: tuple[Path, ...]
    """What ensurepip would install."""


def find_python(rootfs: RootFs, search_path: str, version: str) -> BasePython | None:
    """The base's `python<version>`, if it has headers and ensurepip."""
    commands = (posixpath.join(folder, f"python{version}") for folder in search_path.split(":"))
    command = next((found for found in commands if rootfs.on_host(found).is_file()), None)
    if command is None:
        return None
    executable = rootfs.resolve(command)
    if rootfs.on_host(
        f"{posixpath.dirname(command)}/../pyvenv.cfg"
    ).is_file():  # An environment is no base for another.
        command = executable
    prefix = posixpath.dirname(posixpath.dirname(executable))
    header = rootfs.read(f"{prefix}/include/python{version}/patchlevel.h").decode(errors="replace")
    release = re.search(r'define PY_VERSION\s+"(\d+\.\d+\.\d+)', header)
    ensurepip = rootfs.on_host(f"{prefix}/lib/python{version}/ensurepip")
    wheels = sorted(ensurepip.glob("_bundled/*.whl")) or sorted(rootfs.on_host(_DEBIAN_WHEELS).glob("*.whl"))
    if release is None or not ensurepip.is_dir() or not wheels:
        return None
    # Debian's folder serves every Python, and so has more than this one installs.
    installed = (ensurepip / "__init__.py").read_text("utf-8")
    named = tuple(wheel for wheel in wheels if re.search(rf"""['"]{wheel.name.split("-")[0]}\b""", installed))
    return BasePython(command, executable, prefix, release[1], named)


def lacking_packages(rootfs: RootFs, wanted: Sequence[str]) -> list[str]:
    """Those of NAME, NAME:ARCH and NAME=VERSION that dpkg does not list as installed."""
    installed = set()
    for paragraph in rootfs.read("/var/lib/dpkg/status").decode(errors="replace").split("\n\n"):
        fields = dict(re.findall(r"^(Package|Status|Version|Architecture): (.*)", paragraph, re.MULTILINE))
        if fields.get("Status", "").endswith(" installed"):
            names = (fields.get("Package"), f"{fields.get('Package')}:{fields.get('Architecture')}")
            installed |= {*names, *(f"{name}={fields.get('Version')}" for name in names)}
    return [package for package in wanted if package not in installed]
