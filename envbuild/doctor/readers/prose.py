"""Guesses from sentences and paths, for when no tool's output says better."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from envbuild.catalog.catalog import Catalog
from envbuild.doctor.readers.claims import (
    ADVICE,
    VERSION,
    Claim,
    Reader,
    Trust,
    line_around,
    native_engines,
    package,
    package_name,
    watched,
)
from envbuild.doctor.vocabulary import load_vocabulary
from envbuild.logs.runaway import LOG_LINE

# ASCII classes throughout, because Chinese and Japanese put no space around a name.
_CARD = re.compile(
    r"(?i)(?=[1-5ABDGHJLMNPQRTV]\w)(?:(?<![\w./=:#-])|(?<=\d[x*])|(?<=GPU:)|(?<=GPU=)|(?<=GPU==))"
    r"(?:(?P<brand>NVIDIA |Tesla |Quadro |GeForce |Jetson |DGX |TITAN |[RG]TX ?)[A-Z0-9][\w -]{1,30}"
    r"|(?:G?[ABHLMPTV]|GV)\d{1,4}[SG]?(?![a-z0-9_/]|\.\w)"
    r"|(?<!line )(?<!port )(?<!pid )(?<!len )[1-5]0[5-9]0 ?(?:ti|super|d)?"
    r"(?![a-z0-9_/%]|[.:]\d| ?(?:[MG]i?B|ms|tok)))",
    re.ASCII,
)
_TOOL_LINE = re.compile(r"NVIDIA_REQUIRE|:00\.0 |MiB ?\|")
_QUOTED_ERROR = re.compile(r"`\w{1,60}Error: [^`]*`")
_ERROR_TO_THE_END = re.compile(r" \w{1,60}Error: .*")
_ALSO_WORDS = ("A2", "L2", "P4", "M40", "M60")
_ARCH = re.compile(r"(?i)(?<![\w=])sm_?(\d{2,3})(?![\w;])", re.ASCII)
_DRIVER = re.compile(
    r"(?i)(?:driver|驱动)(?: ?version|版本)? ?(?:is|是|为|:|==?)? ?r?([3-9]\d\d(?:\.\d{1,3}){0,2})(?!,?\d)"
)
_TORCH_CUDA = re.compile(
    r"(?i:torch:? ?v?\d\.\d\d?(?:\.\d)?,? ?(?:with|for|and|on|built (?:with|for)|[+/(-])? ?"
    r"(?:cuda|cu)[ :-]{0,2})"
    r"(1\d)\.?(\d)\b|(?:/whl/(?:nightly/)?|--torch-backend[ =])cu(1\d)(\d)\b"
)
_MOST_MENTIONS = 2000
"""People describe their set-up early. What comes after this many mentions is a log that repeats one."""
_PARAGRAPH = 300


def _is_prose(line: str) -> bool:
    return not LOG_LINE.search(line) and not _TOOL_LINE.search(line)


def _own_words(text: str, at: int) -> str:
    """The line around `at`, without an error that it quotes elsewhere, in backquotes or as its end."""
    before = text[max(at - _PARAGRAPH, 0) : at].rpartition("\n")[2]
    rest = text[at : at + _PARAGRAPH].partition("\n")[0]
    if before.count("`") % 2:
        return before + rest
    return _QUOTED_ERROR.sub("", before) + _ERROR_TO_THE_END.sub("", _QUOTED_ERROR.sub("", rest))


def _read_hardware(text: str, catalog: Catalog) -> Iterator[Claim]:
    yield from _cards(text, catalog) or _archs(text)
    for found in islice(_DRIVER.finditer(text), _MOST_MENTIONS):
        line = _own_words(text, found.start())
        if _is_prose(line) and not ADVICE.search(line):
            yield Claim(found.start(), "driver", found[1])
            break


def _read_torch_cuda(text: str, _catalog: Catalog) -> Iterator[Claim]:
    """What a person says of torch's build: "torch 2.7 with CUDA 12.8", or the index that it came from."""
    for found in islice(_TORCH_CUDA.finditer(text), _MOST_MENTIONS):
        line = line_around(text, found.start())
        if _is_prose(line) and not ADVICE.search(line):
            yield Claim(found.start(), "torch_cuda_said", ".".join(filter(None, found.groups())))
            return


