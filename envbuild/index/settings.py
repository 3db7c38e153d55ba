"""Which indexes to ask and how, from flags and from the user's uv and pip settings."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from envbuild.errors import InputError
from envbuild.index.certificates import one_bundle, system_bundle
from envbuild.index.tool_config import layers
from envbuild.index.urls import (
    credentials_in,
    is_remote,
    local_path,
    origin,
    path_tokens,
    without_credentials,
)

__all__ = ["IndexSettings", "load_settings", "without_credentials"]

_SHORTEST_SECRET = 4
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class IndexSettings(Struct, frozen=True):
    """URLs may hold credentials, so this value is never stored or printed. No `index_url` means PyPI.

    As in uv, `extra_index_urls` are asked before `index_url`. Folders are absolute.
    """

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    proxy: str | None = None
    timeout: float = 30
    retries: int = 3
    offline: bool = False
    strategy: str = "first-index"
    """uv's name for when the indexes count that come after the first one to list a project."""

    def __repr__(self) -> str:
        return self.redact(f"IndexSettings({asdict(self)})")

    @property
    def urls(self) -> tuple[str, ...]:
        """Every remote location that was named."""
        return tuple(filter(is_remote, (*self.find_links, *self.extra_index_urls, self.index_url or "")))

    def uv_env(self) -> dict[str, str]:
        """Variables that, laid over this process's, give uv exactly these settings. Add `uv_args()`."""
        trusted = self.cert or system_bundle()
        return {
            "UV_NO_CONFIG": "1",
            "UV_DEFAULT_INDEX": self.index_url or "",
            "UV_INDEX_URL": "",
            "UV_INDEX": " ".join(map(_as_url, self.extra_index_urls)),
            "UV_EXTRA_INDEX_URL": "",
            "UV_FIND_LINKS": ",".join(_as_url(link).replace(",", "%2C") for link in self.find_links),
            "UV_INDEX_STRATEGY": self.strategy,
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "UV_HTTP_TIMEOUT": str(max(1, round(self.timeout))),
            "UV_HTTP_RETRIES": str(self.retries),
            "UV_OFFLINE": str(int(self.offline)),
            **_given(**{"SSL_CERT_DIR" if os.path.isdir(trusted or "") else "SSL_CERT_FILE": trusted}),
            **_given(SSL_CLIENT_CERT=self.client_cert),
            **_given(HTTP_PROXY=self.proxy, HTTPS_PROXY=self.proxy),
        }

    def uv_args(self) -> list[str]:
        """The settings that uv takes only as flags. They hold no credentials."""
        return ["--no-index"] if self.no_index else []

    def pip_env(self) -> dict[str, str]:
        """Variables that, laid over this process's, give pip exactly these settings."""
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": _as_url(self.index_url) if self.index_url else "",
            "PIP_EXTRA_INDEX_URL": " ".join(map(_as_url, self.extra_index_urls)),
            "PIP_FIND_LINKS": " ".join(map(_as_url, self.find_links)),
            "PIP_NO_INDEX": str(int(self.no_index or self.offline)),
            "PIP_TRUSTED_HOST": " ".join(self.trusted_hosts),
            "PIP_DEFAULT_TIMEOUT": str(self.timeout),
            "PIP_RETRIES": str(self.retries),
            **_given(PIP_CERT=self.cert, PIP_CLIENT_CERT=self.client_cert, PIP_PROXY=self.proxy),
        }

    def has_token_in(self, text: str) -> bool:
        """Whether `text` holds what looks like a token in the path of one of these locations."""
        return any(f"/{token}/" in text for url in self.urls for token in path_tokens(url))

    def redact(self, text: str) -> str:
        """`text` without credentials in URLs, and without these settings' secrets in any spelling."""
        text = without_credentials(text)
        secrets = set()
        for user, password in filter(None, map(credentials_in, (*self.urls, self.proxy or ""))):
            secret = password or user  # A token may stand alone in the user's place.
            secrets |= {
                secret,
                quote(secret, safe=""),
                base64.b64encode(f"{user}:{password}".encode()).decode(),
            }
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "****")
        return text


