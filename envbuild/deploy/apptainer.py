"""The way from an image to a SIF, and a Slurm batch script that serves from that."""

from __future__ import annotations

import shlex

from envbuild.deploy.deployment import Deployment, Rendered
from envbuild.errors import InputError
from envbuild.service.lines import bind_mount
from envbuild.stack.recipe import HF_HOME, USER


def _source(service: Deployment) -> str:
    local = service.image.local
    if local is None:
        return f"docker://{service.image.reference}"
    if not local.tags:
        raise InputError(
            "no-image", f"Apptainer takes a local image by its tag, and {local.docker_id} has none."
        )
    return f"docker-daemon:{local.tags[0]}"


def _header(service: Deployment) -> list[str]:
    cpus, memory = service.cluster.limited(service.launch.gpus)
    options = [f"--job-name={service.name}", f"--cpus-per-task={cpus}", f"--mem={memory}G"]
    if service.launch.gpus:
        options.append(f"--gres=gpu:{service.launch.gpus}")
    lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in options)]
    if service.launch.gpus and (driver := service.min_driver):
        lines.append(
            f"# For {service.launch.arch} with driver {driver} or newer: give sbatch such a --partition."
        )
    return lines


def render(service: Deployment) -> Rendered:
    record = service.launch.record
    digest = service.image.reference.rpartition(":")[2][:12]
    sif = f"{record.name}-{digest}.sif"
    arguments = service.launch.image_arguments(service.port)
    # The user's own home, variables and shell must not reach the engine: they bring other Python packages.
    flags = ["--cleanenv", "--no-eval", f'--home "$home:{USER.home}"', f'--bind "$models:{HF_HOME}"']
    if service.launch.gpus:
        flags.insert(0, "--nv")
    flags += [
        shlex.join(["--mount", bind_mount(path, inside)]) for inside, path in service.launch.mounts.items()
    ]
    lines = [
        *_header(service),
        "set -euo pipefail",
        "",
        f'sif="${{SIF:-{sif}}}"',
        'models="${HF_HOME:-$HOME/.cache/huggingface}"',
        f'home="${{XDG_CACHE_HOME:-$HOME/.cache}}/envbuild-compiled/{digest}"',
        'mkdir -p "$models/hub" "$home"',
        "# A SIF is read-only, so the compilers get a folder that starts as the image's own home.",
        "# They go by the files' times, and would compile again what looks newer.",
        'apptainer exec --cleanenv --no-home --bind "$home:/mnt" "$sif" \\',
        f"  cp -Ru --preserve=timestamps {USER.home}/. /mnt",
        "",
        "for name in HF_TOKEN HF_HUB_OFFLINE HF_ENDPOINT CUDA_VISIBLE_DEVICES; do",
        '  if [[ -v $name ]]; then export "APPTAINERENV_$name=${!name}"; fi',
        "done",
        *(f"export APPTAINERENV_{name}={shlex.quote(value)}" for name, value in service.launch.env.items()),
        f"exec apptainer run {' '.join(flags)} \\",
        f'  "$sif" {shlex.join(arguments)}',
    ]
    build = shlex.join(["apptainer", "build", sif, _source(service)])
    return Rendered("\n".join(lines) + "\n", (build, "sbatch {file}"))
