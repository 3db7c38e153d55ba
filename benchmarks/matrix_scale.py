"""`envbuild matrix` on the shipped data, and on ten times as much. Prints a Markdown table.

The larger matrix is the shipped one plus an overlay with nine renamed copies of every engine,
ladder and stack. Each figure is the least of three runs, less that of `envbuild matrix --help`,
so that start-up does not flatter the ratio. Time is CPU time; memory is the peak resident size.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from envbuild.data.catalog import load_catalog
from envbuild.files import write_atomic
from envbuild.formats import to_json, to_toml
from envbuild.matrix.select import Matrix, data_digest, ladder_path

COPIES = 9
FORMATS = ("table", "json", "markdown", "html")


def write_copies(root: Path) -> int:
    """Returns the number of shipped stacks."""
    catalog = load_catalog()
    matrix, folder = Matrix(catalog), root / "matrices"
    shipped = matrix.all_ladders()
    names = {step.stack for each in shipped for steps in each.archs.values() for step in steps if step.stack}
    records = [matrix.stack(name).record for name in names]
    for prefix in (f"copy{number}-" for number in range(COPIES)):
        for engine in catalog.engines.values():
            name = prefix + engine.name
            write_atomic(folder / "engines" / f"{name}.toml", to_toml(replace(engine, name=name)))
        for record in records:
            name = prefix + record.name
            files = {path.replace(record.name, name): digest for path, digest in record.files.items()}
            write_atomic(
                root / "lockfiles" / f"{name}.toml", to_toml(replace(record, name=name, files=files))
            )
        for each in shipped:
            archs = {
                arch: tuple(replace(step, stack=step.stack and prefix + step.stack) for step in steps)
                for arch, steps in each.archs.items()
            }
            data = data_digest(catalog, catalog.engine(each.engine), archs)
            copy = replace(each, engine=prefix + each.engine, archs=archs, data=data)
            write_atomic(ladder_path(folder, copy.engine, copy.platform), to_json(copy))
    return len(names)


def cost(*arguments: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    runs = []
    for _ in range(3):
        # A child's peak starts at its parent's, so a small process in between does the measuring.
        meter = (
            "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
            "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss / 1024)"
        )
        command = [sys.executable, "-S", "-c", meter, sys.executable, "-m", "envbuild", "matrix", *arguments]
        seconds, megabytes = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
        runs.append((float(seconds), float(megabytes)))
    return min(run[0] for run in runs), min(run[1] for run in runs)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        stacks = write_copies(Path(scratch))
        start = cost("--help")
        print(f"{os.cpu_count()} cores. Start-up, left out below: {start[0]:.2f} s, {start[1]:.0f} MB.\n")
        print(f"| Format | {stacks} stacks | {stacks * (COPIES + 1)} stacks | Time | Memory |")
        print("|---|---|---|---|---|")
        for form in FORMATS:
            small, large = (
                [
                    used - base
                    for used, base in zip(cost("--format", form, "--out", scratch, *more), start, strict=True)
                ]
                for more in ((), ("--matrices", f"{scratch}/matrices"))
            )
            figures = " | ".join(
                f"{seconds:.2f} s, {megabytes:.1f} MB" for seconds, megabytes in (small, large)
            )
            print(f"| {form} | {figures} | {large[0] / small[0]:.1f}x | {large[1] / small[1]:.1f}x |")


if __name__ == "__main__":
    main()
