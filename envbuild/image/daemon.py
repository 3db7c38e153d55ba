"""The Docker API: images by reference, and containers that are always removed."""

from __future__ import annotations

import functools
import io
import json
import os
import sys
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import docker
import docker.errors
import requests
import urllib3
from msgspec import Struct

from envbuild.errors import InputError, SurroundingsError
from envbuild.files import write_atomic
from envbuild.hardware.gpus import Platform
from envbuild.hardware.target import PLATFORMS
from envbuild.lifeline import if_we_die
from envbuild.oci.login import damaged_login
from envbuild.paths import cache_root
from envbuild.progress import SILENT, Progress

if TYPE_CHECKING:
    from docker.models.containers import Container

DOCKER_PLATFORMS: dict[Platform, str] = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
_TIMEOUT = 3600
"""Seconds of silence from the engine. Loading or saving a 10 GB image is silent for minutes."""


class LocalImage(Struct, frozen=True):
    """`docker_id` is the engine's handle for the image, which varies with its image store."""

    docker_id: str
    labels: Mapping[str, str]
    layers: tuple[str, ...]
    tags: tuple[str, ...]
    digests: tuple[str, ...]
    platform: Platform | None
    size: int
    entry_point: tuple[str, ...]


@functools.cache
def client() -> docker.DockerClient:
    """The engine that the `docker` command talks to: DOCKER_HOST, else the current context."""
    try:
        named = os.environ.get("DOCKER_CONTEXT")
        context = None if os.environ.get("DOCKER_HOST") else docker.ContextAPI.get_context(named)
        if context is None or context.Name == "default":
            engine = docker.from_env(timeout=30)
        else:
            engine = docker.DockerClient(context.Host, tls=context.TLSConfig or False, timeout=30)
    except (docker.errors.DockerException, OSError) as error:
        denied = "Permission denied" in str(error)
        raise SurroundingsError(
            "no-container-engine",
            "You may not use the Docker Engine's socket. Join the `docker` group, or set DOCKER_HOST."
            if denied
            else f"No Docker Engine answers at {os.environ.get('DOCKER_HOST') or 'its default socket'}. "
            "Install and start Docker, or set DOCKER_HOST.",
        ) from error
    except ValueError:
        raise damaged_login() from None
    engine.api.timeout = _TIMEOUT
    return engine


def api() -> Any:
    """The SDK's low-level client. Its published types leave out or mistype the streaming calls."""
    return client().api


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    """Reports a failure of the engine as `Docker could not <doing>`."""
    try:
        yield
    except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = str(getattr(error, "explanation", None) or error).rstrip(". ")
        raise SurroundingsError("container-engine", f"Docker could not {doing}: {cause}.") from error


@functools.cache
def engine_info() -> Mapping[str, Any]:
    with engine_errors("describe itself"):
        return dict(client().info())


def engine_platform() -> Platform | None:
    return PLATFORMS.get(engine_info()["Architecture"])


def uses_containerd_store() -> bool:
    return any("io.containerd.snapshotter" in value for _, value in engine_info().get("DriverStatus") or ())


def local_image(reference: str) -> LocalImage | None:
    """The image that the engine has under a tag, digest or id."""
    with engine_errors(f"inspect {reference}"):
        try:
            found = api().inspect_image(reference)
        except docker.errors.NotFound:
            return None
        except docker.errors.APIError as error:
            if "invalid reference format" in str(error):
                raise InputError("bad-image", f"{reference!r} is not an image reference.") from error
            raise
    return LocalImage(
        docker_id=found["Id"],
        labels=(found.get("Config") or {}).get("Labels") or {},
        layers=tuple(found["RootFS"].get("Layers") or ()),
        tags=tuple(found.get("RepoTags") or ()),
        digests=tuple(found.get("RepoDigests") or ()),
        platform=PLATFORMS.get(found["Architecture"]),
        size=found["Size"],
        entry_point=tuple((found.get("Config") or {}).get("Entrypoint") or ()),
    )


def tag(docker_id: str, reference: str) -> None:
    with engine_errors(f"tag {reference}"):
        api().tag(docker_id, *reference.rsplit(":", 1))


