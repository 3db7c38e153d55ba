"""Compose files, Kubernetes manifests, Helm values and Dockerfiles in a report, read by their structure."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from envbuild.doctor.readers.containers import Container, Unreadable
from envbuild.logs.text import normalise

_OPENING = 1 << 20
"""Files are looked for within this many characters."""
_LONGEST_FILE = 5000
_MOST_FILES = 20

_YAML_SIGN = re.compile(r"[ -]*(?:image|repository):(?: |$)")
_YAML_LINE = re.compile(r"\s|#|$|---|- |[a-z][\w-]*:(?: |$)")
_YAML_START = re.compile(r"\s*(?:services|apiVersion):")
_FROM = re.compile(r"\s*(?:FROM|from(?= [\w./-]+:)) +(?:--\S+ +)?\S+(?: +(?i:as) +\S+)?\s*$")
_VERBS = "FROM|RUN|CMD|ENTRYPOINT|ENV|ARG|COPY|ADD|WORKDIR|USER|EXPOSE|LABEL|SHELL|VOLUME|HEALTHCHECK"
_INSTRUCTION = re.compile(rf"\s*(?:(?:{_VERBS}|STOPSIGNAL|{_VERBS.lower()}) |#|$)")
_REQUIREMENT = re.compile(r"\s*(?:#|$|--?\w|[\w.\[\],-]+ *(?:[<>=~!]=|[<>@;#]|$))")
_OUTCOME = re.compile(r"[ -]*(?:reason|message|exitCode): ")
_COMMENT = re.compile(r"(?:^|\s)#.*")


class Deployment(Struct, frozen=True):
    """`rest` is the report with the files' lines emptied. `unread` says which could not be parsed."""

    rest: str
    containers: tuple[Container, ...] = ()
    unread: tuple[str, ...] = ()


def read_deployment(text: str) -> Deployment:
    if len(text) <= _OPENING and "#" in text and "==" in text and _is_requirements(text):
        return Deployment(_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text))
    opening = text[:_OPENING]
    if not any(sign in opening for sign in ("image:", "repository:", "FROM ", "from ")):
        return Deployment(text)
    lines = opening.split("\n")
    plain = [_as_saved(line) for line in lines]
    containers: list[Container] = []
    unread = []
    for first, end, read in _files(plain):
        try:
            found = list(read("\n".join(plain[first:end])))
        except Unreadable as error:
            if any(map(_YAML_START.match, plain[first:end])):
                unread.append(
                    f"files: line {first + error.line} is not valid YAML, so its file was read as text."
                )
                lines[first:end] = (_COMMENT.sub("", line) for line in lines[first:end])
            continue
        if found:
            containers += found
            lines[first:end] = _only_status(plain[first:end])
    return Deployment("\n".join(lines) + text[_OPENING:], tuple(containers), tuple(unread))


def _only_status(lines: list[str]) -> Iterator[str]:
    """What a cluster adds to a manifest tells what happened, so its reasons stay in the report."""
    in_status = False
    for line in lines:
        in_status = line.strip() == "status:" or (in_status and line.startswith(" "))
        yield line if in_status and _OUTCOME.match(line) else ""


def _is_requirements(text: str) -> bool:
    return all(_REQUIREMENT.match(line) for line in text.splitlines())


def _as_saved(line: str) -> str:
    """Without what a browser, a terminal or a quotation adds, but with its indentation."""
    line = re.sub(r"^(?:> ?)+", "", line).replace("\xa0", " ").replace("\u3000", " ").expandtabs(2)
    body = line.lstrip(" ")
    return line[: len(line) - len(body)] + (body.rstrip() if body.isprintable() else normalise(body).rstrip())


def _files(lines: list[str]) -> Iterator[tuple[int, int, Callable[[str], Iterator[Container]]]]:
    """Each stretch of lines that may be a file, with its reader."""
    end, count = 0, 0
    for at, line in enumerate(lines):
        if at < end or count >= _MOST_FILES:
            continue
        # Only a report that has such a file pays for these imports.
        if _FROM.match(line):
            from envbuild.doctor.readers.dockerfile import read_dockerfile

            first, end = _extent(lines, at, end, lambda n: _is_instruction(lines, n))
            yield first, end, read_dockerfile
        elif _YAML_SIGN.match(line):
            from envbuild.doctor.readers.manifests import read_manifests

            first, end = _extent(lines, at, end, lambda n: bool(_YAML_LINE.match(lines[n])))
            # A line such as `vllm: error: ...` below a file is not one of its keys.
            while (
                end - 1 > at and not lines[end - 1].startswith((" ", "#", "-")) and _is_text(lines[end - 1])
            ):
                end -= 1
            yield first, end, read_manifests
        else:
            continue
        count += 1


def _is_text(line: str) -> bool:
    return not line or (
        bool(re.match(r"[\w-]+: (?:[^\[{\"']*: |v?\d+\.\d+\.\d)", line)) and not line.startswith("tag")
    )


def _is_instruction(lines: list[str], at: int) -> bool:
    above = next(
        (line for line in reversed(lines[max(at - 20, 0) : at]) if not line.lstrip().startswith("#")), ""
    )
    return bool(_INSTRUCTION.match(lines[at])) or above.endswith("\\")


def _extent(lines: list[str], at: int, floor: int, belongs: Callable[[int], bool]) -> tuple[int, int]:
    first, end = at, at + 1
    while first > max(floor, at - _LONGEST_FILE) and belongs(first - 1):
        first -= 1
    while end < min(len(lines), at + _LONGEST_FILE) and belongs(end):
        end += 1
    return first, end
