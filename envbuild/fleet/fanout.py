"""The builds and verifications as work for other engines: GitHub Actions and `docker buildx bake`."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from envbuild.errors import InputError
from envbuild.fleet.file import Fleet
from envbuild.fleet.schema import Labels
from envbuild.fleet.work import Build, Work
from envbuild.hardware.arch import Arch
from envbuild.image.bases import build_arguments
from envbuild.image.daemon import DOCKER_PLATFORMS
from envbuild.image.options import image_tag, why_not_direct
from envbuild.stack.freshness import refuse_stale_copies
from envbuild.stack.recipe import image_spec
from envbuild.stack.record import Record
from envbuild.stack.store import load_sealed

GITHUB_JOB_LIMIT = 256

_HOSTED = {"x86_64": "ubuntu-latest", "aarch64": "ubuntu-24.04-arm"}
_JOBS_BESIDE_THE_MATRICES = 2
_IN_THE_DEFAULT_BASE = frozenset({"g++", "gcc", "libc6-dev", "libnuma1"})


def _pages(builds: Sequence[Build]) -> list[list[Build]]:
    """A stack's jobs stay on one page, so that each run can publish what it built."""
    pages: list[list[Build]] = [[]]
    jobs = _JOBS_BESIDE_THE_MATRICES
    for item in builds:
        if pages[-1] and jobs + 1 + len(item.archs) > GITHUB_JOB_LIMIT:
            pages.append([])
            jobs = _JOBS_BESIDE_THE_MATRICES
        pages[-1].append(item)
        jobs += 1 + len(item.archs)
    return pages


def _builds_directly(record: Record) -> bool:
    """Whether that is known without the base at hand."""
    spec = image_spec(record)
    if why_not_direct(record, spec) or record.inputs.base_image:
        return False
    return _IN_THE_DEFAULT_BASE.issuperset(spec.system_packages)


def _cpu_runner(record: Record, fleet: Fleet | None, *, unpacks: bool) -> Labels:
    if fleet and record.platform in fleet.file.builders:
        return fleet.file.builders[record.platform]
    # A hosted runner has the disk for a CUDA image's blobs, but not for its files beside them.
    return f"envbuild-build-{record.platform}" if record.cuda and unpacks else _HOSTED[record.platform]


def _verify_runner(record: Record, arch: Arch, fleet: Fleet | None, no_gpu: Labels) -> Labels:
    if fleet and (arch, record.platform) in fleet.runners:
        return fleet.runners[arch, record.platform]
    return no_gpu if arch.is_cpu else f"envbuild-{arch}-{record.platform}"


def github_matrices(work: Work, build_runner: str | None, page: int | None) -> dict[str, Any]:
    """A `strategy.matrix` for the builds and one for the verifications."""
    pages = _pages(work.builds)
    if page is None and len(pages) == 1:
        page = 1
    if page is None or not 1 <= page <= len(pages):
        choices = f"1 to {len(pages)}" if len(pages) > 1 else "1"
        raise InputError(
            "too-many-jobs",
            f"A run holds {GITHUB_JOB_LIMIT} jobs, and these {len(work.builds)} stacks fill {len(pages)}. "
            f"Pass --page {choices}, or narrow with --engine.",
        )
    builds, checks = [], []
    for item in pages[page - 1]:
        record = item.stack.record
        builder = build_runner or _cpu_runner(record, work.fleet, unpacks=not _builds_directly(record))
        no_gpu = build_runner or _cpu_runner(record, work.fleet, unpacks=True)
        builds.append({"stack": record.name, "gpus": " ".join(map(str, item.archs)), "runner": builder})
        for arch in item.archs:
            runner = _verify_runner(record, arch, work.fleet, no_gpu)
            checks.append({"stack": record.name, "gpu": str(arch), "runner": runner, "build_runner": no_gpu})
    return {
        "build": {"include": builds},
        "verify": {"include": checks},
        "repository": str(work.repository) if work.repository else None,
        "uncovered": work.uncovered,
        "page": page,
        "pages": len(pages),
    }


def _literal(text: str) -> str:
    """Bake reads even a JSON file's strings as templates."""
    return text.replace("${", "$${").replace("%{", "%%{")


def _target_name(name: str, taken: Iterable[str]) -> str:
    """Bake allows no dot, and two names may differ in nothing else."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}" if plain in taken else plain


def bake_file(work: Work, out: Path) -> dict[str, Any]:
    """A target per stack. With a repository the tags are candidates', else those that `verify` looks for."""
    targets: dict[str, Any] = {}
    for item in work.builds:
        # Bake would label whatever the context holds with the stack's id.
        record = load_sealed(item.stack).record
        refuse_stale_copies(item.stack)
        candidate = f"{work.repository}-candidates:{record.name[:115]}-{record.stack_id[:12]}"
        arguments = {**build_arguments(record, out), "SOURCE_DATE_EPOCH": "0"}
        targets[_target_name(record.name, targets)] = {
            "context": _literal(_relative_if_inside(item.stack.context)),
            "platforms": [DOCKER_PLATFORMS[record.platform]],
            "tags": [candidate if work.repository else image_tag(record)],
            "args": {name: _literal(value) for name, value in arguments.items()},
        }
    return {"group": {"default": {"targets": list(targets)}}, "target": targets}


def _relative_if_inside(path: Path) -> str:
    """Relative to the current folder where it lies inside it, so that the file suits another checkout."""
    relative = os.path.relpath(path)
    return str(path.resolve()) if relative.startswith("..") else relative
