"""Names of repositories and images, read as Docker reads them."""

from __future__ import annotations

import re

from msgspec import Struct

from envbuild.errors import InputError

DOCKER_HUB = "docker.io"

_HOST = r"(?:[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_TAG = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}"
DIGEST = r"sha256:[0-9a-f]{64}"
_LONGEST_NAME = 255


class Repository(Struct, frozen=True):
    host: str
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"


def names_a_registry(text: str) -> bool:
    """`localhost/` with no port is, by convention, an image that exists only in the local engine."""
    host, slash, _ = text.partition("/")
    return bool(slash) and ("." in host or ":" in host)


def _checked(host: str, name: str) -> Repository | None:
    if len(f"{host}/{name}") > _LONGEST_NAME:
        return None
    if not re.fullmatch(_HOST, host) or not re.fullmatch(f"{_PART}(?:/{_PART})*", name):
        return None
    if host == DOCKER_HUB and "/" not in name:
        name = f"library/{name}"
    return Repository(host, name)


def _repository(text: str) -> Repository | None:
    """None unless the registry is spelled out, so that nothing goes to Docker Hub by a slip."""
    host, _, name = text.partition("/")
    return _checked(host, name) if names_a_registry(text) else None


def _shown(text: str) -> str:
    """The text for a message, without a password that was typed into it."""
    return repr(re.sub(r"[^/]*@(?!sha256:)", "", text))


def parse_repository(text: str) -> Repository:
    repository = _repository(text)
    if repository is None:
        raise InputError(
            "bad-repository",
            f"{_shown(text)} is not a repository such as registry.example.com/team/serving: a registry's "
            f"host ({DOCKER_HUB} for Docker Hub), then a lower-case path, with no scheme, login or tag.",
        )
    return repository


def _implies_docker_hub(text: str) -> bool:
    """Whether Docker finds no host in the name. Beside a dot or a port, it takes `localhost` or a capital."""
    first, slash, _ = text.partition("/")
    if not slash:
        return True
    return not names_a_registry(text) and first != "localhost" and first == first.lower()


def short_name(reference: str) -> str:
    """The repository as Docker prints it: with no tag, digest or default registry."""
    name = reference.partition("@")[0]
    if ":" in name.rpartition("/")[2]:
        name = name.rpartition(":")[0]
    return name.removeprefix(f"{DOCKER_HUB}/").removeprefix("library/")


def tag_of(reference: str) -> str:
    last_part = reference.partition("@")[0].rpartition("/")[2]
    return last_part.partition(":")[2] or "latest"


def parse_image(text: str) -> tuple[Repository, str]:
    """An image's repository, and its digest if the name has one, else its tag."""
    match = re.fullmatch(f"(.+?)(?::({_TAG}))?(?:@({DIGEST}))?", text)
    repository = _repository(match[1]) if match else None
    if match is None or repository is None:
        raise InputError(
            "bad-image", f"{_shown(text)} is not an image such as registry.example.com/serving@sha256:..."
        )
    return repository, match[3] or match[2] or "latest"


def parse_docker_image(text: str) -> tuple[Repository, str]:
    """As `parse_image`, but the host may be left out: `python:3.12` is on Docker Hub."""
    return parse_image(f"{DOCKER_HUB}/{text}" if _implies_docker_hub(text) else text)


def check_tag(tag: str) -> str:
    if not re.fullmatch(_TAG, tag):
        raise InputError("bad-tag", f"{tag!r} is not a tag: up to 128 letters, digits, dots, dashes and _.")
    return tag
