"""Says whether a variable, an argument or a file holds a secret.

There are three signs: a telling name, a login in a URL, and a token whose form Kingfisher's patterns know.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from envbuild.errors import InputError
from envbuild.redact import secrets_in

if TYPE_CHECKING:
    from kingfisher_sdk import Finding, Scanner

_TELLING = re.compile(
    r".*(password|passwd|passphrase|secrets?|credentials?|token|(api|access|private|master)keys?)"
    r"|keys?|pass|pwd|pw|pat|auth|authorization|bearer|cookie|creds"
)
_DESCRIBING = re.compile(
    r"file|path|dir|url|endpoint|name|ids?|type|dtype|mode|method|backend|config|format|map|header|user(name)?"
)
"""The last word of a name that says something about a secret, as in HF_TOKEN_PATH."""
_OF_A_MODEL = re.compile(
    r"\b(stop|eos|bos|eot|pad|unk|sep|mask|start|end|think|special|image|audio|video|per|first|next) token\b"
)
_HARMLESS = re.compile(r"(?i:|[01]|true|false|yes|no|on|off|none|null|auto)|<[^<>]+>|(/[a-z0-9._-]+){2,}/?")
"""A switch, a model's special token, or a path."""
_NUMBER = re.compile(r"[\d.]{1,7}")
_INNER_PAIR = re.compile(r"""(?<![\w/@.-])([\w.-]+)["']?\s*[=:]\s*(?=["']?([^"',;&{}\n]+))""")
"""A setting inside a value: JSON, a list of headers or a connection string."""
_BEARER = re.compile(r"(?:\bBearer|^Basic)(?: |%20)([\w.~+/=-]{8,})")
_MAY_BE_A_TOKEN = re.compile(r"[\w+-]{20}")


@dataclass(frozen=True)
class Secret:
    holder: str
    """The variable or flag that has it."""
    value: str = field(repr=False)


def find_secrets(env: Mapping[str, str], args: Sequence[str] = (), model: str | None = None) -> list[Secret]:
    """The secrets among a server's variables, arguments and model."""
    found = [Secret("--model", value) for value in secrets_in(model or "")]
    for name, value in (*env.items(), *_flags(args)):
        found += [Secret(name, secret) for secret in _secrets_of(name, value)]
    return list(dict.fromkeys(found))


def refuse_secrets(secrets: Sequence[Secret], remedy: str) -> None:
    """Stops a command that is about to write these to a file."""
    if secrets:
        holders = ", ".join(dict.fromkeys(secret.holder for secret in secrets))
        raise InputError(
            "usage", f"A key, token or login in {holders} would be written to the file. {remedy}"
        )


def _flags(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each value with the flag before it. A flag may have several."""
    flag = "an argument"
    for word in args:
        if match := re.fullmatch(r"(--?[A-Za-z][\w.-]*)(?:[= ](.*))?", word, re.DOTALL):
            flag, word = match[1], match[2] or ""
        yield flag, word


def _secrets_of(name: str, value: str) -> Iterator[str]:
    pairs = [(name, value), *_INNER_PAIR.findall(value)]
    for key, text in pairs:
        if _is_named_secret(key, text.strip()):
            yield text.strip()
        yield from _BEARER.findall(text)
    yield from secrets_in(value)
    # Loading the patterns takes most of a second, and few values are long enough to need them.
    if _MAY_BE_A_TOKEN.search(value):
        yield from (finding.secret for finding in _tokens(f"{name}={value}".encode(errors="replace")))


def _is_named_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not any(map(_TELLING.fullmatch, _OF_A_MODEL.sub("", " ".join(words)).split())):
        return False
    if _HARMLESS.fullmatch(value):
        return False
    if _TELLING.fullmatch(words[-1]):
        return True
    return not _DESCRIBING.fullmatch(words[-1]) and not _NUMBER.fullmatch(value)


def _tokens(content: bytes) -> list[Finding]:
    return [finding for finding in _scanner().scan(content) if finding.visible]


@cache
def _scanner() -> Scanner:
    """It only matches patterns. Kingfisher's `Validator`, which asks a token's provider, is never used."""
    from kingfisher_sdk import Scanner

    return Scanner()
