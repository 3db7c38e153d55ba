"""`serve`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envbuild.api.arguments import catalog_of, texts
from envbuild.api.stacks import make
from envbuild.image.options import BuildOptions
from envbuild.progress import SILENT, Progress
from envbuild.serve import run
from envbuild.serve.run import ServeOptions, Serving


@contextmanager
def serve(
    model: str | Path,
    *,
    arguments: Sequence[str] = (),
    port: int = 8000,
    venv: bool = False,
    trust_remote_code: bool = False,
    timeout: float | None = None,
    allow_origins: Sequence[str] = (),
    builder: str | None = None,
    wheels: Path | None = None,
    gpus: Sequence[str] = (),
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    out: Path = Path(),
    matrices: Sequence[Path] = (),
    progress: Progress = SILENT,
    **for_make: Any,
) -> Iterator[Serving]:
    """A healthy server on this machine, for the length of a `with` block. Other keywords go to `make`."""
    catalog, folder = catalog_of(matrices), Path(wheels) if wheels else None
    building = BuildOptions(builder, wheels=folder, index_url=index_url, find_links=texts(find_links))
    origins = texts(allow_origins)
    options = ServeOptions(port, venv, timeout, building, origins)
    outcome = make(
        run.gpus_to_serve_on(texts(gpus), catalog, progress),
        model=model,
        serve_args=arguments,
        trust_remote_code=trust_remote_code,
        index_url=index_url,
        find_links=find_links,
        out=out,
        matrices=matrices,
        progress=progress,
        **for_make,
    )
    with run.serve(outcome, options, Path(out), catalog, progress) as serving:
        yield serving
