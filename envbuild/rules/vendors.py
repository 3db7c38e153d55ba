"""`no-kernel` for a wheel that is built for another maker's accelerators.

It goes by the runtimes that gpus.toml lists, such as libamdhip64. One that is opened only at run time does
not show.
"""

from __future__ import annotations

from collections.abc import Iterator

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.rules.linkage import Linkage, Placed
from envbuild.rules.subject import Subject
from envbuild.wheels.facts import Facts


def vendor_findings(wheel: Facts, catalog: Catalog) -> Iterator[Finding]:
    """Such code links its maker's runtime. A wheel that also has a CUDA build is judged by that one.

    The libraries that extend torch are a wheel's purpose, if it has any. Where some of them need no
    such runtime, the wheel may work without the others.
    """
    needed = {soname for library in wheel.libraries for soname in library.needs}
    vendors = {soname: vendor for soname in needed if (vendor := catalog.gpus.vendor_of_library(soname))}
    if not vendors:
        return
    links = Linkage(Subject({wheel.name: wheel}), None, catalog)
    libraries = [Placed(wheel, library) for library in wheel.libraries]
    if any(placed.library.code or links.cuda_majors(placed) for placed in libraries):
        return

    def runtime(placed: Placed) -> str | None:
        sonames = (soname for reached in links.closure([placed]) for soname in reached.library.needs)
        return next((soname for soname in sonames if soname in vendors), None)

    own = [placed for placed in libraries if placed.is_own]
    deciding = [placed for placed in own if placed.uses_torch] or own
    if foreign := [(placed, soname) for placed in deciding if (soname := runtime(placed))]:
        placed, soname = foreign[0]
        is_whole = len(foreign) == len(deciding)
        yield Finding(
            "no-kernel",
            "error" if is_whole else "warning",
            f"{placed} is built for {vendors[soname]}'s hardware ({soname}), and the wheel has no CUDA code."
            + ("" if is_whole else " The rest of the package may do without."),
            f"Use a build of {wheel.name} for CUDA.",
            wheel.name,
        )
