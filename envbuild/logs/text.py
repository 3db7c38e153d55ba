"""From bytes as terminals, editors and browsers leave them to plain lines."""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

_CHUNK = 1 << 16
# Among all code pages, a short Chinese sentence is often taken for Korean, and damaged UTF-8 for Turkish.
_NARROW = ["utf_8", "gb18030"]
# Nearly any bytes are valid UTF-16, but only those with a zero can hold a digit or a line's end.
_WIDE = ["utf_16_le", "utf_16_be"]

# A browser turns the escape character into U+FFFD or U+241B, or drops it; `cat -v` writes ^[.
_COLOUR = re.compile(
    r"\x1b\[[0-?]{0,40}[ -/]?[@-~]|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"
    r"|\ufffd\[[\d;]{1,20}m|\u241b\[[\d;]{1,20}m|\^\[\[[\d;]{1,20}m|\[\d\d?(?:;\d{1,3}){0,5}m(?![a-z]\])"
)
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
_ODD_SPACE = re.compile(r"[^\S \n]")
_REDRAWN = re.compile(r"\r(?!\r?\n)")
_SPACES = re.compile("  +")
_QUOTING = re.compile(r"\n[> ]+")


def decode(raw: bytes) -> str:
    """Text from UTF-8, UTF-16, UTF-32 or GBK. A byte that does not fit becomes U+FFFD."""
    # Detection rejects a log that was cut inside a character, so a byte order mark is simply believed.
    encoding, _ = identify_sig_or_bom(raw)
    if encoding is None:
        # A log that was rotated while open has a run of zeros, which would pass for UTF-16.
        sample = raw.replace(b"\0\0", b"")
        candidates = _NARROW + _WIDE if b"\0" in sample else _NARROW
        # Colour codes and progress bars count as mess, so no amount of it rules an encoding out.
        match = from_bytes(sample, cp_isolation=candidates, threshold=math.inf).best()
        encoding = match.encoding if match else "utf_8"
    return raw.decode(encoding, "replace").removeprefix("\ufeff")


def chunks(text: str) -> Iterator[str]:
    """Pieces of bounded size that end at a line's end, or in a huge line at a space if there is one."""
    start = 0
    while start < len(text):
        end = start + _CHUNK
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or text.rfind(" ", start, end) + 1 or end
        yield text[start:end]
        start = end


def lines_between(text: str, first: int, last: int) -> str:
    """The lines with these numbers, counted from 1, and those between them."""
    pieces, number = [], 1
    for chunk in chunks(text):
        ends = chunk.count("\n")
        if number + ends >= first:
            pieces.append("\n".join(chunk.split("\n")[max(first - number, 0) : last - number + 1]))
        number += ends
        if number > last:
            break
    return "".join(pieces)


def normalise(text: str) -> str:
    """Lines with single ASCII spaces and punctuation, and no colour, quoting or indentation."""
    # Piece by piece, because `re.sub` holds every fragment of its result at once.
    return "".join(map(_normalise_chunk, chunks(text)))


def _normalise_chunk(text: str) -> str:
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = _INVISIBLE.sub("", _COLOUR.sub("", text))
    if not text.isascii():
        text = _FULL_WIDTH.sub(lambda found: chr(ord(found[0]) - 0xFEE0), text)
    text = _SPACES.sub(" ", _ODD_SPACE.sub(" ", text.replace("&nbsp;", " ").replace("&gt;", ">")))
    return _QUOTING.sub("\n", "\n" + text)[1:].replace(" \n", "\n")


def line_numbering(text: str) -> Callable[[int], int]:
    """From a line's number in `normalise(text)` to that in `text`, where a progress bar is one line."""
    if not _REDRAWN.search(text):
        return int
    redrawn = array("L")
    number, at = 1, 0
    for found in _REDRAWN.finditer(text):
        number, at = number + text.count("\n", at, found.start()), found.end()
        redrawn.append(number)
        number += 1
    return lambda line: line - bisect_left(redrawn, line)
