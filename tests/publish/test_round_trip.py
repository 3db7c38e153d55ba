"""From a fleet file to a server that was pulled by digest, with a real engine, registry and model.

The stack has one package from an index that wants a token, so its image is no other test's.
"""

import json
import os
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import docker.errors
import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from envbuild.image import daemon
from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
from envbuild.progress import SILENT
from envbuild.publish.run import REPORT_TYPE
from envbuild.publish.sbom import SBOM_TYPE
from tests.support.cli import COMMAND, envbuild
from tests.support.index import LocalIndex
from tests.support.registry import PASSWORD, LocalRegistry
from tests.support.wheel import build_wheel

pytestmark = [pytest.mark.container, pytest.mark.index, pytest.mark.large]

TOKEN = "index-token-0815"


@pytest.fixture
def team(tmp_path, mlx_image):
    """A folder with a fleet file, a registry that wants a password, and a log of all that was printed."""
    with (
        LocalIndex(login=("ci", TOKEN)) as index,
        LocalRegistry(tmp_path / "registry", password=True) as registry,
    ):
        index.add(build_wheel(tmp_path, "envbuild-test-plugin"))
        out, repository = tmp_path / "team", f"{registry.host}/ml/serving"
        out.mkdir()
        (out / "envbuild.toml").write_text(
            f'gpus = ["cpu"]\nextras = ["envbuild-test-plugin"]\nregistry = "{repository}"\n'
        )
        env = {"DOCKER_CONFIG": registry.login(tmp_path / "login"), "UV_INDEX": index.url_with_login}
        team = SimpleNamespace(
            out=out, registry=registry, repository=repository, env=env, printed="", images=[]
        )

        def run(*arguments, code=0, stdin=None, **more_env):
            done = envbuild(*arguments, "--json", cwd=out, env=env | more_env, stdin=stdin)
            team.printed += done.stdout + done.stderr
            assert done.code == code, done.stderr
            return done.json.get("results", [done.json])[0]

        team.run = run
        yield team
        for image in reversed(team.images):
            with suppress(docker.errors.NotFound):
                daemon.client().images.remove(image, force=True)


def publish_while_the_registry_stops(team):
    with subprocess.Popen(
        [*COMMAND, "publish", "--json"], cwd=team.out, env=os.environ | team.env, stdout=subprocess.PIPE
    ) as publish:
        while not any(team.registry.storage.glob("docker/registry/v2/repositories/ml/serving/_uploads/*")):
            assert publish.poll() is None
            time.sleep(0.05)
        team.registry.stop()
        [result] = json.load(publish.stdout)["results"]
    team.registry.start()
    return publish.returncode, result


def run_the_job(team, stack, reference):
    """What a kubelet would do with the Job: mount its ConfigMap and its claim, and run its command."""
    [job] = team.run("job", stack, "--image", reference, "--model-claim", "models", "--model", "small")[
        "jobs"
    ]
    batch, config_map = yaml.safe_load_all((team.out / job["file"]).read_text())
    [container] = batch["spec"]["template"]["spec"]["containers"]
    paths = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    mounts = {
        f"{paths['models']}/small/{f.name}": f.resolve()
        for f in fetch_model(PINNED_EXAMPLE, SILENT).folder.iterdir()
        if f.is_file()
    }
    for name, text in config_map["data"].items():
        mounts[f"{paths['checks']}/{name}"] = path = team.out.parent / name
        path.write_text(text)
    flags = ["--rm", "--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--entrypoint="]
    flags += [f"--volume={host}:{inside}:ro" for inside, host in mounts.items()]
    command = ["docker", "run", *flags, container["image"], *container["command"]]
    return subprocess.run(
        command, env=os.environ | team.env, capture_output=True, text=True, timeout=1200
    ).stdout


def test_make_build_verify_publish_pull_and_serve_again(team, build_args):
    engine, registry = daemon.client(), team.registry
    stack = team.run("make")["stack"]
    built = team.run("build", *build_args)
    own_id = daemon.local_image(built["image"]).docker_id
    team.images.append(own_id)
    assert team.run("publish", code=1)["error"]["code"] == "not-verified"
    assert team.run("verify", *build_args)["level"] == "served"

    container = engine.containers.create(own_id)
    team.images.append(container.commit(*built["image"].rsplit(":", 1), changes="ENV CHANGED=1").id)
    container.remove()
    assert team.run("publish", code=1)["error"]["code"] == "image-changed"
    engine.api.tag(own_id, *built["image"].rsplit(":", 1))
    engine.images.remove(team.images.pop(), noprune=True)
    assert (
        team.run("publish", code=3, DOCKER_CONFIG=registry.login(team.out.parent / "wrong", "wrong"))[
            "error"
        ]["code"]
        == "registry-login"
    )

    catalogue = team.out / "catalogue.json"
    catalogue.write_text(before := '{"format": 1, "cells": [], "images": []}')
    code, result = publish_while_the_registry_stops(team)
    assert (code, result["reference"], catalogue.read_text()) == (3, None, before)
    assert registry.tags("ml/serving") == []

    published = team.run("publish")
    reference, (tag,) = published["reference"], published["tags"]
    digest = registry.get(f"ml/serving/manifests/{tag}").headers["Docker-Content-Digest"]
    assert (reference, tag) == (f"{team.repository}@{digest}", f"{stack}-{built['stack_id'][:12]}")
    assert [cell["reference"] for cell in json.loads(catalogue.read_text())["cells"]] == [reference]
    attached = dict(registry.attachments("ml/serving", digest))
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(attached[SBOM_TYPE]) is None
    assert "envbuild-test-plugin" in attached[SBOM_TYPE]
    assert json.loads(attached[REPORT_TYPE])["image_id"] == built["image_id"]

    engine.images.remove(own_id, force=True)
    assert daemon.local_image(own_id) is daemon.local_image(reference) is None
    again = team.run("job", "--read", "-", stdin=run_the_job(team, stack, reference))
    assert (again["level"], again["image_id"], again["stand_in_base"]) == ("served", built["image_id"], True)
    promoted = team.run(
        "publish",
        stack,
        "--image",
        reference,
        "--report",
        again["report"],
        "--to",
        f"{registry.host}/release",
    )
    assert promoted["reference"] == f"{registry.host}/release@{digest}"

    written = [path.read_text() for path in team.out.rglob("*") if path.is_file()]
    config = registry.get(f"ml/serving/blobs/{built['image_id']}").text
    for text in (team.printed, config, *attached.values(), *written):
        assert TOKEN not in text
        assert PASSWORD not in text
