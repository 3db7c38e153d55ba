"""`serve`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from envbuild.api import groups
from envbuild.api.keywords import Unpack, filled, only, spelled_out
from envbuild.api.options import Serve, Words
from envbuild.api.stacks import make, surroundings
from envbuild.image.options import BuildOptions
from envbuild.serve import run
from envbuild.serve.run import ServeOptions, Serving


@spelled_out
@contextmanager
def serve(model: str | Path, *, arguments: Words = (), **options: Unpack[Serve]) -> Iterator[Serving]:
    """A healthy server on this machine, for the length of a `with` block. `arguments` go to the engine."""
    out, catalog, progress = surroundings(options)
    asked = filled(ServeOptions, options, origins=options["allow_origins"])
    gpus = run.gpus_to_serve_on(tuple(options["gpus"]), catalog, progress)
    outcome = make(gpus, model=model, serve_args=arguments, **only(groups.Make, options))
    building = filled(BuildOptions, only(groups.Builder, options), sources=outcome.sources)
    with run.serve(outcome, replace(asked, build=building), out, catalog, progress) as serving:
        yield serving