def untag(reference: str) -> None:
    """Best effort. The image goes too if this was its last tag."""
    with suppress(SurroundingsError), engine_errors(f"remove {reference}"):
        api().remove_image(reference, noprune=True)


def labelled_images(label: str) -> list[LocalImage]:
    with engine_errors("list its images"):
        ids = api().images(quiet=True, filters={"label": label})
    return [image for docker_id in ids if (image := local_image(str(docker_id)))]


def raise_stream_error(events: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Pulls, pushes and loads answer 200 and report a failure among their events."""
    for event in events:
        if "error" in event or "errorDetail" in event:
            raise docker.errors.DockerException(event.get("error") or event["errorDetail"].get("message"))
        yield event


def pull(reference: str, platform: Platform | None = None, progress: Progress = SILENT) -> LocalImage:
    """Pull with the user's registry login."""
    progress.say(f"Pulling {reference}")
    with engine_errors(f"pull {reference}"):
        wanted = DOCKER_PLATFORMS[platform] if platform else None
        list(raise_stream_error(api().pull(reference, stream=True, decode=True, platform=wanted)))
    image = local_image(reference)
    if image is None:
        raise SurroundingsError("container-engine", f"Docker pulled {reference} and does not have it.")
    return image


def measured_volumes() -> list[dict[str, Any]]:
    """Every volume with its size. The client's own `df` also measures images and containers, slowly."""
    engine = api()
    reply = engine.get(f"{engine.base_url}/v{engine.api_version}/system/df", params={"type": "volume"})
    reply.raise_for_status()
    return list(reply.json()["Volumes"] or ())


def load(archive: Iterable[bytes], name: str) -> None:
    """Load an archive in the format of `docker save`."""
    with engine_errors(f"load {name}"):
        list(raise_stream_error(api().load_image(archive)))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def tar_stream(chunks: Iterable[bytes]) -> tarfile.TarFile:
    """An archive that the engine sends, read in one pass."""
    return tarfile.open(fileobj=_Chunks(chunks), mode="r|", bufsize=1 << 16)


def saved_config_digest(docker_id: str) -> str:
    """The config digest, read from the image's archive."""
    with engine_errors(f"save {docker_id}"), tar_stream(api().get_image(docker_id)) as archive:
        for member in archive:
            if member.name == "manifest.json" and (stream := archive.extractfile(member)):
                config: str = json.load(stream)[0]["Config"]
                return "sha256:" + config.removesuffix(".json").rpartition("/")[2]
    raise SurroundingsError("container-engine", f"Docker's archive of {docker_id} has no manifest.")


def image_id(image: LocalImage) -> str:
    """The config digest. The containerd store names an image by its manifest, so it is looked up once."""
    if not uses_containerd_store():
        return image.docker_id
    note = cache_root() / "image-ids" / image.docker_id.replace(":", "-")
    with suppress(OSError):
        return note.read_text("ascii")
    digest = saved_config_digest(image.docker_id)
    with suppress(SurroundingsError):
        write_atomic(note, digest)
    return digest


@contextmanager
def container(image: str, start: bool = True, **options: Any) -> Iterator[Container]:
    """A container, removed on any way out. `options` are those of the SDK's `containers.create`."""
    # The name is chosen here so that an interrupt in mid-creation still finds the container.
    name = f"envbuild-{os.urandom(6).hex()}"
    with if_we_die(sys.executable, "-c", f"import {__name__} as daemon; daemon.remove_container({name!r})"):
        try:
            with engine_errors(f"run {image}"):
                created = client().containers.create(image, name=name, **options)
                if start:
                    created.start()
                yield created
        finally:
            remove_container(name)


def remove_container(name: str) -> None:
    with suppress(SurroundingsError), engine_errors(f"remove {name}"):
        api().remove_container(name, force=True, v=True)


def read_file(image: str, path: str) -> bytes | None:
    """A file of an image, which is not run; None if it has no such file."""
    with container(image, start=False, entrypoint=["true"]) as stopped:
        try:
            chunks, _ = stopped.get_archive(path)
        except docker.errors.NotFound:
            return None
        with tar_stream(chunks) as archive:
            stream = archive.extractfile(next(iter(archive)))
            return stream.read() if stream else None
