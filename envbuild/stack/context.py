"""Renders a record's lock and build context, and derives the stack's id from them."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from envbuild.stack.installer import INSTALLER_FOLDER, installer_pin
from envbuild.stack.layers import plan_layers
from envbuild.stack.lock import lock_text, steps_text
from envbuild.stack.quoting import checked, dockerfile_string
from envbuild.stack.record import Record

if TYPE_CHECKING:
    import jinja2

STACK_ID_LABEL = "io.envbuild.stack-id"
STACK_LABEL = "io.envbuild.stack"
BASE_LABEL = "org.opencontainers.image.base.name"
VENV = "/opt/venv"
HOME = "/home/envbuild"
HF_HOME = f"{HOME}/.cache/huggingface"

_TEMPLATES = Path(__file__).with_name("templates")
_COMPILER_PACKAGES = {"c": ("gcc", "libc6-dev"), "nvcc": ("gcc", "g++", "libc6-dev")}


@dataclass(frozen=True)
class Sealed:
    """A finished record, with the text of each file that it lists."""

    record: Record
    files: dict[str, str]


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _template() -> jinja2.Template:
    import jinja2

    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(checked=checked, quoted=dockerfile_string, exec_form=json.dumps)
    return environment.from_string((_TEMPLATES / "Dockerfile.j2").read_text("utf-8"))


def _cuda_home(record: Record) -> str | None:
    if folder := record.runtime.cuda_home:
        return f"{VENV}/lib/python{record.python}/site-packages/{checked(folder, 'relative path')}"
    return "/usr/local/cuda" if record.runtime.toolkit_image else None


def _dockerfile(record: Record, stack_id: str) -> str:
    runtime = record.runtime
    compilers = (package for compiler in runtime.compilers for package in _COMPILER_PACKAGES[compiler])
    packages = {*compilers, *runtime.system_packages, *record.inputs.apt}
    health_url = f"http://127.0.0.1:{runtime.port}{runtime.health}"
    layers = plan_layers(record.wheels)
    return _template().render(
        record=record,
        runtime=runtime,
        python=checked(record.python, "version"),
        common_layers=[layer for layer in layers if layer.group in ("cuda", "torch")],
        own_layers=[layer for layer in layers if layer.group in ("large", "rest", "engine")],
        extra_layers=[layer for layer in layers if layer.group == "extra"],
        packages=sorted(checked(package, "Debian package") for package in packages),
        cuda_home=_cuda_home(record),
        venv=VENV,
        home=HOME,
        hf_home=HF_HOME,
        health=f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({health_url!r})",
        base_label=BASE_LABEL,
        labels={
            "org.opencontainers.image.title": record.name,
            "org.opencontainers.image.description": f"{record.package} {record.version}, pinned by envbuild",
            "org.opencontainers.image.version": record.version,
            "io.envbuild.engine": record.engine,
            STACK_LABEL: record.name,
            STACK_ID_LABEL: stack_id,
        },
    )


def _context(record: Record) -> dict[str, str]:
    """The build context, with no stack id in the Dockerfile yet."""
    scripts = ["install.py", "system.sh", *(["cuda_home.py"] if record.runtime.cuda_home else [])]
    steps = {layer.folder: layer.steps for layer in plan_layers(record.wheels)}
    steps[INSTALLER_FOLDER] = ((installer_pin(record.platform),),)
    return {
        "Dockerfile": _dockerfile(record, ""),
        **{name: (_TEMPLATES / name).read_text("utf-8") for name in scripts},
        **{f"{folder}/requirements.txt": steps_text(pins) for folder, pins in steps.items()},
    }


def _hashes(files: Mapping[str, str]) -> dict[str, str]:
    return {path: text_hash(text) for path, text in sorted(files.items())}


def seal(draft: Record) -> Sealed:
    """Fill in `stack_id` and `files`. The id hashes the context, whose layer files hold every pin."""
    name = checked(draft.name, "stack name")
    context = _context(draft)
    stack_id = text_hash("".join(f"{digest}  {path}\n" for path, digest in _hashes(context).items()))
    context["Dockerfile"] = _dockerfile(draft, stack_id)
    files = {f"dockerfiles/{name}/{path}": text for path, text in context.items()}
    files[f"lockfiles/{name}.txt"] = lock_text(draft)
    return Sealed(msgspec.structs.replace(draft, stack_id=stack_id, files=_hashes(files)), files)
