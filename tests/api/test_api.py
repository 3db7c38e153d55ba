"""`envbuild.api`, where no container is needed."""

import importlib
import json
import subprocess
import sys

import msgspec
import pytest

from envbuild import api
from envbuild.cli.app import COMMANDS
from envbuild.stack.context import STACK_ID_LABEL
from tests.support.cli import envbuild
from tests.support.demo_matrix import NEW, write_matrix, write_report
from tests.support.registry import LocalRegistry, push_small_image
from tests.support.serving import fake_server


@pytest.fixture(scope="module")
def overlay(tmp_path_factory):
    return write_matrix(tmp_path_factory.mktemp("demo"))


@pytest.fixture
def stack(overlay, tmp_path):
    return api.make("A100", engine="demo", matrices=[overlay], out=tmp_path).stack


def test_every_command_has_its_function_and_every_name_resolves():
    assert set(COMMANDS) <= set(api.__all__) <= set(dir(api))
    assert all(callable(getattr(api, name)) for name in api.__all__)
    assert not hasattr(api, "mkae")


def test_a_misspelt_keyword_is_refused(tmp_path):
    with pytest.raises(TypeError, match="drvier"):
        api.make("cpu", drvier="580", out=tmp_path)


def test_making_a_stack_loads_no_container_or_network_library(tmp_path):
    program = "import sys; from envbuild import api; api.make('cpu'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert "envbuild.make.run" in loaded
    assert not {"docker", "requests", "typer"} & set(loaded)


def test_a_shipped_cell_loads_nothing_of_the_other_answers(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "envbuild", "make", "--gpu", "sm_120"]
    log = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True).stderr
    loaded = {line.rpartition("| ")[2].strip().removeprefix("envbuild.") for line in log.splitlines()}
    assert "make.shipped" in loaded
    assert not {"models.load", "rules.linkage", "resolve.search", "cli.build", "cli.verify", "rich"} & loaded
    assert not {"verify.options", "stack.report", "models.source", "api.options", "packaging.utils"} & loaded


@pytest.mark.parametrize("module", ["catalog.engine", "catalog.advisory", "stack.record", "cli.make"])
def test_annotations_that_every_make_reads_are_not_postponed(module):
    """msgspec and typer would compile each from its text, which takes a twentieth of the command's time."""
    assert not hasattr(importlib.import_module(f"envbuild.{module}"), "annotations")


def test_the_matrix_has_the_commands_cells(overlay, tmp_path):
    cells = api.matrix("A100", engine="demo", matrices=[overlay], out=tmp_path).cells
    flags = ("--gpu", "A100", "--engine", "demo", "--matrices", overlay, "--json")
    assert msgspec.to_builtins(list(cells)) == envbuild("matrix", *flags, cwd=tmp_path).json["cells"]
    assert NEW in [cell.stack for cell in cells]


def test_a_stack_is_taken_by_value_name_or_path(stack, tmp_path):
    forms = (stack, NEW, stack.record_file)
    (exported,) = {api.export(form, format="venv", out=tmp_path) for form in forms}
    assert str(stack.lockfile) in " ".join(exported.commands)


def test_refresh_names_what_is_missing(tmp_path):
    with pytest.raises(api.Refusal) as caught:
        api.refresh(check=True, engines="mlx", out=tmp_path)
    assert caught.value.code == "stale"
    assert "mlx-x86_64.json is missing" in caught.value.message


def test_bad_choices_are_input_errors(stack):
    calls = [
        lambda: api.verify(stack, require="inspected"),
        lambda: api.publish(stack, to="127.0.0.1:1/serving", require="serve"),
        lambda: api.export(stack, format="conda"),
        lambda: api.refresh(check=True, upgrade=True),
    ]
    for call in calls:
        with pytest.raises(api.InputError) as caught:
            call()
        assert caught.value.code == "usage"


def test_the_cache_is_counted_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path))
    root = api.cache().path
    (root / "facts").mkdir(parents=True)
    (root / "facts" / f"{'a' * 64}.v1").write_bytes(b"12345")
    held = api.cache()
    assert held == api.cache(clear=True)
    assert (held.path, held.facts, held.pages, held.size) == (root, 1, 0, 5)
    assert api.cache().facts == 0


def test_a_running_server_is_checked(tmp_path):
    with fake_server() as url:
        verified = api.verify_url(url, out=tmp_path)
    assert {check.status for check in verified.report.checks} == {"passed"}
    assert json.loads(verified.path.read_text())["url"] == verified.report.url


def test_a_candidate_gets_jobs_and_is_published_only_with_a_report(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with LocalRegistry(tmp_path / "registry") as registry:
        candidates, to = f"{registry.host}/candidates", f"{registry.host}/serving"
        manifest = push_small_image(candidates, "c", {STACK_ID_LABEL: stack.record.stack_id})
        jobs = api.job(stack, image=f"{candidates}:c", gpus="A100", out=tmp_path)
        assert f"{candidates}@{manifest.digest}" in jobs.files["sm_80"].read_text()

        with pytest.raises(api.Refusal, match="sm_80 is unverified"):
            api.publish(stack, to=to, image=jobs.image, gpus="A100", out=tmp_path)
        write_report(tmp_path, stack.record, {"sm_80": "served"}, jobs.image_id)
        published = api.publish(stack, to=to, image=jobs.image, gpus="A100", tags="stable", out=tmp_path)
        assert published.image.reference == f"{to}@{manifest.digest}"
        assert "stable" in registry.tags("serving")
