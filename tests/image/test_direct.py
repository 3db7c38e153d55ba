"""The direct builder with a real base and a real registry, and no Docker once the base is in a folder."""

import json
import os
import shutil
import signal
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from envbuild import api
from envbuild.errors import EnvbuildError
from envbuild.image import daemon
from envbuild.image.direct.installation import Installation
from envbuild.image.wheelhouse import download
from envbuild.index.settings import load_settings
from envbuild.oci import connection
from envbuild.oci.image import Image, canonical_json
from envbuild.oci.layout import Layout
from envbuild.oci.manifest import IMAGE_INDEX, Body, Manifest, digest_of
from envbuild.progress import Progress
from envbuild.stack.context import seal
from envbuild.stack.store import write_stack
from tests.support.cli import COMMAND, envbuild
from tests.support.drafts import draft, pin_of
from tests.support.registry import LocalRegistry
from tests.support.wheel import build_wheel

pytestmark = pytest.mark.container


@dataclass
class Site:
    """A project whose base is an OCI folder, and whose wheels lie in a folder."""

    out: Path
    record: object

    @property
    def base(self):
        return f"oci:{self.out}/base"

    def stack(self, *more, **changes):
        pins = (*self.record.wheels, *more)
        return write_stack(seal(msgspec.structs.replace(self.record, wheels=pins, **changes)), self.out)

    def extra(self, name, files=None):
        return pin_of(build_wheel(self.out / "wheels", name, files=files), "extra")

    def build(self, stack=None, **options):
        options = {"base_image": self.base, "wheels": self.out / "wheels", "out": self.out, **options}
        return api.build(stack or self.stack(), builder="direct", **options).built

    def flags(self, stack):
        places = ("--base-image", self.base, "--wheels", self.out / "wheels", "--out", self.out)
        return ["build", stack.record.name, *map(str, places)]


@pytest.fixture(scope="module")
def site(tmp_path_factory, base_image):
    out = tmp_path_factory.mktemp("direct")
    copy = [
        "skopeo",
        "copy",
        "--quiet",
        "--dest-oci-accept-uncompressed-layers",
        f"docker-daemon:{base_image}",
    ]
    subprocess.run([*copy, f"oci:{out}/base:base"], check=True)
    for platform in ("x86_64", "aarch64"):
        download(
            msgspec.structs.replace(draft(platform=platform), wheels=()), out / "wheels", load_settings()
        )
    large = build_wheel(
        out / "wheels", "large", files={"large/data": os.urandom(9_000_000), "large/a.py": ""}
    )
    pins = pin_of(large, "torch"), pin_of(build_wheel(out / "wheels", "demo"), "engine")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENVBUILD_CACHE_DIR", str(out / "cache"))
        patch.setattr(connection, "PAUSES", (0,))
        yield Site(out, draft(*pins, name="direct"))
    shutil.rmtree(out)


@pytest.fixture(scope="module")
def first(site):
    return site.build(oci=site.out / "images")


@pytest.fixture(scope="module")
def registry(site):
    with LocalRegistry(site.out / "registry") as started:
        subprocess.run(
            [
                "skopeo",
                "copy",
                "-q",
                "--dest-tls-verify=false",
                "--preserve-digests",
                site.base,
                f"docker://{started.host}/base:1",
            ],
            check=True,
        )
        yield started


def names_in(folder, built):
    """The paths in the layers above the base."""
    blobs = [folder / "blobs/sha256" / layer.digest[7:] for layer in built.layers[1:]]
    return {name for blob in blobs for name in tarfile.open(blob).getnames()}


def assert_cache_is_sound(site):
    assert not os.listdir(site.out / "cache/envbuild-cache/builds")
    for blob in (site.out / "cache/envbuild-cache/blobs").iterdir():
        assert blob.stat().st_size > 50e6 or digest_of(blob.read_bytes()) == f"sha256:{blob.name}"


