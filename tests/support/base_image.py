"""Makes a stand-in for python:3.12-bookworm with no registry: Debian by mmdebstrap, Python from conda-forge.

Run `python -m tests.support.base_image` to make it by hand.
"""

import os
import subprocess
import tempfile
from pathlib import Path

TAG = "localhost/envbuild-base:py312"
PACKAGES = "ca-certificates,gcc,g++,libc6-dev,libnuma1,netbase"
PREFIX = "/opt/python"
LEFT_OUT = ("/usr/share/doc/*", "/usr/share/locale/*", "/usr/share/man/*")


def _make_python(folder):
    create = ["micromamba", "create", "--quiet", "--yes", "--always-copy", "--channel", "conda-forge"]
    subprocess.run(
        [*create, "--prefix", folder, "--relocate-prefix", PREFIX, "python=3.12", "pip"], check=True
    )


def make_base_image():
    """The stand-in's tag in Docker. An image that already has the tag is reused."""
    if subprocess.run(["docker", "image", "inspect", TAG], capture_output=True).returncode == 0:
        return TAG
    with tempfile.TemporaryDirectory() as scratch:
        python, archive = Path(scratch, "python"), Path(scratch, "base.tar")
        _make_python(python)
        programs = " ".join(f"{PREFIX}/bin/{name}" for name in ("python", "python3", "python3.12", "pip"))
        subprocess.run(
            [
                "mmdebstrap",
                "--quiet",
                "--variant=apt",
                f"--include={PACKAGES}",
                *(f"--dpkgopt=path-exclude={pattern}" for pattern in LEFT_OUT),
                f'--customize-hook=cp -a {python} "$1{PREFIX}"',
                f'--customize-hook=ln -s {programs} "$1/usr/local/bin"',
                "bookworm",
                archive,
            ],
            env={**os.environ, "SOURCE_DATE_EPOCH": "1700000000"},
            check=True,
        )
        path = "ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
        subprocess.run(["docker", "import", "--change", path, archive, TAG], check=True, capture_output=True)
    return TAG


if __name__ == "__main__":
    print(make_base_image())
