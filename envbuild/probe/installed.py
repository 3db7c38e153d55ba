"""Whether the image holds the locked packages, unchanged, and lets any user run them."""

from __future__ import annotations

import base64
import csv
import getpass
import hashlib
import os
import re
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envbuild.probe.session import Failed, some

_CODE = (".py", ".pth", ".so")
_VENV_PACKAGES = ("pip", "setuptools")
"""`python -m venv` installs them from the base image."""
_GENERATED = ("/_virtualenv.py", "/_virtualenv.pth", "/lib/stubs/libcuda.so")
"""No wheel has these: the environment's own files, and the Dockerfile's driver stub for the linker."""


def site_packages() -> Path:
    return Path(sysconfig.get_path("platlib"))


def check_files(packages: Mapping[str, str], site: str, true_hashes: Mapping[str, str] = {}) -> str:
    """The installer checked each wheel against the lock; this checks each file against its wheel's RECORD.

    `true_hashes` has the SHA-256 of the files that a wheel's RECORD is known to get wrong.
    """
    installed = {folder: _identity(folder) for folder in sorted(Path(site).glob("*.dist-info"))}
    faults = list(_other_packages(packages, list(installed.values())))
    # Where wheels write the same path, the bytes of any one of them are right.
    hashes: dict[str, set[str]] = {}
    for folder in installed:
        if not (folder / "RECORD").is_file():
            faults.append(f"{folder.name} has no RECORD")
            continue
        with (folder / "RECORD").open(newline="", encoding="utf-8") as record:
            for path, digest, *_ in filter(None, csv.reader(record)):
                if not path.endswith(".pyc"):
                    hashes.setdefault(os.path.normpath(path), set()).update([digest] if digest else [])
    hashes |= {path: {f"sha256={sha256}"} for path, sha256 in true_hashes.items()}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        faults += filter(None, pool.map(lambda path: _file_fault(site, path, hashes[path]), hashes))
    faults += (f"{path} belongs to no locked package" for path in _code_files(site) if path not in hashes)
    if faults:
        raise Failed(some(faults), "\n".join(faults))
    corrected = f", {len(true_hashes)} of them from misrecorded.toml" if true_hashes else ""
    return f"{len(packages)} packages as locked; {len(hashes)} files match their hashes{corrected}"


def _identity(dist_info: Path) -> tuple[str, str]:
    name, _, version = dist_info.stem.rpartition("-")
    return re.sub(r"[-_.]+", "-", name).lower(), version


def _other_packages(locked: Mapping[str, str], installed: list[tuple[str, str]]) -> Iterator[str]:
    for name, version in installed:
        if name not in locked and name not in _VENV_PACKAGES:
            yield f"{name} {version} is installed but not locked"
        elif name in locked and _release(version) != _release(locked[name]):
            yield f"{name} is {version}, but the lock has {locked[name]}"
    for name in sorted(locked.keys() - dict(installed)):
        yield f"{name} {locked[name]} is locked but not installed"


def _release(version: str) -> list[object]:
    """Equal for spellings of one version, such as 2024.01 and 2024.1."""
    return [int(part) if part.isdigit() else part for part in re.findall(r"\d+|[a-z]+", version.lower())]


def _file_fault(site: str, path: str, expected: set[str]) -> str | None:
    try:
        found = {_hash(Path(site, path), algorithm) for algorithm in {e.partition("=")[0] for e in expected}}
    except FileNotFoundError:
        return f"{path} is missing"
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    return (
        f"{path} was changed"
        if expected and not any(e.rstrip("=") in f for e in expected for f in found)
        else None
    )


def _hash(path: Path, algorithm: str) -> tuple[str, str]:
    """In base64 as the standard asks, and in hexadecimal as some wheels have it."""
    digest = hashlib.new(algorithm)
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return f"{algorithm}={encoded}", f"{algorithm}={digest.hexdigest()}"


def _code_files(site: str) -> Iterator[str]:
    for folder, _, names in os.walk(site):
        for name in names:
            path = os.path.join(folder, name)
            if name.endswith(_CODE) and not path.endswith(_GENERATED) and not os.path.islink(path):
                yield os.path.relpath(path, site)


def check_user() -> str:
    """Run-time compilers keep their caches under the home folder, and torch asks for a user name."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        raise Failed(f"UID {os.getuid()} has no name: the image must set USER") from None
    home = Path.home()
    cache = Path(os.environ.get("XDG_CACHE_HOME", home / ".cache"))
    for folder in (home, cache, Path(os.environ.get("HF_HOME", cache)), Path(tempfile.gettempdir())):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise Failed(f"UID {os.getuid()} cannot write to {folder}: {error.strerror}") from None
    return f"UID {os.getuid()} has a name and can write its caches"
