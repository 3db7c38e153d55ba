"""The package that an error's path or traceback points at, and what its own wheel says."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from envbuild.catalog.engine import Engine, RequiredLibrary, Serve
from envbuild.doctor.builds import build_of, is_decisive
from envbuild.doctor.case import Case
from envbuild.findings import Finding
from envbuild.logs.failure import Failure
from envbuild.logs.signatures import Match
from envbuild.rules.judge import judge
from envbuild.rules.subject import Subject

_IN_BINARIES = (
    "no-kernel",
    "driver-too-old",
    "missing-symbol",
    "glibc-too-old",
    "missing-library",
    "cuda-mix",
)
_AT_IMPORT = ("missing-symbol", "glibc-too-old", "missing-library", "cuda-mix")
_PATH = re.compile(r"(?<![\w:/.-])/?(?:[\w.+-]{1,80}/){1,40}[\w.+-]{1,100}")
_INSTALLED = re.compile(r"(?:site|dist)-packages/([A-Za-z_]\w{0,60})")
_LIBRARY = re.compile(r"/(\w{1,60})\.[\w.-]{0,60}so\b")
_FOR_HOPPER = re.compile(r"/hopper/|sm_?90|_fa3|flash_attn_3|flashattention3")
_ONLY_DISPATCH = (
    "torch/_ops.py",
    "torch/_library/",
    "torch/library.py",
    "torch/nn/modules/module.py",
    "/pydantic/",
)


def package_at(path: str, case: Case) -> str | None:
    """The package of a file, whether it is installed, in a checkout or where its wheel was built."""
    path, versions = path.replace("\\", "/"), case.builds.versions
    if installed := _INSTALLED.search(path):
        return None if installed[1] == "nvidia" else case.vocabulary.package_of(installed[1], versions)
    if re.search(r"/python3\.\d+/", path):
        return None
    for folder in path.split("/")[:-1]:
        name = case.vocabulary.package_of(folder, versions)
        if any(folder.startswith(f"{engine.package}-") for engine in case.engines):
            return folder.partition("-")[0]
        is_engine = any(name == engine.package for engine in case.catalog.engines.values())
        if is_engine or is_decisive(name, case.catalog) or case.vocabulary.has_gpu_code(name):
            return name if re.fullmatch(r"[a-z0-9-]{1,60}", name) else None
    return None


def packages_in(failure: Failure | None, case: Case) -> list[str]:
    """The packages of a traceback's frames, innermost first."""
    paths = reversed(failure.paths if failure else ())
    found = (package_at(path, case) for path in paths if not any(part in path for part in _ONLY_DISPATCH))
    return list(dict.fromkeys(filter(None, found)))


def with_culprit(match: Match, case: Case) -> Match:
    """The match, its finding naming the package that the evidence points at."""
    finding = match.finding
    if finding.code not in _IN_BINARIES or finding.package or match.signature.fault != "packages":
        return match
    culprit = _in_the_line(match.line, case) or _in_the_traceback(match, case)
    if culprit is None:
        return match
    message = f"{finding.message} The error comes from {case.named(culprit)}."
    remedy = finding.remedy
    if finding.code == "no-kernel":
        archs = " and ".join(dict.fromkeys(str(gpu.arch) for gpu in case.environment.gpus)) or "this GPU"
        remedy = f"Use a build of {culprit} for {archs}, or a back end that does not use it."
        if _FOR_HOPPER.search(match.line):
            message += " Its path is that of kernels for Hopper alone (sm_90a), such as FlashAttention 3."
    elif match.signature.id == "torch-symbol" and culprit != "torch":
        remedy = f"Use a build of {culprit} for this {case.named('torch')}, or the torch that it needs."
    return replace(match, finding=replace(finding, message=message, remedy=remedy, package=culprit))


def _in_the_line(line: str, case: Case) -> str | None:
    return next(filter(None, (package_at(path, case) for path in _PATH.findall(line))), None)


def _in_the_traceback(match: Match, case: Case) -> str | None:
    failure = case.failure
    if failure is None or not failure.first_line <= match.number <= failure.number + 1:
        return None
    innermost = next(iter(packages_in(failure, case)), None)
    # An engine's frame may have launched any library's kernel, so it says nothing of device code.
    if innermost and (match.finding.code in _AT_IMPORT or case.vocabulary.has_gpu_code(innermost)):
        return innermost
    return None


def with_culprits_read(case: Case, matches: Sequence[Match]) -> Case:
    """The case with Facts for each package that the log blames, downloaded if need be."""
    builds = case.builds
    wheels, unread = dict(builds.wheels), dict(builds.unread)
    for name in {match.finding.package for match in matches if match.finding.code in _IN_BINARIES}:
        if name in builds.versions and name not in wheels and name not in unread and name:
            found = build_of(name, builds.versions[name], case.environment, case.source, case.catalog)
            if isinstance(found, str):
                unread[name] = found
            else:
                wheels[name] = found
    return replace(case, builds=replace(builds, wheels=wheels, unread=unread))


def culprit_findings(match: Match, case: Case) -> Iterator[Finding]:
    """The rules' errors of the kind that the log shows, for libraries that no engine's data requires."""
    name = match.finding.package or ""
    facts = case.builds.wheels.get(name)
    if facts is None or match.finding.code not in _IN_BINARIES:
        return
    stem = next(iter(_LIBRARY.findall(match.line)), None)
    paths = [library.path for library in facts.libraries if fnmatchcase(library.filename, f"{stem}.*")]
    if not paths and is_decisive(name, case.catalog):
        return
    required = RequiredLibrary(paths=tuple(paths) or ("*",))
    as_engine = Engine(1, name, name, "0", (Serve(command=()),), library=(required,))
    subject = Subject(
        case.builds.wheels, case.builds.versions, engine=as_engine, glibc=case.environment.glibc
    )
    for finding in judge(subject, case.environment.gpus, case.catalog):
        is_own = f" in {name} {facts.version}" in finding.message
        if is_own and finding.severity == "error" and finding.code in match.signature.confirms:
            is_abi = finding.code == "missing-symbol"
            yield replace(finding, package=name) if is_abi else finding
