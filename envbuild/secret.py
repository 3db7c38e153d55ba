"""Says whether a variable, an argument or a file holds a secret.

There are three signs: a telling name, a login in a URL, and a token whose form Kingfisher's patterns know.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING

from msgspec import Struct

from envbuild.errors import InputError
from envbuild.redact import logins_in, secrets_in

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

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
_HARMLESS = re.compile(
    r"(?i:|[01]|true|false|yes|no|on|off|none|null|auto)|<[^<>]+>|(/[a-z0-9._-]+){2,}/?|\$\{?[A-Z_]+\}?|\*+"
)
"""A switch, a model's special token, a path, a variable's name, or what is hidden already."""
_NUMBER = re.compile(r"[\d.]{1,9}")
_INNER_PAIR = re.compile(r"""(?<![\w/@.-])([\w.-]+)["']?\s*[=:]\s*(?=["']?([^"',;&{}\n]+))""")
"""A setting inside a value: JSON, a list of headers or a connection string."""
_BEARER = re.compile(r"(?:\bBearer|^Basic)(?: |%20)([\w.~+/=-]{8,})")
_MAY_BE_A_TOKEN = re.compile(r"[\w+-]{20}")

_SECRET_FILE = re.compile(
    r"\.env([._-].+)?|.+\.env|\.envrc|[._]netrc|\.pypirc|\.npmrc|\.pgpass|\.git-credentials|.+\.(p12|pfx)"
    r"|\.ssh|\.aws|\.kube|\.docker|\.gnupg|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.?(secrets?|credentials)\.(toml|ya?ml|json|ini|txt)"
)
_SAMPLE_FILE = re.compile(r"[._-](example|sample|template)(\.\w+)?$")
_CODE_AND_PROSE = {".py", ".pyi", ".js", ".ts", ".map", ".go", ".rs", ".md", ".rst", ".html"}
_PLACEHOLDER = re.compile(r"^\$([A-Z_][A-Z0-9_]*|[a-z_]+)$|\$[{(]|\{.*\}|^%(\(\w+\))?s$|^\[|\]$|^[*xX.]+$")
_ONE_WORD = re.compile(r"[\w%~+=.-]+")
_WORD_FOR_A_PASSWORD = re.compile(r"(?i)(your|my)?[_-]?(pass(wd|word|phrase)?|pwd?|secret|token)|changeme")
_THIS_MACHINE = re.compile(r"@(localhost|127\.0\.0\.1)(?![\w.-])")
_WORDS = re.compile(r"[a-z_-]+|[A-Z_-]+|.*\bexample\b.*")
"""What a manual puts in a token's place, such as YOUR_API_KEY."""
_ODD_TOKEN = re.compile(
    rb"PRIVATE KEY-----(?:\\n|\s)+[A-Za-z0-9+/]{20}|\b(?:hf|ghp|github_pat)_(?![xX]{8})[A-Za-z0-9]{34,}"
)
"""Kingfisher passes a key that was cut short, and a token whose length or letters are not quite right."""


class Secret(Struct, frozen=True):
    holder: str
    """The variable or flag that has it."""
    value: str

    def __repr__(self) -> str:
        return f"Secret({self.holder!r}, ...)"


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


def is_secret_file(name: str) -> bool:
    """Whether files or folders of this name are where secrets are kept."""
    return bool(_SECRET_FILE.fullmatch(name)) and not _SAMPLE_FILE.search(name)


def is_code_or_prose(name: str) -> bool:
    """Such files show what a login looks like, where settings have real ones."""
    return PurePath(name).suffix in _CODE_AND_PROSE or bool(_SAMPLE_FILE.search(name))


def login_in_file(name: str, content: bytes) -> str | None:
    """Where a file has a login in a URL. One that is filled in when the file is used does not count."""
    encoding = "utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8"
    text = content.decode(encoding, "replace")
    for start, end in logins_in(text):
        user, _, password = text[start:end].partition(":")
        if _PLACEHOLDER.search(password or user) or not text[start:end].isprintable():
            continue
        # A token may stand in the user's place. Other schemes have an account's name there.
        if not password and not (
            text.endswith(("http://", "https://"), 0, start) and _ONE_WORD.fullmatch(user)
        ):
            continue
        is_example = _WORD_FOR_A_PASSWORD.fullmatch(password) if password else len(user) < 16
        if is_code_or_prose(name) and (is_example or _THIS_MACHINE.match(text, end)):
            continue
        line = text.count("\n", 0, start) + 1
        return f"line {line} has a login in a URL"
    return None


def token_in_file(content: bytes) -> str | None:
    """Where a file has a key or a token, and of which kind."""
    for line, kind, _ in _tokens(content):
        return f"line {line} matches the pattern {kind}"
    return None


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
        yield from (token for _, _, token in _tokens(f"{name}={value}".encode(errors="replace")))


def _is_named_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not any(map(_TELLING.fullmatch, _OF_A_MODEL.sub("", " ".join(words)).split())):
        return False
    if _HARMLESS.fullmatch(value):
        return False
    if _TELLING.fullmatch(words[-1]):
        return True
    return not _DESCRIBING.fullmatch(words[-1]) and not _NUMBER.fullmatch(value)


def _tokens(content: bytes) -> Iterator[tuple[int, str, str]]:
    """The line, kind and text of each. Logins in URLs are judged apart."""
    for found in _scanner().scan(content):
        kind = found.rule_id.rpartition(".")[2]
        if found.visible and kind != "generic-credential-uri" and not _WORDS.fullmatch(found.secret):
            yield found.location["line"], kind, found.secret
    for odd in _ODD_TOKEN.finditer(content):
        yield content.count(b"\n", 0, odd.start()) + 1, "key-or-token", odd[0].decode()


@cache
def _scanner() -> Scanner:
    """It only matches patterns. Kingfisher's `Validator`, which asks a token's provider, is never used."""
    from kingfisher_sdk import Scanner

    return Scanner()