def load_settings(
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    offline: bool = False,
    env: Mapping[str, str] = os.environ,
    extra_index_urls: Sequence[str] = (),
) -> IndexSettings:
    """Flags, then uv's and pip's variables, then their files. The first value wins, and lists add up.

    `extra_index_urls` are a requirements file's, and mean what they mean to pip.
    """
    found = [
        {"extra_index_urls": extra_index_urls, "merges_indexes": bool(extra_index_urls) or None},
        *layers(env),
    ]

    def first(key: str) -> Any:
        return next((layer[key] for layer in found if layer.get(key) not in (None, "")), None)

    def every(key: str) -> list[str]:
        return [item for layer in found for item in layer.get(key, ())]

    named_bundles = [*(layer.get("cert") for layer in found), *map(env.get, _BUNDLE_VARIABLES)]
    for link in find_links:
        if not _exists(_location(link)):
            raise InputError("bad-index", f"--find-links {without_credentials(link)} does not exist.")
    links = filter(_exists, map(_location, (*find_links, *every("find_links"))))
    chosen = index_url or first("index_url")
    if chosen and not _exists(_location(chosen)):
        shown = without_credentials(chosen).rpartition("@")[2]
        raise InputError("bad-index", f"The index {shown} is neither an http(s) URL nor a folder.")
    client_cert = first("client_cert") and os.path.abspath(os.path.expanduser(first("client_cert")))
    if client_cert and not os.path.isfile(client_cert):
        raise InputError("bad-index", f"The client certificate {client_cert} does not exist.")
    try:
        timeout = float(first("timeout") or IndexSettings().timeout)
        retries = int(first("retries") or IndexSettings().retries)
        if not 0 < timeout < 1e6 or retries < 0:
            raise ValueError("out of range")
    except ValueError as error:
        raise InputError(
            "bad-index", f"Bad timeout or retries in your uv or pip settings: {error}."
        ) from error
    strategy = first("strategy") or IndexSettings().strategy
    if not first("strategy") and first("merges_indexes"):
        strategy = "unsafe-first-match"
    if strategy not in _STRATEGIES:
        raise InputError(
            "bad-index", f"uv's index strategy {strategy!r} is none of {', '.join(_STRATEGIES)}."
        )
    return IndexSettings(
        index_url=_location(chosen) if chosen else None,
        extra_index_urls=tuple(dict.fromkeys(map(_location, every("extra_index_urls")))),
        find_links=tuple(dict.fromkeys(links)),
        no_index=bool(first("no_index")) and not index_url,
        cert=one_bundle(named_bundles),
        client_cert=client_cert,
        trusted_hosts=tuple(
            dict.fromkeys(host.split("://")[-1].rstrip("/") for host in every("trusted_hosts"))
        ),
        proxy=first("proxy"),
        timeout=timeout,
        retries=retries,
        offline=offline or bool(first("offline")),
        strategy=strategy,
    )


def _location(text: str) -> str:
    """A checked URL, or an absolute path."""
    if not is_remote(text):
        return os.path.abspath(os.path.expanduser(local_path(text)))
    try:
        if origin(text)[1]:
            return text.replace(" ", "%20")
    except ValueError:
        pass
    # A password with a raw / or # breaks the URL, so nothing before the last @ can be shown.
    shown = without_credentials(text.rpartition("@")[2])
    raise InputError("bad-index", f"The index URL {shown} is malformed. Percent-encode any password in it.")


def _exists(location: str) -> bool:
    return is_remote(location) or os.path.exists(location)


def _as_url(location: str) -> str:
    """Lists in variables split at spaces, which a path may hold and a URL does not."""
    return location if is_remote(location) else local_path(location).as_uri()


def _given(**variables: str | None) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value}
