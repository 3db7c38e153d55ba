"""Bases that are not as a build would like them: with an environment, with no bytecode, or damaged."""

import os
import py_compile
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from envbuild import api
from envbuild.errors import InputError
from envbuild.image import daemon
from envbuild.image.direct.base import SourceImage, from_docker
from envbuild.image.direct.ready import NeedsDockerfile, prepare
from envbuild.image.direct.store import open_store
from envbuild.image.direct.unpacked import unpacked_base
from envbuild.image.wheelhouse import download
from envbuild.index.settings import load_settings
from envbuild.oci.image import Image, canonical_json
from envbuild.oci.layer import LayerWriter
from envbuild.progress import SILENT
from envbuild.stack import recipe
from envbuild.stack.context import seal
from envbuild.stack.store import write_stack
from envbuild.stack.templates.install import lacking_bytecode
from tests.support.alike import assert_alike
from tests.support.drafts import draft, pin_of
from tests.support.wheel import build_wheel

DAMAGE = {
    "empty listing": ": > listing.json",
    "no listing": "rm listing.json",
    "edited listing": "sed -i s/usr/var/ listing.json",
    "no files": "rm -r root",
    "lost file": "rm root/usr/python/os.py",
    "other bytes": "echo b > root/usr/python/os.py; touch -d @0 root/usr/python/os.py",
    "other time": "touch root/usr/python/os.py",
    "other mode": "chmod 600 root/usr/python/os.py",
    "added file": "touch root/usr/python/sitecustomize.py",
    "other link": "ln -sf elsewhere root/usr/python/link",
    "a file in its place": 'rm -r "$PWD"; touch "$PWD"',
}
STARTS_WITHOUT_COMPILING = "! python -Bv -c 'import asyncio, ssl' 2>&1 | grep 'code object from /.*\\.py$'"


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_an_unpacked_base_is_mended(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path))
    with open_store() as store:
        with store.new_blob() as sink:
            writer = LayerWriter(sink)
            writer.add_file("/usr/python/os.py", b"a\n")
            writer.add_link("/usr/python/link", "os.py")
            layer = writer.finish()
            store.keep(sink)
        config = canonical_json(
            {"architecture": "amd64", "os": "linux", "rootfs": {"diff_ids": [layer.diff_id]}}
        )
        fetched = []
        source = SourceImage("base", Image(config, (layer.descriptor,)), fetched.append)
        first = unpacked_base(source, store, SILENT)
        assert (unpacked_base(source, store, SILENT), len(fetched)) == (first, 1)
        subprocess.run(DAMAGE[damage], shell=True, cwd=first.folder.parent, check=True)
        assert (unpacked_base(source, store, SILENT), len(fetched)) == (first, 2)
        assert (unpacked_base(source, store, SILENT), len(fetched)) == (first, 2)
        assert (first.folder / "usr/python/link").read_text() == "a\n"


def test_only_modules_with_no_usable_bytecode_lack_it(tmp_path):
    for name in ("none", "timed", "stale", "hashed", "site-packages/other", "test/test_os"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text("")
    modes = py_compile.PycInvalidationMode
    for name, mode in {
        "timed": modes.TIMESTAMP,
        "stale": modes.TIMESTAMP,
        "hashed": modes.CHECKED_HASH,
    }.items():
        py_compile.compile(tmp_path / f"{name}.py", invalidation_mode=mode)
    os.utime(tmp_path / "stale.py", (0, 0))
    tag = sys.implementation.cache_tag
    assert [path.stem for path in lacking_bytecode(tmp_path, tag)] == ["none", "stale"]
    assert [path.stem for path in lacking_bytecode(tmp_path, tag, False)] == ["none", "stale", "timed"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Builds a stack of one package, which has the stack's name."""
    out = tmp_path_factory.mktemp("bases")
    download(replace(draft(), wheels=()), out / "wheels", load_settings())
    images = []

    def build(name, base, builder, number=recipe.RECIPE):
        record = draft(pin_of(build_wheel(out / "wheels", name), "engine"), name=name, base_image=base)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(recipe, "RECIPE", number)
            stack = write_stack(seal(record), out)
        built = api.build(stack, builder=builder, wheels=out / "wheels", out=out).built
        assert built.builder.startswith("direct") == (builder == "direct")
        images.append(built.docker_id)
        return built

    yield build
    subprocess.run(["docker", "rmi", "--force", *reversed(images)], capture_output=True)
    shutil.rmtree(out)


@pytest.fixture(scope="module")
def earlier(build, base_image):
    """An image of the first recipe, whose standard library has no usable bytecode."""
    built = build("earlier", base_image, "direct", number=1)
    assert shell(built, STARTS_WITHOUT_COMPILING)[0] != 0
    return built.image


def shell(built, script):
    with daemon.container(built.docker_id, entrypoint=["sh", "-ec", script], network_mode="none") as running:
        return running.wait()["StatusCode"], running.logs().decode()


@pytest.mark.container
def test_both_builders_replace_an_earlier_images_environment_and_compile_the_standard_library(build, earlier):
    images = [build("later", earlier, builder) for builder in ("docker", "direct")]
    script = "python -m pip freeze | cut -d= -f1 | cut -d' ' -f1; grep -c ^envbuild: /etc/passwd"
    for image in images:
        assert shell(image, f"{script}; {STARTS_WITHOUT_COMPILING}") == (0, "later\n1\n")
    assert_alike(*(image.docker_id for image in images))
    third = build("third", images[1].image, "direct")
    steps = [step["CreatedBy"] for step in daemon.api().history(third.docker_id)]
    assert steps.count("the standard library's bytecode") == 1


@pytest.mark.container
def test_a_stack_of_the_first_recipe_never_mixes_with_the_bases_environment(build, earlier):
    built = build("stored", earlier, "direct", number=1)
    assert shell(built, "python -c 'import stored'; ! python -c 'import earlier' 2>/dev/null") == (0, "")
    with pytest.raises(InputError, match="`envbuild make` brings"):
        build("stored", earlier, "docker", number=1)


@pytest.mark.container
def test_with_no_sandbox_the_bases_python_is_left_to_the_dockerfile(base_image, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("envbuild.sandbox.run.refusal", lambda _mechanism: "Operation not permitted")
    with open_store() as store, pytest.raises(NeedsDockerfile, match="cannot confine a program"):
        source = from_docker(base_image, daemon.local_image(base_image), store)
        prepare(source, recipe.image_spec(draft()), store, SILENT)
    shutil.rmtree(tmp_path)
