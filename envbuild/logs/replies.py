"""A request that a server refused, or failed on."""

from __future__ import annotations

import re
from collections import deque

from envbuild.logs.failure import Failure, Weight

_ERROR_BODY = re.compile(
    r"""\{\s?["'](?:object["']: ?["']error["']|error["']: ?[{"']|detail["']: ?["'\[])"""
    r"""|Error code: [45]\d\d\b"""
)
_STATUS = re.compile(
    r"(?m)^(?:< )?(?:HTTP/[\d.]{1,3} [45]\d\d\b"
    r"|[45]\d\d (?:Bad|Not|Unauth|Forbid|Method|Unproc|Internal|Service))"
    r"|\b(?:returns?|gets?|got|answers?|gives?|responds?)(?: with)? "
    r"(?:an? |HTTP |status ){0,2}(?:4[02]\d|50[0-4])\b"
    r"(?! ?(?:tok|ms|[KMG]i?B|req|[.,]\d))"
)
_ACCESS = re.compile(r'"POST /\S{0,200} HTTP/[\d.]{1,3}" (\d)\d\d')


def refused_request(text: str, words: str) -> Failure | None:
    """An HTTP error's body or status. `words` are the reporter's. A log counts if its last request failed."""
    for source, pattern in ((text, _ERROR_BODY), (words, _STATUS)):
        if found := pattern.search(source):
            return _at(source, found.start())
    last = deque(_ACCESS.finditer(text), maxlen=1)
    return _at(text, last[0].start()) if last and last[0][1] in "45" else None


def _at(text: str, offset: int) -> Failure:
    number = text.count("\n", 0, offset) + 1
    return Failure(number, Weight.FATAL_LINE, number, is_reply=True)
