"""Keeps text from users and overlays inert in a lock and a Dockerfile. What cannot be quoted is refused."""

from __future__ import annotations

import re

from envbuild.errors import InputError

_SHAPES = {
    "stack name": r"[a-z0-9][a-z0-9._-]{0,114}",
    "image reference": r"[A-Za-z0-9][A-Za-z0-9._:/@-]*",
    "Debian package": r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[A-Za-z0-9.+:~-]+)?",
    "package name": r"[A-Za-z0-9][A-Za-z0-9._-]*",
    "version": r"[0-9][A-Za-z0-9.+!_-]*",
    "sha256": r"[0-9a-f]{64}",
    "URL without credentials": r"(https?|file)://[A-Za-z0-9._:\[\]-]*/[A-Za-z0-9._~:/%+=@,!-]*",
    "relative path": r"\w[\w.-]*(/\w[\w.-]*)*",
    "variable name": r"[A-Za-z_][A-Za-z0-9_]*",
}


def checked(text: str, kind: str) -> str:
    """`text`, if it has the shape of a `kind` and so needs no quotes."""
    if not re.fullmatch(_SHAPES[kind], text, re.ASCII):
        shown = re.sub(r"(?<=://)[^/]*@|(?<=\?).*", "****", text)
        raise InputError("bad-text", f"{shown!r} is not a valid {kind}.")
    return text


def one_line(text: str) -> str:
    """Text for a comment: it can neither end the line nor continue it."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(printable.split()).rstrip("\\ ")


def dockerfile_string(text: str) -> str:
    """A quoted ENV or LABEL value in which nothing expands."""
    if not text.isprintable():
        raise InputError("bad-text", f"{text!r} has a control character, which a Dockerfile cannot hold.")
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'
