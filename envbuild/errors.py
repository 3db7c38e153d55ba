"""One error type per exit code, each with its causes. The command line catches them once.

mypy refuses a cause that is not declared here. tools/write_reference.py lists them in the manual.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

RefusalCause = Literal[
    "build-failed",  # A step of the build, or a source build, refused the stack.
    "check-failed",  # A check of `verify` ran and failed.
    "checkpoint",  # The model's folder cannot be served.
    "hash-mismatch",  # A wheel in the build is not the one that was locked.
    "image-changed",  # The image is not the stack's, or not the one that was verified.
    "no-kernel",  # The engine or the stack does not run on that GPU.
    "not-reproducible",  # Two clean builds differ, or a source build differs from its lock.
    "not-verified",  # No report proves this image at the required level on each GPU.
    "server-failed",  # The server that `serve` started ended, or did not turn healthy in time.
    "stale",  # Generated files disagree with the data. Run `envbuild refresh`.
    "tag-exists",  # The tag names other content. `--force` moves it.
    "unresolvable",  # There is no stack to build.
    "vulnerable",  # `audit` found a known vulnerability that is not ignored.
    "wrong-image",  # `verify --image` names an image of another stack.
]
InputCause = Literal[
    "bad-allow",  # `--allow` is not `CODE:PACKAGE`.
    "bad-apt",  # `--apt` is not a Debian package name.
    "bad-base-image",  # The base is not an image reference, or is for another platform.
    "bad-builder",  # `--builder` names no known builder.
    "bad-database",  # `--osv` names no readable OSV records.
    "bad-driver",  # `--driver` or `--cuda` names no usable driver, or both are given.
    "bad-engine",  # `--engine` is not a name with a version range.
    "bad-file",  # A file is missing, unreadable or malformed. The message has its path and the key.
    "bad-gpu",  # One stack was asked to serve both GPUs and the CPU.
    "bad-image",  # The text does not name a single image, or one of its layers is refused.
    "bad-index",  # An index setting is malformed, or names a file that does not exist.
    "bad-key",  # The API key holds a character that no HTTP header may have.
    "bad-model",  # `--model` is neither a folder nor a hub model that you may read.
    "bad-platform",  # The platform is unknown, or does not suit the GPUs.
    "bad-python",  # `--python` is not a version, or for `doctor` not an interpreter.
    "bad-repository",  # The text is not `REGISTRY/NAME`.
    "bad-requirement",  # A package option is not a requirement, or names a URL.
    "bad-resolver",  # The resolver is unknown, or cannot answer this request.
    "bad-source",  # A source archive is damaged, holds no project, or needs what cannot be locked.
    "bad-tag",  # `--tag` is not a valid tag.
    "bad-text",  # A value cannot be written into a Dockerfile or a lock.
    "bad-url",  # `--url` is not an address, or holds a password or a query.
    "bad-wheel",  # The file is not a readable wheel of that package.
    "edited-file",  # A generated file or a `--copy` source changed, or `init` found a file of yours.
    "foreign-folder",  # `install --to` names a folder that has files which `install` did not make.
    "newer-format",  # A later release of envbuild wrote the file.
    "no-cells",  # The matrix has no such row.
    "no-environment",  # `doctor` found no engine, no torch and no known error.
    "no-gpu",  # No GPU was named, and this machine has none.
    "no-image",  # Docker or the registry has no such image.
    "no-wheel",  # The index has no wheel for `inspect` to read.
    "report-too-large",  # The text for `doctor` is over the limit.
    "too-many-jobs",  # The jobs do not fit one GitHub run, or `--page` is out of range.
    "unknown-engine",  # No engine has that name.
    "unknown-gpu",  # No card or architecture has that name.
    "unknown-release",  # The index has no wheel of that release.
    "unknown-stack",  # No stack has that name, or the fleet's stack is not written yet.
    "unknown-variant",  # The engine has no such variant.
    "usage",  # An option is unknown, missing or out of range, or does not go with another.
    "wheel-missing",  # The `--wheels` folder lacks a wheel.
    "wheel-too-large",  # A wheel claims more bytes than the limit.
]
SurroundingsCause = Literal[
    "bad-index",  # The index sent a page that cannot be read.
    "build-failed",  # The builder failed, for no cause that envbuild knows.
    "cannot-write",  # A file cannot be written or removed.
    "container-engine",  # Docker could not do what it was asked.
    "database-unreachable",  # The OSV server gave no whole answer.
    "digest-mismatch",  # The registry holds or serves other bytes than it should.
    "disk-full",  # The disk is too small for the build.
    "hash-mismatch",  # A download does not have the expected hash.
    "inconclusive",  # A rehearsal stopped at a limit of the simulator.
    "index-denied",  # The index refused the login.
    "index-unreachable",  # The index cannot be reached or used, from this host or from the build.
    "install-failed",  # uv could not install a wheel.
    "model-unreachable",  # The model hub cannot be reached.
    "no-base-image",  # Docker lacks the base image, and may not pull it.
    "no-builder",  # Neither buildah nor docker's buildx is installed, or not the one that was named.
    "no-compiler",  # The host lacks a compiler, Python's headers or the CUDA toolkit.
    "no-container-engine",  # No Docker Engine answers, or you may not use its socket.
    "no-cosign",  # `--sign` needs cosign on the `PATH`.
    "no-gpu",  # The required level needs a GPU or a driver that this machine lacks.
    "no-gpu-runtime",  # Docker cannot give a container the GPU. `verify` reports it as a skipped check.
    "no-python",  # The host has no interpreter of the stack's Python version.
    "no-sandbox",  # This system allows nothing that could confine a program.
    "offline",  # `--offline` was given, and the page or wheel is not cached.
    "old-glibc",  # The host's glibc is older than the stack needs.
    "os-error",  # Any other error of the operating system.
    "other-platform",  # The image or the source build is for another CPU.
    "port-taken",  # `serve` cannot listen on its port.
    "push-failed",  # Docker could not push the image, after several tries.
    "registry-error",  # The registry refused a request, or sent a malformed answer.
    "registry-login",  # The registry wants a login, or refused it.
    "registry-unreachable",  # The registry cannot be reached.
    "server-unreachable",  # The server of `verify --url` cannot be reached.
    "signing-failed",  # cosign failed, and no tag was set.
    "source-unreachable",  # git is missing, or cannot fetch a commit.
    "wheel-missing",  # The index does not offer a wheel that the stack pins.
]


class EnvbuildError(Exception):
    """A failure with a message for a person and a stable `code` for a program.

    `partial` holds the JSON keys that were known when the command stopped.
    """

    exit_code: int

    def __init__(self, code: str, message: str, partial: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.partial = dict(partial or {})


class Refusal(EnvbuildError):
    """The answer is no: no sound stack, an error finding, a failed check."""

    exit_code = 1

    def __init__(self, code: RefusalCause, message: str, partial: Mapping[str, object] | None = None) -> None:
        super().__init__(code, message, partial)


class InputError(EnvbuildError):
    """Bad usage or bad input."""

    exit_code = 2
    code: InputCause

    def __init__(self, code: InputCause, message: str, partial: Mapping[str, object] | None = None) -> None:
        super().__init__(code, message, partial)


class SurroundingsError(EnvbuildError):
    """The machine or the network is at fault: no container engine, no index, no matching GPU."""

    exit_code = 3
    code: SurroundingsCause

    def __init__(
        self, code: SurroundingsCause, message: str, partial: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(code, message, partial)


@contextmanager
def known_on_failure(keys: Mapping[str, object]) -> Iterator[None]:
    """Adds `keys`, as they are when the block fails, to the error's `partial`. The error's own keys win."""
    try:
        yield
    except EnvbuildError as error:
        error.partial = {**keys, **error.partial}
        raise


def did_you_mean(text: str, choices: Iterable[str]) -> str:
    """A sentence naming the choices nearest to `text`, with a leading space; empty if none is near."""
    by_key = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(text.lower(), by_key, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(by_key[key] for key in near)}?" if near else ""