def test_another_cache_one_core_no_rights_and_no_docker_give_the_same_digest(site, first, tmp_path):
    # In a user namespace with no mapping, root has no privilege, but may still read its own files.
    restricted = ["unshare", "--user", "--net", "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    env = {"ENVBUILD_CACHE_DIR": f"{tmp_path}/other cache", "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    flags = [*site.flags(site.stack()), "--oci", tmp_path / "image", "--json"]
    done = subprocess.run(
        [*restricted, *COMMAND, *flags], env=os.environ | env, capture_output=True, umask=0o77
    )
    result = json.loads(done.stdout)
    assert (result["builder"], result["digest"]) == ("direct", first.digest), done.stderr
    assert digest_of(subprocess.check_output(["skopeo", "inspect", "--raw", result["image"]])) == first.digest
    assert not any(layer["reused"] for layer in result["layers"])
    shutil.rmtree(tmp_path)


def test_a_push_mounts_the_base_sends_what_is_new_and_gives_an_image_that_runs(site, registry):
    options = {"base_image": f"{registry.host}/base:1", "push": f"{registry.host}/app"}
    pushed = site.build(**options)
    assert [layer.reused for layer in pushed.layers[:2]] == [True, False]
    assert pushed.base_image.partition("@")[2] in (site.out / "lockfiles/bases.toml").read_text()
    assert registry.tags("app") == [f"candidate-direct-{pushed.image_id[7:19]}"]

    # Neither the large wheel nor its blob is needed any more.
    hollow = site.out / "hollow"
    shutil.copytree(site.out / "wheels", hollow)
    next(hollow.glob("large-*")).write_bytes(b"")
    for layer in pushed.layers[1:]:
        (site.out / "cache/envbuild-cache/blobs" / layer.digest[7:]).unlink()
    assert all(layer.reused for layer in site.build(wheels=hollow, **options).layers)
    stack = site.stack(pin_of(build_wheel(hollow, "mine"), "extra"), name="direct-more")
    more = site.build(stack, wheels=hollow, **options)
    assert sum(layer.size for layer in more.layers if not layer.reused) < 100_000

    script = "import mine, large.a, pip; print(mine.__version__)"
    try:
        run = ["docker", "run", "--rm", "--network=none", "--entrypoint=python", more.image, "-c", script]
        assert subprocess.check_output(run) == b"1.0\n"
        assert daemon.image_id(daemon.local_image(more.image)) == more.image_id
    finally:
        subprocess.run(["docker", "rmi", more.image], capture_output=True)


@pytest.mark.parametrize("with_twin", [True, False])
def test_an_image_for_another_cpu_takes_its_bytecode_from_the_bases_twin(site, first, tmp_path, with_twin):
    layout = Layout(site.out / "base")
    native = layout.get("base")
    config = json.loads(layout.blob(native.body.config.digest))
    broken = tmp_path / "loader.tar"
    with tarfile.open(broken, "w") as archive:
        archive.addfile(tarfile.TarInfo("usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"))
    config["rootfs"]["diff_ids"].append(digest_of(broken.read_bytes()))
    top = msgspec.structs.replace(Manifest("", broken.read_bytes()).descriptor, media_type="tar")
    foreign = Image(canonical_json({**config, "architecture": "arm64"}), (*native.body.layers, top))
    folder = tmp_path / "base"
    shutil.copytree(layout.folder, folder, copy_function=os.link)
    for content in (broken.read_bytes(), foreign.config, foreign.manifest.content):
        Layout(folder).put_blob(content)
    images = {"arm64": foreign.manifest, **({"amd64": native} if with_twin else {})}
    entries = tuple(
        msgspec.structs.replace(image.descriptor, platform={"os": "linux", "architecture": name})
        for name, image in images.items()
    )
    Layout(folder).put(Manifest(IMAGE_INDEX, canonical_json(Body(2, IMAGE_INDEX, manifests=entries))), "both")

    said = []
    progress = type("Listening", (Progress,), {"say": staticmethod(said.append)})()
    stack = site.stack(name="direct-arm", platform="aarch64")
    built = site.build(stack, base_image=f"oci:{folder}:both", oci=site.out / "images", progress=progress)
    assert json.loads(Layout(site.out / "images").blob(built.image_id))["architecture"] == "arm64"
    compiled = "opt/venv/lib/python3.12/site-packages/demo/__pycache__/__init__.cpython-312.pyc"
    assert (compiled in names_in(site.out / "images", built)) == with_twin
    assert any("no bytecode" in line for line in said) != with_twin


@pytest.mark.parametrize("fault", ["hash-mismatch", "bad-wheel"])
def test_a_bad_wheel_leaves_no_layer_and_no_tag(site, first, registry, fault):
    extra = site.extra("bad", {"../../../../../etc/profile": "text"} if fault == "bad-wheel" else None)
    if fault == "hash-mismatch":
        extra = msgspec.structs.replace(extra, sha256="0" * 64)
    for _ in range(2):
        with pytest.raises(EnvbuildError, match=extra.filename) as caught:
            site.build(
                site.stack(extra, name="direct-bad"),
                base_image=f"{registry.host}/base:1",
                push=f"{registry.host}/bad",
            )
        assert caught.value.code == fault
    assert registry.tags("bad") == []
    assert_cache_is_sound(site)


@pytest.mark.parametrize("no_cache", [False, True])
def test_damaged_blobs_in_the_folder_and_in_the_cache_are_mended(site, first, no_cache):
    manifest = Layout(site.out / "images").get(first.digest)
    names = [blob.digest[7:] for blob in (manifest.descriptor, manifest.body.config, *first.layers[-2:])]
    in_folder = [site.out / "images/blobs/sha256" / name for name in names]
    in_cache = site.out / "cache/envbuild-cache/blobs" / names[-1]
    for blob in (*in_folder, in_cache):
        blob.write_bytes(bytes(in_folder[names.index(blob.name)].stat().st_size))
    again = site.build(oci=site.out / "images", no_cache=no_cache)
    assert (again.digest, [layer.reused for layer in again.layers[-3:]]) == (
        first.digest,
        [True, False, False],
    )
    assert all(digest_of(blob.read_bytes())[7:] == blob.name for blob in (*in_folder, in_cache))


def test_a_layer_of_other_rules_is_made_again(site, first, monkeypatch):
    monkeypatch.setattr("envbuild.image.direct.contents.RULES", 0)
    monkeypatch.setattr(Installation, "folders", lambda _self: ["/opt/venv/by-other-rules"])
    built = site.build(oci=site.out / "other-rules")
    assert "opt/venv/by-other-rules" in names_in(site.out / "other-rules", built)


def test_a_killed_build_leaves_nothing_that_the_next_one_takes(site, first):
    stack = site.stack(site.extra("slow", {"slow.py": "x = [1, 2]\n" * 30_000}), name="direct-killed")
    command = [*COMMAND, *site.flags(stack), "--oci", site.out / "images"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        while not list(site.out.glob("cache/envbuild-cache/builds/*/tmp*")) and process.poll() is None:
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
    assert os.listdir(site.out / "cache/envbuild-cache/builds")
    assert "direct-killed" not in (site.out / "images/index.json").read_text()
    again = site.build(stack, oci=site.out / "images")
    assert_cache_is_sound(site)
    assert again.digest == site.build(stack, oci=site.out / "images", no_cache=True).digest


def test_a_full_disk_is_named_and_leaves_no_blob(site, first, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", tmp_path], check=True)
    try:
        root = tmp_path / "envbuild-cache"
        root.mkdir()
        (root / "bases").symlink_to(site.out / "cache/envbuild-cache/bases")
        flags = [*site.flags(site.stack()), "--oci", site.out / "images", "--json"]
        for more in ((), ("--no-disk-check",)):
            run = envbuild(*flags, *more, env={"ENVBUILD_CACHE_DIR": tmp_path})
            assert (run.code, run.json["error"]["code"]) == (3, "disk-full"), run.stderr
        assert all(digest_of(blob.read_bytes())[7:] == blob.name for blob in (root / "blobs").iterdir())
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_registry_that_dies_gets_no_tag_and_the_next_push_completes(site, first, registry):
    class Killing(Progress):
        def work(self, label, total):
            registry.stop()
            return super().work(label, total)

    options = {"base_image": f"{registry.host}/base:1", "push": f"{registry.host}/dying"}
    try:
        with pytest.raises(EnvbuildError, match=f"Cannot use the registry {registry.host}"):
            site.build(progress=Killing(), **options)
    finally:
        registry.start()
    assert registry.tags("dying") == []
    digest = site.build(**options).digest
    assert digest_of(registry.get(f"dying/manifests/{digest}").content) == digest


def test_a_folder_with_other_files_is_not_written_to(site, tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(EnvbuildError, match="neither empty nor an OCI folder"):
        site.build(oci=tmp_path)
    assert os.listdir(tmp_path) == ["mine"]
