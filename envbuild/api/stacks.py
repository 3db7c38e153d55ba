"""`make`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from envbuild.api.arguments import catalog_of, texts
from envbuild.make import run
from envbuild.make.outcome import Outcome
from envbuild.progress import SILENT, Progress
from envbuild.resolve.inputs import RawInputs
from envbuild.resolve.request import RawRequest
from envbuild.service.own import OwnSetup


def make(
    gpus: Sequence[str] = (),
    *,
    driver: str | None = None,
    cuda: str | None = None,
    engine: str | None = None,
    python: str | None = None,
    platform: str | None = None,
    model: str | Path | None = None,
    gpu_count: int | None = None,
    serve_args: Sequence[str] = (),
    env: Sequence[str] = (),
    trust_remote_code: bool = False,
    requirements: Sequence[str | Path] = (),
    extras: Sequence[str | Path] = (),
    constraints: Sequence[str | Path] = (),
    overrides: Sequence[str | Path] = (),
    apt: Sequence[str] = (),
    allow: Sequence[str] = (),
    base_image: str | None = None,
    variant: str | None = None,
    glibc: str | None = None,
    copy: Sequence[str] = (),
    entrypoint: str | None = None,
    compat: bool = False,
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    offline: bool = False,
    upgrade: bool = False,
    resolver: str = "uv",
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    force: bool = False,
    write: bool = True,
    progress: Progress = SILENT,
) -> Outcome:
    """Choose the newest sound stack and write its lockfile and Dockerfile under `out`.

    The arguments are the command's options (`extras` is `--with`, `requirements` is `-r`). With
    `write=False`, nothing is written. Raises NoSoundStack if no release fits,
    InputError or SurroundingsError otherwise.
    """
    catalog = catalog_of(matrices)
    inputs = RawInputs(
        requirements=texts(requirements),
        extras=texts(extras),
        constraints=texts(constraints),
        overrides=texts(overrides),
        apt=texts(apt),
        allow=texts(allow),
        base_image=base_image,
        variant=variant,
        glibc=glibc,
        copy=texts(copy),
        entrypoint=entrypoint,
        compat=compat,
    )
    name = None if model is None else str(model)
    request = RawRequest(texts(gpus), driver, cuda, engine, python, platform, inputs, name, gpu_count)
    own = OwnSetup.parse(texts(serve_args), texts(env), trust_remote_code)
    options = run.MakeOptions(index_url, texts(find_links), offline, upgrade, resolver, force, write, own)
    return run.make(request.parse(catalog, Path(out), offline), options, Path(out), catalog, progress)
