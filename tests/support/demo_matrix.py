"""An overlay with a made-up engine and its derived matrix, so that tests do not move with the index.

    sm_61   sm_70   sm_80   sm_120      the lowest driver
3.0   -       -      580     595
2.0   -       -      525     575        copies nvcc from a toolkit image
1.0   -      525     525     570
"""

import hashlib
from datetime import date

from msgspec.structs import replace

from envbuild.catalog.catalog import load_catalog
from envbuild.findings import Finding
from envbuild.formats import to_json
from envbuild.matrix.evidence import write_evidence
from envbuild.matrix.ladder import Ladders, Step
from envbuild.matrix.select import data_digest, ladder_path
from envbuild.matrix.tried import Tried, change_tried, setup_of, tried_path
from envbuild.rehearse.summary import new_evidence
from envbuild.resolve.runtime import restate
from envbuild.stack.context import seal
from envbuild.stack.record import Pin, Record, Runtime, Support
from envbuild.stack.report import Check, Report, Serving, report_path
from envbuild.stack.store import find_stack, write_stack

NEW, MIDDLE, OLD = (f"demo-{release}-py312-x86_64" for release in ("3.0-cu130", "2.0-cu128", "1.0-cu128"))
IMAGE_ID = "sha256:" + "1" * 64

_ARCHS = ("sm_61", "sm_70", "sm_80", "sm_120")
_RELEASES = {
    ("3.0", "13.0"): {"sm_80": 580, "sm_120": 595},
    ("2.0", "12.8"): {"sm_80": 525, "sm_120": 575},
    ("1.0", "12.8"): {"sm_70": 525, "sm_80": 525, "sm_120": 570},
}
_ENGINE = """
format = 1
name = "{name}"
package = "{name}"
oldest = "1.0"
serve = [{{ command = ["{name}", "serve"] }}]
need = [{{ versions = "==2.0", compilers = ["nvcc"] }}]
"""


def _pin(name, version):
    filename = f"{name}-{version}-py3-none-any.whl"
    return Pin(name, version, filename, hashlib.sha256(filename.encode()).hexdigest(), 10, 20, "rest", "MIT")


def _record(engine, version, cuda, drivers, wheels):
    return Record(
        format=1,
        name=f"{engine}-{version}-cu{cuda.replace('.', '')}-py312-x86_64",
        stack_id="",
        engine=engine,
        package=engine,
        version=version,
        cuda=cuda,
        python="3.12",
        platform="x86_64",
        base_image="",
        cutoff="2026-01-01T00:00:00Z",
        runtime=Runtime((), (), 8000, "/health"),
        archs={arch: Support(least, 580 if arch == "sm_70" else None) for arch, least in drivers.items()},
        wheels=(_pin(engine, version), *(_pin(f"library{number}", "1") for number in range(wheels))),
    )


def _step(record, arch, remark):
    if arch not in record.archs:
        message = f"{record.engine} {record.version} has no code for {arch}{remark}."
        return Step(record.version, finding=Finding("no-kernel", "error", message, ""))
    least = record.archs[arch].min_driver
    message = f"{record.engine} {record.version} needs driver {least}{remark}."
    return Step(
        record.version, record.name, least, Finding("driver-too-old", "error", message, "", None, least)
    )


def write_matrix(root, engines=("demo",), remark="", wheels=1):
    """Returns the folder for --matrices. `remark` goes into every reason."""
    folder = root / "matrices"
    (folder / "engines").mkdir(parents=True)
    for name in engines:
        (folder / "engines" / f"{name}.toml").write_text(_ENGINE.format(name=name))
    catalog = load_catalog([folder])
    (folder / "stacks").mkdir()
    for name in engines:
        drafts = [_record(name, *release, drivers, wheels) for release, drivers in _RELEASES.items()]
        records = [write_stack(seal(restate(draft, catalog)), root).record for draft in drafts]
        archs = {arch: tuple(_step(record, arch, remark) for record in records) for arch in _ARCHS}
        digest = data_digest(catalog, catalog.engine(name), archs)
        ladder_path(folder, name, "x86_64").write_text(
            to_json(Ladders(1, name, "x86_64", digest, "2026-01-02", archs))
        )
    return folder


def write_report(out, record, levels, image_id=IMAGE_ID, day=1, failed=False, **fields):
    """What `verify` would have written on hardware that the tests do not have."""
    report = Report(
        **{
            "format": 1,
            "stack": record.name,
            "stack_id": record.stack_id,
            "image_id": image_id,
            "created": f"2026-02-{day:02}T00:00:00Z",
            "levels": levels,
            "checks": (Check("answer", "failed" if failed else "passed", "a test's own"),),
            "own_setup": (f"day {day}",),
            "servings": tuple(Serving(arch, "Test card", "595.1") for arch in levels),
            **fields,
        }
    )
    path = report_path(out, report)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(to_json(report))
    return path


def add_evidence(overlay, stack, gpu, result, detail="", into=None, stand_in_base=True):
    """What `rehearse` would have written, had the made-up engine any wheels."""
    record = find_stack(stack, overlay.parent).record
    evidence = new_evidence(record, gpu, result, detail, stand_in_base, load_catalog([overlay]))
    driver = str(record.archs[gpu].min_driver)
    write_evidence(replace(evidence, date=date(2026, 1, 3), driver=driver), into or overlay)


def add_trial(overlay, stack, gpu, model, kind, result, detail=None):
    record = find_stack(stack, overlay.parent).record
    where = {
        "gpu": gpu,
        "driver": record.archs[gpu].min_driver,
        "card": "Test card",
        "date": date(2026, 1, 3),
    }
    setup = setup_of(record, gpu, load_catalog([overlay]))
    tried = Tried(kind=f"{kind} 0", model=model, result=result, detail=detail, setup=setup, **where)
    change_tried(tried_path(overlay, stack), [tried])
