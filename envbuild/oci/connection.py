"""HTTP to one registry: scheme, certificates, login, retries, and errors that a person can read."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Callable, Collection
from functools import cached_property
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3.exceptions

from envbuild import __version__
from envbuild.errors import SurroundingsError
from envbuild.index.certificates import one_bundle, system_bundle
from envbuild.oci.login import authorization
from envbuild.oci.reference import DOCKER_HUB
from envbuild.progress import Progress
from envbuild.retry import BUSY_STATUSES, PAUSES, PassingFault, Retries, asked_pause

T = TypeVar("T")

_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 15, 300
_DOCKER_CERTIFICATES = Path("/etc/docker/certs.d")


def is_loopback(host: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _complaint(response: requests.Response) -> str:
    try:
        detail = "; ".join(f"{e['code']}: {e.get('message', '')}" for e in response.json()["errors"])
    except (ValueError, KeyError, TypeError):
        detail = response.reason
    return f"HTTP {response.status_code}, {detail[:300]}"


class _HostFault(PassingFault):
    def __init__(self, host: str, cause: str, pause: float = 0) -> None:
        super().__init__(f"{host}: {cause}", pause)

    def final(self) -> SurroundingsError:
        return SurroundingsError("registry-unreachable", f"Cannot use the registry {self}.")


def _authorities(host: str) -> str | None:
    """The usual roots and those that Docker's certs.d has for the host; None if it has none."""
    own = sorted(map(str, (_DOCKER_CERTIFICATES / host).glob("*.crt")))
    usual = os.environ.get("REQUESTS_CA_BUNDLE") or system_bundle() or requests.utils.DEFAULT_CA_BUNDLE_PATH
    return one_bundle([*own, usual]) if own else None


class Connection:
    """As Docker does, it falls back to plain HTTP only on the loopback interface, or when told to."""

    def __init__(self, host: str, plain_http: bool, progress: Progress) -> None:
        self.host = host
        self.scopes: set[str] = set()
        self._plain_http = plain_http
        self._progress = progress
        self._authorization: str | None = None
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"envbuild/{__version__}"
        # Harbor refuses a write that carries its session cookie without a CSRF token.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    def once(self, step: Callable[[], T]) -> T:
        """Run a step so that its faults name this registry, also inside another registry's step."""
        try:
            return step()
        except _HostFault:
            raise
        except requests.exceptions.SSLError as error:
            raise _HostFault(self.host, _root_cause(error)).final() from error
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise _HostFault(self.host, _root_cause(error)) from error
        except PassingFault as fault:
            raise _HostFault(self.host, str(fault), fault.pause) from fault

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Run a step that is safe to repeat until it meets no passing fault."""
        try:
            return Retries(PAUSES, self._progress).run(lambda: self.once(attempt))
        except _HostFault as fault:
            raise fault.final() from fault

    def request(self, method: str, path: str, expect: Collection[int], **options: Any) -> requests.Response:
        """One try. `path` is under /v2/, or a Location that the registry gave."""
        url = urljoin(self._base, path)
        ours = _origin(url) == _origin(self._base)
        response = self._send(method, url, self._authorization if ours else None, **options)
        if response.status_code == 401 and ours:
            challenge = response.headers.get("WWW-Authenticate", "")
            secure = self._base.startswith("https:")
            self._authorization = authorization(challenge, self.host, set(self.scopes), secure, self._send)
            if hasattr(options.get("data"), "read"):
                raise PassingFault("the login expired during an upload")
            if self._authorization:
                response = self._send(method, url, self._authorization, **options)
        if response.status_code in expect:
            return response
        if response.status_code in (401, 403):
            raise SurroundingsError(
                "registry-login",
                f"{self.host} refused access ({_complaint(response)}). Run `docker login {self.host}`.",
            )
        raise SurroundingsError(
            "registry-error", f"{self.host} refused {method} {urlsplit(url).path} ({_complaint(response)})."
        )

    @cached_property
    def _base(self) -> str:
        host = "registry-1.docker.io" if self.host == DOCKER_HUB else self.host
        if self._plain_http or is_loopback(host):
            try:
                self._send("GET", f"https://{host}/v2/", None)
            except requests.ConnectionError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise
                # Only an answer settles the scheme: a registry that is down is asked again both ways.
                self._send("GET", f"http://{host}/v2/", None)
                return f"http://{host}/v2/"
        return f"https://{host}/v2/"

    def _send(self, method: str, url: str, login: str | None, **options: Any) -> requests.Response:
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            # Given as `auth`, so that an entry in .netrc does not replace it.
            if login:
                request.headers["Authorization"] = login
            return request

        host = urlsplit(url).netloc
        if bundle := _authorities(host):
            options["verify"] = bundle
        if is_loopback(host):
            options["proxies"] = dict.fromkeys(("http", "https", "all"))
        # requests keeps the timeout for connecting while it sends a body, and a registry may pause then.
        timeout = _SECONDS_OF_SILENCE if method == "PUT" else (_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE)
        response = self._session.request(method, url, auth=sign, timeout=timeout, **options)
        if response.status_code in BUSY_STATUSES:
            raise PassingFault(_complaint(response), asked_pause(response.headers))
        return response


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
