"""What a builder is asked to do, and how its program is run."""

from __future__ import annotations

import collections
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from envbuild.errors import EnvbuildError, Refusal, SurroundingsError
from envbuild.hardware.gpus import Platform
from envbuild.image.bases import Base
from envbuild.image.daemon import DOCKER_PLATFORMS
from envbuild.progress import Progress

_PACKAGE_CHATTER = re.compile(r"(#\d+ [\d.]+ )?( [+-] \S+|Downloading \S+ \(| Downloaded )")


class _KnownFailure(Struct, frozen=True):
    """`error` takes the message."""

    pattern: str
    error: Callable[[str], EnvbuildError]
    advice: str


_KNOWN_FAILURES = (
    _KnownFailure(r"no space left", partial(SurroundingsError, "disk-full"), "The disk is full."),
    _KnownFailure(
        r"hash mismatch|do not match the hashes",
        partial(Refusal, "hash-mismatch"),
        "A wheel is not the one that was locked.",
    ),
    _KnownFailure(
        r"peer certificate|certificate.verify.failed",
        partial(SurroundingsError, "index-unreachable"),
        "Name your index's CA bundle in PIP_CERT.",
    ),
    _KnownFailure(
        r"\b40[13]\b.*(error|unauthorized|forbidden)|user for |credentials",
        partial(SurroundingsError, "index-unreachable"),
        "The index wants a login: put it in the index URL or in ~/.netrc.",
    ),
    _KnownFailure(
        r"dns error|name resolution|resolving '|connection (refused|reset|broken)|timed out|failed to fetch",
        partial(SurroundingsError, "index-unreachable"),
        "The build cannot reach the index. If this host can, try --build-network host.",
    ),
    _KnownFailure(
        r"no matching distribution|no solution found",
        partial(SurroundingsError, "wheel-missing"),
        "The index does not offer a wheel that the stack pins, or none that fits the base's glibc.",
    ),
)


class Job(Struct, frozen=True):
    """One build. `bases` maps a build argument to its image, and `secrets` an id to its file."""

    context: Path
    tag: str
    platform: Platform
    bases: Mapping[str, Base]
    secrets: Mapping[str, Path]
    labels: Mapping[str, str]
    network: str | None
    no_cache: bool
    redact: Callable[[str], str]

    def flags(self) -> list[str]:
        """What docker and buildah spell alike."""
        return [
            f"--platform={DOCKER_PLATFORMS[self.platform]}",
            f"--build-arg=BASE={self.bases['BASE'].reference}",
            *(f"--secret=id={name},src={path}" for name, path in self.secrets.items()),
            *(f"--label={name}={value}" for name, value in self.labels.items()),
            *([f"--network={self.network}"] if self.network else []),
            *(["--no-cache"] if self.no_cache else []),
        ]


class Builder(Protocol):
    """A program that turns a build context into an image in the Docker Engine."""

    @property
    def version(self) -> str:
        """Its name and version, such as `buildah 1.28.2`."""

    @property
    def fixes_timestamps(self) -> bool:
        """Whether two clean builds give one digest."""

    @property
    def copies(self) -> int:
        """How many copies of a new layer are on disk at the peak."""

    def emulates(self, platform: Platform) -> bool: ...

    def build(self, job: Job, progress: Progress) -> None: ...


def ask(*command: str) -> str | None:
    """A program's output; None if it is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace") if done.returncode == 0 else None


def build_failure(program: str, tail: Sequence[str]) -> EnvbuildError:
    """The error that the last lines of a failed build stand for."""
    for known in _KNOWN_FAILURES:
        for line in tail:
            if re.search(known.pattern, line, re.IGNORECASE):
                return known.error(f"The build failed. {known.advice}\n  {line.strip()[:300]}")
    own_messages = [line.partition("envbuild: ")[2] for line in tail if "envbuild: " in line]
    if own_messages:
        return Refusal("build-failed", f"The build failed: {own_messages[-1]}")
    last = (line.strip()[:300] for line in list(tail)[-4:])
    return SurroundingsError("build-failed", "\n  ".join([f"{program} failed.", *last]))


def run_logged(
    command: Sequence[str], job: Job, progress: Progress, env: Mapping[str, str] | None = None
) -> None:
    """Run a builder, passing on its output without credentials. An interrupt lets it clean up."""
    tail: collections.deque[str] = collections.deque(maxlen=40)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env
    ) as process:
        try:
            for raw in process.stdout or ():
                line = job.redact(raw.decode(errors="replace").rstrip())
                if line and not _PACKAGE_CHATTER.match(line):
                    tail.append(line)
                    progress.say(line)
        except BaseException:
            process.terminate()
            process.wait()
            raise
    if process.returncode:
        raise build_failure(command[0], tail)
