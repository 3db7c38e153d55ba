"""What is decided before and after a builder runs. None of it needs a container engine."""

import pytest

from envbuild.errors import InputError
from envbuild.image.bases import build_arguments
from envbuild.image.builder import build_failure
from envbuild.image.disk import layers_label, new_bytes
from envbuild.stack.context import seal
from envbuild.stack.store import write_stack
from tests.support.cli import envbuild
from tests.support.drafts import draft, pin, runtime

DIGEST = "sha256:" + "a" * 64
DEFAULT = "docker.io/library/python:3.12-bookworm"


def test_build_arguments_carry_the_digests_of_bases_toml(tmp_path):
    record = draft(base_image=DEFAULT, runtime=runtime(toolkit_image="toolkit:12"))
    path = tmp_path / "lockfiles/bases.toml"
    path.parent.mkdir()
    path.write_text(f'format = 1\n[digests]\n"{DEFAULT}" = "{DIGEST}"\n')
    assert build_arguments(record, tmp_path) == {"BASE": f"{DEFAULT}@{DIGEST}", "TOOLKIT": "toolkit:12"}
    for text, message in (("format = 2", "Upgrade"), ('format = 1\ndigests = {a = "latest"}', "bases.toml")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            build_arguments(record, tmp_path)


def test_only_layers_that_no_image_has_count_against_the_disk():
    old = draft(pin("torch", "torch", unpacked=1000), pin("demo", "engine", unpacked=100))
    new = draft(pin("torch", "torch", unpacked=1000), pin("demo", "engine", "2.0", unpacked=100))
    assert [new_bytes(new, [layers_label(r) for r in had]) for had in ([], [old], [old, new])] == [
        1155,
        105,
        0,
    ]


@pytest.mark.parametrize(
    ("line", "code", "exit_code"),
    [
        ("write /opt/venv/x: no space left on device", "disk-full", 3),
        ("  Hash mismatch for `demo==1.0`", "hash-mismatch", 1),
        ("Caused by: invalid peer certificate: UnknownIssuer", "index-unreachable", 3),
        ("Caused by: dns error: failed to lookup address", "index-unreachable", 3),
        ("ERROR: No matching distribution found for uv==1", "wheel-missing", 3),
        ("#7 1.2 envbuild: the base image lacks gti, which apt could not install.", "build-failed", 1),
        ("something new", "build-failed", 3),
    ],
)
def test_a_failed_build_names_its_cause(line, code, exit_code):
    error = build_failure("buildah", ["Setting up ca-certificates (2023) ...", "STEP 3/9: RUN", line])
    assert (error.code, error.exit_code) == (code, exit_code)
    assert line[-12:] in error.message


@pytest.mark.parametrize(
    ("flags", "code", "exit_code"),
    [
        ([], "no-container-engine", 3),
        (["--builder", "kaniko"], "bad-builder", 2),
        (["--push", "host/repo:tag"], "bad-repository", 2),
        (["--push", "team/serving"], "bad-repository", 2),
        (["--push", "127.0.0.1:5000/serving"], "no-container-engine", 3),
        (["--wheels", "."], "wheel-missing", 2),
    ],
)
def test_build_fails_early_with_the_contracts_keys(tmp_path, flags, code, exit_code):
    name = write_stack(seal(draft()), tmp_path).record.name
    run = envbuild(
        "build", name, "--json", *flags, cwd=tmp_path, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}
    )
    assert (run.code, run.json["error"]["code"]) == (exit_code, code)
    assert (run.json["stack"], run.json["image"], run.json["image_id"]) == (name, None, None)
    assert len(run.stderr.splitlines()) == 1
