"""Keeps secrets out of text that is shown or stored."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

HIDDEN = "****"

_LOGIN = re.compile(
    r"""
    (?<=://) [^\s/"<>]{1,8192} (?=@)
    # A password with a slash that nobody escaped. A port, a path and a digest are not one.
    | (?<=://) [^\s/:@"<>\[]{0,256} : (?!\d+[/?\#,]) [^\s"<>]{1,512}? (?=@(?!sha256:))
    # A proxy is often given with no scheme.
    | (?:^|(?<==)) [\w.%\\-]{1,256} : (?!//) \S{1,512} (?=@[\w.-]+(?::\d+)?/?(?:\s|$))
    """,
    re.VERBOSE,
)
_KEY_IN_QUERY = re.compile(
    r"""([?&][\w-]{0,40}(?:key|token|secret|password|signature|sig)=)([^\s&#"'<>]+)""", re.IGNORECASE
)


def logins_in(text: str) -> Iterator[tuple[int, int]]:
    """Where the login of each URL starts and ends. In a file, a quote ends a URL."""
    for url in re.finditer(r"""://(?=([^\s"'`]{1,1024}))""", text):
        if login := _LOGIN.match(text, *url.span(1)):
            yield login.span()


def secrets_in(text: str) -> list[str]:
    """The passwords and tokens in a text's URLs, as written and as decoded."""
    found = [key for _, key in _KEY_IN_QUERY.findall(text)]
    for login in _LOGIN.findall(text):
        user, _, password = login.partition(":")
        found.append(password or user)
    spellings = (spelling for secret in found for spelling in (secret, unquote(secret)))
    return [secret for secret in dict.fromkeys(spellings) if secret not in ("", HIDDEN)]


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without `secrets`, and without the login or key of any URL."""
    text = _KEY_IN_QUERY.sub(rf"\1{HIDDEN}", _LOGIN.sub(HIDDEN, text))
    # The longest goes first, since one secret may be a part of another.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A short placeholder key, such as "x", must not blank out parts of words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
        text = re.sub(pattern, HIDDEN, text)
    return text


def redact_values(value: Any, secrets: Iterable[str] = ()) -> Any:
    """`redact` for every text in nested lists and dicts. Keys stay."""
    secrets = tuple(secrets)
    if isinstance(value, str):
        return redact(value, secrets)
    if isinstance(value, dict):
        return {key: redact_values(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(item, secrets) for item in value]
    return value
