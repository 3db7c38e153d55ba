"""What is wrong in a container's own settings, before anything has run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from envbuild.doctor.advice.host import glibc_of
from envbuild.doctor.advice.options import in_place_of, of_the_same_role, value_after
from envbuild.doctor.case import Advised, Case, Cure
from envbuild.doctor.evidence import Log
from envbuild.doctor.flags import Flags, flag_tables, plain
from envbuild.doctor.make_line import MakeLine
from envbuild.doctor.readers.containers import Container, serving
from envbuild.errors import EnvbuildError
from envbuild.findings import Finding
from envbuild.hardware.cuda import numbers
from envbuild.models.knowledge import describe_releases

_ANY_GPU = "sm_90"
"""A stack's files do not depend on the GPU, and every release serves this one."""


def unread_files(log: Log, case: Case) -> Iterator[str]:
    yield from log.unread
    found = serving(log.containers, case.catalog)
    if len(found) > 1:
        yield f"files: {len(found)} containers run an engine, and only the first was judged."
    if log.containers and not found:
        yield "files: no container is known to run an engine, by its image's name or its command."
    elif found and case.engine and case.engine_version is None:
        yield f"{case.engine.package}: the image's tag names no release, so its flags were not judged."


def container_findings(log: Log, case: Case) -> Iterator[Advised]:
    """For the first container that runs an engine, which is the one that the environment was read from."""
    for container, _ in serving(log.containers, case.catalog)[:1]:
        yield from _of_container(container, case)


def _of_container(container: Container, case: Case) -> Iterator[Advised]:
    for flags in flag_tables(case) if case.engine else ():
        if flags.release:
            yield from _flags(flags, case)
            yield from _variables(container, flags, case)
    if container.requirements:
        yield from _base(case)
    size, flag = case.parallel_size or 1, case.options.flag("split")
    spans_machines = any(
        word.startswith(("--nnodes", "--distributed-exec")) for word in case.environment.serve_args
    )
    if container.gpus and size > container.gpus and not spans_machines:
        message = f"{flag} is {size}, and the container is given {container.gpus} GPU(s)."
        remedy = f"Give it {size} GPUs, or pass {flag} {container.gpus}."
        yield Advised(Finding("tensor-parallel", "error", message, remedy), None)
    if size > 1 and container.has_shared_memory is False:
        message = "The model is split over GPUs, and the container keeps the default /dev/shm of 64 MB."
        remedy = (
            "Set shm_size or `ipc: host`. In Kubernetes, mount an emptyDir with medium Memory at /dev/shm."
        )
        yield Advised(Finding("advisory", "warning", message, remedy), None)


def _base(case: Case) -> Iterator[Advised]:
    """The rules see the engine's own wheels. That release's shipped stack shows all that come with it."""
    environment, engine, version = case.environment, case.engine, case.engine_version
    if not (environment.glibc and engine and version):
        return
    gpus = environment.gpus or case.catalog.gpus.parse_all([_ANY_GPU])
    anywhere = replace(case, model=None, environment=replace(environment, gpus=gpus, driver=None))
    try:
        record = MakeLine(anywhere, None, (), Path()).from_matrix(engine, f"=={version}").stack.record
    except EnvbuildError:
        return
    later = [
        pin.name for pin in record.wheels if numbers(glibc_of(pin.filename)) > numbers(environment.glibc)
    ]
    if later:
        message = (
            f"The base image has glibc {environment.glibc}, and {record.name} needs {record.glibc}. The "
            f"installer must take other wheels of {', '.join(later)}, or build them from source."
        )
        remedy = f"Use a base image with glibc {record.glibc} or newer."
        yield Advised(Finding("glibc-too-old", "warning", message, remedy), Cure())


def _flags(flags: Flags, case: Case) -> Iterator[Advised]:
    """A flag may be a plug-in's, so only one that other releases or engines have is an error."""
    words = case.environment.serve_args
    for written in dict.fromkeys(word for word in words if word.startswith("--") and "$" not in word):
        flag = plain(written)
        if flags.accepts(flag) or not flag[2:].replace("-", "").isalnum() or len(flag) > 60:
            continue
        remedy, instead = in_place_of(flag, value_after(written, words), flags, case)
        message = f"{case.named(flags.engine.package)} has no option {flag}."
        is_known = flags.releases_with(flag) or of_the_same_role(flag, flags, case)
        finding = Finding("advisory", "error" if is_known else "warning", message, remedy)
        yield Advised(finding, None, instead, (flag,))


def _variables(container: Container, flags: Flags, case: Case) -> Iterator[Advised]:
    for name in dict.fromkeys(container.variables):
        having = flags.history.having("variables", name)
        if having and flags.release not in having:
            message = f"{case.named(flags.engine.package)} does not list {name} among its variables."
            remedy = f"Leave it out. It is in {describe_releases(having, flags.history)}."
            yield Advised(Finding("advisory", "warning", message, remedy), None)
