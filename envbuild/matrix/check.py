"""Compares the generated files with the data and templates, offline; or renders them again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Engine
from envbuild.formats import load, read_text, to_toml
from envbuild.matrix.evidence import evidence_files, evidence_name, is_current, read_evidence, subject_of
from envbuild.matrix.grid import load_grid
from envbuild.matrix.ladder import LADDER_FORMAT, Ladders
from envbuild.matrix.model_histories import stale_histories
from envbuild.matrix.select import data_digest, ladder_path
from envbuild.matrix.tried import Tried, read_tried, setup_of, tried_files
from envbuild.resolve.runtime import restate
from envbuild.stack import store
from envbuild.stack.context import Sealed, seal
from envbuild.stack.record import Record
from envbuild.stack.store import read_stack, write_stack


def _each_ladders(
    catalog: Catalog, engines: Sequence[Engine], out: Path
) -> Iterator[tuple[Path, Ladders | None]]:
    for engine in engines:
        for platform in load_grid(catalog).archs:
            path = ladder_path(out / "matrices", engine.name, platform)
            yield path, load(path, Ladders, LADDER_FORMAT) if path.is_file() else None


def _rendered(path: Path, catalog: Catalog) -> Sealed:
    return seal(restate(read_stack(path).record, catalog))


def stack_names(catalog: Catalog, engines: Sequence[Engine], out: Path) -> list[str]:
    return sorted(
        name for _, ladders in _each_ladders(catalog, engines, out) if ladders for name in ladders.stacks
    )


def refuse_edits(names: Iterable[str], out: Path) -> None:
    """Stop before anything is written if a file of these stacks is not as its record says."""
    paths = (out / "lockfiles" / f"{name}.toml" for name in names)
    records = [read_stack(path).record for path in paths if path.is_file()]
    store.refuse_edits(out, [path for record in records for path in record.files], records)


def render(catalog: Catalog, engines: Sequence[Engine], out: Path, force: bool = False) -> None:
    """Write each stack's files again from its pins, the engine's data and the templates."""
    for name in stack_names(catalog, engines, out):
        write_stack(_rendered(out / "lockfiles" / f"{name}.toml", catalog), out, force)


def stale_evidence(catalog: Catalog, engines: Sequence[Engine], out: Path) -> Iterator[Path]:
    """The files that are of no pair of the ladders as it is today. Those of other engines are left alone."""
    files = evidence_files(out / "matrices")
    pairs = {
        evidence_name(record.name, record.stack_id, gpu): (record, gpu)
        for record, gpu in (_pairs(catalog, engines, out) if files else ())
    }
    others = catalog.engines.keys() - {engine.name for engine in engines}
    for path in files:
        evidence, pair = read_evidence(path), pairs.get(path.name)
        if evidence.engine not in others and not (pair and is_current(evidence, *pair, catalog)):
            yield path


def stale_trials(
    catalog: Catalog, engines: Sequence[Engine], out: Path
) -> Iterator[tuple[Path, list[Tried]]]:
    """Each file's trials that are of no stack as it is started today. Other engines' files are left alone."""
    files = tried_files(out / "matrices")
    paths = (
        out / "lockfiles" / f"{name}.toml" for name in (stack_names(catalog, engines, out) if files else ())
    )
    records = [read_stack(path).record for path in paths if path.is_file()]
    current = {(gpu, setup_of(record, gpu, catalog)) for record in records for gpu in record.archs}
    others = tuple(f"{name}-" for name in catalog.engines.keys() - {engine.name for engine in engines})
    for path in (path for path in files if not path.name.startswith(others)):
        if stale := [each for each in read_tried(path) if (each.gpu, each.matrix_setup) not in current]:
            yield path, stale


def _pairs(catalog: Catalog, engines: Sequence[Engine], out: Path) -> Iterator[tuple[Record, str | None]]:
    for ladders in filter(None, (ladders for _, ladders in _each_ladders(catalog, engines, out))):
        paths = (out / "lockfiles" / f"{name}.toml" for name in ladders.stacks)
        for record in (read_stack(path).record for path in paths if path.is_file()):
            for arch in record.archs:
                if any(step.stack == record.name for step in ladders.archs.get(arch, ())):
                    yield record, subject_of(record, arch)


def disagreements(catalog: Catalog, engines: Sequence[Engine], out: Path) -> Iterator[str]:
    """One line for each generated file that is missing or is not what the data gives."""
    yield from stale_histories(catalog, engines, out)
    for path in stale_evidence(catalog, engines, out):
        yield f"{path} is evidence of a stack, flags or a driver that the matrix no longer has"
    for path, stale in stale_trials(catalog, engines, out):
        yield f"{path} has {len(stale)} trials of wheels, flags or a simulator that the matrix no longer has"
    for path, ladders in _each_ladders(catalog, engines, out):
        if ladders is None:
            yield f"{path} is missing"
            continue
        engine = catalog.engine(ladders.engine)
        rows = load_grid(catalog).rows(engine, ladders.platform)
        if tuple(ladders.archs) != rows or ladders.data != data_digest(catalog, engine, rows):
            yield f"{path} was derived from other data"
        for name in sorted(ladders.stacks):
            yield from _stack_disagreements(name, ladders, catalog, out)


def _stack_disagreements(name: str, ladders: Ladders, catalog: Catalog, out: Path) -> Iterator[str]:
    record_file = f"lockfiles/{name}.toml"
    if not (out / record_file).is_file():
        yield f"{out / record_file} is missing"
        return
    sealed = _rendered(out / record_file, catalog)
    files = {**sealed.files, record_file: to_toml(sealed.record)}
    for relative, text in files.items():
        if not (out / relative).is_file():
            yield f"{out / relative} is missing"
        elif read_text(out / relative).replace("\r\n", "\n") != text:
            yield f"{out / relative} differs"
    for path in sorted((out / "dockerfiles" / name).rglob("*")):
        if path.is_file() and path.relative_to(out).as_posix() not in files:
            yield f"{path} is not a generated file"
    for arch, steps in ladders.archs.items():
        support = sealed.record.archs.get(arch)
        if any(s.stack == name and (support is None or support.min_driver != s.min_driver) for s in steps):
            yield f"{out / record_file} and the matrix disagree on {arch}"
