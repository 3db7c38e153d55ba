"""The way from an image to a SIF, and a Slurm batch script that serves from that."""

from __future__ import annotations

import shlex

from envbuild.errors import InputError
from envbuild.publish.export.service import Rendered, Service, mounted_model
from envbuild.stack.recipe import HF_HOME, USER


def _source(service: Service) -> str:
    local = service.image.local
    if local is None:
        return f"docker://{service.image.reference}"
    if not local.tags:
        raise InputError(
            "no-image", f"Apptainer takes a local image by its tag, and {local.docker_id} has none."
        )
    return f"docker-daemon:{local.tags[0]}"


def _header(service: Service) -> list[str]:
    cpus, memory = service.cluster.limited(service.gpus)
    options = [f"--job-name={service.name}", f"--cpus-per-task={cpus}", f"--mem={memory}G"]
    if service.gpus:
        options.append(f"--gres=gpu:{service.gpus}")
    lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in options)]
    if service.gpus and (driver := service.record.archs[str(service.arch)].min_driver):
        lines.append(f"# For {service.arch} with driver {driver} or newer: give sbatch such a --partition.")
    return lines


def render(service: Service) -> Rendered:
    record = service.record
    digest = service.image.reference.rpartition(":")[2][:12]
    sif = f"{record.name}-{digest}.sif"
    model, folder = mounted_model(service.model)
    arguments = service.arguments(model)
    if service.port != record.runtime.port:
        arguments += ["--port", str(service.port)]
    # The user's own home, variables and shell must not reach the engine: they bring other Python packages.
    flags = ["--cleanenv", "--no-eval", f'--home "$home:{USER.home}"', f'--bind "$models:{HF_HOME}"']
    if service.gpus:
        flags.insert(0, "--nv")
    if folder:
        if {",", ":", '"'} & set(str(folder)):
            raise InputError("bad-model", f"Apptainer cannot mount {folder}: it has a comma, colon or quote.")
        flags.append(shlex.join(["--bind", f"{folder}:{model}:ro"]))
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
        *(f"export APPTAINERENV_{name}={shlex.quote(value)}" for name, value in service.env.items()),
        f"exec apptainer run {' '.join(flags)} \\",
        f'  "$sif" {shlex.join(arguments)}',
    ]
    build = shlex.join(["apptainer", "build", sif, _source(service)])
    return Rendered("\n".join(lines) + "\n", (build, "sbatch {file}"))
