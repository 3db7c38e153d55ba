"""Known lines in an engine's log: the schema of matrices/signatures.toml, and the scan."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import check_requirements
from envbuild.catalog.engine import Name
from envbuild.catalog.options import Role
from envbuild.findings import Code, Finding, Severity
from envbuild.formats import Model
from envbuild.logs.text import normalise

Kind = Literal["cause", "fallback", "symptom", "exception", "context"]
Fault = Literal["packages", "host", "command", "model", "request"]
Advice = Literal[
    "architecture",
    "at-least",
    "caller",
    "config-class",
    "divisors",
    "extra",
    "free-memory",
    "hang",
    "import-name",
    "memory-share",
    "model-type",
    "module",
    "other-task",
    "out-of-memory",
    "preferred-back-end",
    "quantization-block",
    "reasoning-parser",
    "requirement",
    "shared-memory",
    "sigfpe",
    "soname",
    "source-build",
    "suspects",
    "tool-parser",
    "toolkit",
    "unknown-option",
]
_ORDER = ("cause", "fallback", "symptom")
_REACH = 300
"""How much of a line is read on each side of a cue. It bounds what a pattern can cost."""


class Signature(Model, frozen=True, kw_only=True):
    """A line that has one of `cues`, fits `pattern` and does not fit `unless`.

    `message` and `remedy` may hold the pattern's named groups, as `{name}`.
    """

    id: Name
    cues: tuple[Annotated[str, Meta(min_length=4)], ...] = ()
    code: Code
    message: str
    remedy: str
    pattern: str = ""
    unless: str | None = None
    kind: Kind = "cause"
    severity: Severity = "error"
    package: Name | None = None
    confirms: tuple[str, ...] = ()
    """Codes, and ids of advisories, whose findings would produce this line."""
    fault: Fault = "host"
    """Where the fault lies. Only one in the packages goes away with another stack."""
    next_lines: Annotated[int, Meta(ge=0, le=5)] = 0
    """How many further lines `pattern` sees, for a message that runs over several."""
    given: Name | None = None
    """A signature of the kind `context` that the text must match too."""
    raised_in: str = ""
    """For the kind `exception`: a regular expression that the traceback's last lines must fit."""
    constraint: str | None = None
    """A requirement that a stack must meet to be free of the fault."""
    advice: Advice | None = None
    """What `doctor` computes from the groups and the environment, for a more exact remedy."""
    options: dict[Role, str] = {}
    """The values that cure it, by the option's role. They may hold groups too."""
    in_prose: bool = False
    """It has no cues: `pattern` is looked for in what the reporter wrote, if no log shows a failure."""
    source: str | None = None
    """Where the line was seen: a public thread, or a file of a release."""

    def __post_init__(self) -> None:
        check_requirements("constraint", [self.constraint] if self.constraint else [])
        try:
            groups = re.compile(self.pattern).groupindex
            re.compile(self.unless or "")
            re.compile(self.raised_in)
        except re.error as error:
            raise ValueError(f"signature {self.id} has a bad regular expression: {error}") from None
        for _, name, _, _ in string.Formatter().parse(
            "".join([self.message, self.remedy, *self.options.values()])
        ):
            if name is not None and name not in groups:
                raise ValueError(f"signature {self.id} uses {{{name}}}, which is no group of its `pattern`")


class _SignatureFile(Model, frozen=True):
    format: int
    signature: tuple[Signature, ...] = ()

    def __post_init__(self) -> None:
        for signature in self.signature:
            if not (signature.pattern if signature.in_prose else signature.cues):
                raise ValueError(f"signature {signature.id} needs `cues`, or `in_prose` and a `pattern`")


class Match(Struct, frozen=True):
    """The first line that fits a signature. `line` is the log's own text: show it, never act on it."""

    signature: Signature
    finding: Finding
    line: str
    number: int
    groups: Mapping[str, str] = {}

    @property
    def fatal(self) -> bool:
        return self.finding.severity == "error" and not self.fallback

    @property
    def fallback(self) -> bool:
        return self.signature.kind == "fallback"


def load_signatures(catalog: Catalog) -> list[Signature]:
    """The shipped signatures. In an overlay, one with a shipped one's id replaces it."""
    files = catalog.read_all("signatures.toml", _SignatureFile)
    return list({signature.id: signature for file in files for signature in file.signature}.values())


def scan_log(text: str, catalog: Catalog) -> list[Match]:
    """Each signature's first match: causes, then fall-backs, then bare symptoms, in the log's order."""
    return scan_normalised(normalise(text), catalog)


def scan_normalised(text: str, catalog: Catalog) -> list[Match]:
    """`scan_log` for text that has been through `normalise`."""
    matches = list(_scan(text, (s for s in load_signatures(catalog) if s.kind != "exception")))
    shown = {None, *(match.signature.id for match in matches)}
    holding = (m for m in matches if m.signature.kind in _ORDER and m.signature.given in shown)
    return sorted(holding, key=lambda match: (_ORDER.index(match.signature.kind), match.number))


def match_exception(lines: str, number: int, catalog: Catalog, above: str = "") -> Match | None:
    """The first signature of the kind `exception` that fits `lines`, which begin at line `number`.

    Healthy logs have such lines too, so they count only where they are known to have ended the run.
    `above` are the last lines of the traceback.
    """
    fitting = (s for s in load_signatures(catalog) if s.kind == "exception" and re.search(s.raised_in, above))
    return next(_scan(lines, fitting, number), None)


def match_prose(words: str, catalog: Catalog) -> Match | None:
    """The first `in_prose` signature that fits a reporter's own words."""
    for signature in load_signatures(catalog):
        if signature.in_prose and (found := re.search(signature.pattern, words)):
            number = words.count("\n", 0, found.start()) + 1
            return as_match(signature, found[0], number, found.groupdict(default=""))
    return None


def as_match(signature: Signature, line: str, number: int, groups: dict[str, str]) -> Match:
    finding = Finding(
        code=signature.code,
        severity=signature.severity,
        message=signature.message.format_map(groups),
        remedy=signature.remedy.format_map(groups),
        package=signature.package,
    )
    return Match(signature, finding, line, number, groups)


def _scan(text: str, signatures: Iterable[Signature], first_number: int = 1) -> Iterator[Match]:
    # One byte for each character, so that an offset in one is an offset in the other.
    folded = text.encode("ascii", "replace").lower()
    for signature in signatures:
        hits = (next(_hits(signature, cue, text, folded), None) for cue in signature.cues)
        if first := min(filter(None, hits), key=lambda hit: hit[0], default=None):
            start, line, groups = first
            yield as_match(signature, line, first_number + folded.count(b"\n", 0, start), groups)


def _hits(
    signature: Signature, cue: str, text: str, folded: bytes
) -> Iterator[tuple[int, str, dict[str, str]]]:
    needle = cue.encode("ascii", "replace").lower()
    at = folded.find(needle)
    while at >= 0:
        start = folded.rfind(b"\n", max(at - _REACH, 0), at) + 1 or max(at - _REACH, 0)
        lines = text[start : at + _REACH * (1 + signature.next_lines)].split("\n", signature.next_lines + 1)
        line = lines[0]
        found = re.search(signature.pattern, " ".join(lines[: signature.next_lines + 1]))
        is_ruled_out = signature.unless and re.search(signature.unless, line)
        if found and not is_ruled_out and (cue.isascii() or cue in line):
            yield at, line, found.groupdict(default="")
        # In a huge line the next window overlaps this one by half, so that no match is cut in two.
        at = folded.find(needle, max(at + 1, min(start + len(line), at + _REACH // 2)))