def _cards(text: str, catalog: Catalog) -> list[Claim]:
    """The cards on the first line that names any: "fine on an A100, dies on an H20" is about both."""
    for found in islice(_CARD.finditer(text), _MOST_MENTIONS):
        if _card(found, catalog) and _is_prose(line := _own_words(text, found.start())):
            names = dict.fromkeys(filter(None, (_card(each, catalog) for each in _CARD.finditer(line))))
            by_card = {_identity(name, catalog): name for name in reversed(names)}
            return [Claim(found.start(), "gpu", name, name) for name in names if name in by_card.values()]
    return []


def _identity(name: str, catalog: Catalog) -> tuple[str, ...]:
    """A machine with its one GPU built in goes by both names: "a DGX Spark (GB10)"."""
    card = catalog.gpus.find(name)
    return catalog.gpus.group_of(card).names if card and not card.has_own_memory else (name,)


def _card(found: re.Match[str], catalog: Catalog) -> str | None:
    card = catalog.gpus.find(found[0])
    if card is None or (card.name in _ALSO_WORDS and not found["brand"]):
        return None
    return f"{card.name} {catalog.gpus.edition_in(found[0], card)}".strip()


def _archs(text: str) -> Iterator[Claim]:
    for found in islice(_ARCH.finditer(text), _MOST_MENTIONS):
        line = line_around(text, found.start())
        if _is_prose(line) and len(_ARCH.findall(line)) == 1:
            yield Claim(found.start(), "capability", found[1])
            break


def _mentions(text: str, catalog: Catalog) -> Iterator[tuple[re.Match[str], str]]:
    plain = (name for name in load_vocabulary(catalog).gpu_code if "*" not in name)
    known = sorted({*watched(catalog), *plain}, key=lambda name: (-len(name), name))
    names = "|".join(name.replace("-", "[-_]") for name in known)
    pattern = re.compile(
        rf"(?P<name>pytorch|{names})(?:-openai)?(?:\[[\w,]{{1,40}}\])?"
        rf"(?P<joint>[-_]|==|:| | ?(?:version|版本) ?(?:is|是|为|:)? ?|)"
        rf"v?(?P<version>{VERSION})(?![\d*]|\.[x*]| or (?:later|newer))"
    )
    # Several times faster than ignoring case. U+0130 is the one letter whose lower case is longer.
    lowered = text.replace("\u0130", "I").lower()
    for found in islice(pattern.finditer(lowered), _MOST_MENTIONS):
        if not re.match("[a-z0-9]", lowered[found.start() - 1]):
            yield found, _own_words(text, found.start())


def _is_path(found: re.Match[str]) -> bool:
    return found["joint"] in ("-", "_", ":", "") and found.string[found.start() - 1] in "/\\(_-"


def _read_paths(text: str, catalog: Catalog) -> Iterator[Claim]:
    """An engine's version in a folder's or an image's name. A link is somebody else's page."""
    for found, _ in _mentions(text, catalog):
        word = text[max(found.start() - 200, 0) : found.start()].rpartition(" ")[2].rpartition("\n")[2]
        if _is_path(found) and "://" not in word and package_name(found["name"]) in native_engines(catalog):
            yield from package(found.start(), found["name"], found["version"])
            return


def _read_sentences(text: str, catalog: Catalog) -> Iterator[Claim]:
    """The first mention of each engine, and other packages only beside the very first mention."""
    first = None
    for found, line in _mentions(text, catalog):
        if not _is_path(found) and _is_prose(line) and not ADVICE.search(line) and "require" not in line:
            is_engine = package_name(found["name"]) in native_engines(catalog)
            if is_engine or "install" not in line:
                first = first or found.start()
                if is_engine or found.start() - first <= _PARAGRAPH:
                    yield from package(found.start(), found["name"], found["version"])


def _read_advice(text: str, catalog: Catalog) -> Iterator[Claim]:
    for found, line in _mentions(text, catalog):
        if (
            not _is_path(found)
            and ADVICE.search(line)
            and package_name(found["name"]) in native_engines(catalog)
        ):
            yield from package(found.start(), found["name"], found["version"])
            return


READERS = (
    Reader(_read_hardware, Trust.GUESS, source="a sentence"),
    Reader(_read_torch_cuda, Trust.GUESS),
    Reader(_read_paths, Trust.GUESS, source="a path"),
    Reader(_read_sentences, Trust.GUESS, source="a sentence"),
    Reader(_read_advice, Trust.HEARSAY, source="a sentence"),
)
