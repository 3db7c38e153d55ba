"""`verify` on the real mlx image, with the real model, and with each of them broken."""

import json
import shutil
import signal
import subprocess
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from envbuild.formats import to_toml
from envbuild.image import daemon
from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
from envbuild.progress import SILENT
from envbuild.stack.report import read_reports
from envbuild.stack.store import load_sealed, write_stack
from tests.support.cli import COMMAND, envbuild
from tests.support.serving import FAKE_SERVER

pytestmark = pytest.mark.container


@pytest.fixture
def mark(tmp_path):
    """Options that mark this test's containers. None of them may be left at its end."""
    variable = f"TEST={tmp_path}"

    def marked():
        containers = daemon.client().containers.list(all=True, ignore_removed=True)
        return [c for c in containers if variable in c.attrs["Config"]["Env"]]

    yield ["--env", variable], marked
    assert marked() == []


@pytest.fixture
def arguments(mlx_stack, mlx_image, tmp_path, mark):
    def words(*more, image=mlx_image.image, record=mlx_stack.record_file):
        return ["verify", record, "--image", image, "--out", tmp_path, *mark[0], *more]

    return words


@pytest.fixture
def model(tmp_path):
    """The default model, to damage. As in a fresh fine-tune, only its owner can read the weights."""
    folder = shutil.copytree(fetch_model(PINNED_EXAMPLE, SILENT).folder, tmp_path / "tuned")
    (folder / "model.safetensors").chmod(0o600)
    yield folder
    shutil.rmtree(folder)


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def failed(run):
    assert run.code == 1, run.stderr
    return {check["name"]: check for check in run.json["checks"] if check["status"] == "failed"}


def test_make_builds_an_image_that_answers_paris(build_args, mlx_image, tmp_path):
    run = envbuild("make", "--gpu", "cpu", "--verify", *build_args, "--out", tmp_path, "--json")
    assert run.code == 0, run.stderr
    (report,) = read_reports(tmp_path)
    assert report.levels == {"cpu": "served"}
    assert daemon.local_image(report.image_id).labels["io.envbuild.stack-id"] == run.json["stack_id"]
    checks = {check.name: check for check in report.checks}
    assert {check.status for check in report.checks} == {"passed"}
    assert "Paris" in checks["answer"].detail and "UID 54321" in checks["any-user"].detail
    assert checks["long-generation"].detail.startswith("128 tokens")
    (junit,) = (tmp_path / "reports").glob("*.xml")
    assert len(ElementTree.parse(junit).findall(".//testcase")) == len(checks)


def test_a_wrong_stop_token(arguments, model):
    for name in ("config.json", "generation_config.json"):
        edit(model / name, eos_token_id=0)
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        edit(model / name, eos_token="<|endoftext|>")
    run = envbuild(*arguments("--model", model, "--json"))
    assert list(failed(run)) == ["stop-token", "clean-text"]
    assert "<|im_end|>" in failed(run)["clean-text"]["detail"]
    assert run.json["levels"] == {"cpu": "loaded"}


@pytest.mark.large
def test_weights_that_do_not_fit_the_config(arguments, model):
    edit(model / "config.json", intermediate_size=1024)
    assert "Expected shape" in failed(envbuild(*arguments("--model", model, "--json")))["health"]["detail"]


@pytest.mark.parametrize("damage", ["auto_map", "cut"])
def test_a_broken_folder_is_refused_before_any_container(arguments, model, damage):
    if damage == "auto_map":
        edit(model / "config.json", auto_map={"AutoConfig": "configuration_tuned.TunedConfig"})
    else:
        with (model / "model.safetensors").open("r+b") as weights:
            weights.truncate(1 << 20)
    run = envbuild(*arguments("--model", model, "--json"))
    assert ("configuration_tuned.py" if damage == "auto_map" else "model.safetensors") in run.stderr
    assert (list(failed(run)), run.json["image_id"]) == (["checkpoint"], None)


@contextmanager
def changed_image(image, script, entry_point=None):
    """The image after a shell script, with its labels."""
    with daemon.container(image.docker_id, entrypoint=["sh", "-ec", script], user="0") as container:
        assert container.wait()["StatusCode"] == 0, container.logs()
        changed = container.commit(conf={"Entrypoint": entry_point or image.entry_point})
    try:
        yield changed.id
    finally:
        daemon.client().images.remove(changed.id)


def test_a_removed_library_and_no_compiler(arguments, mlx_stack, mlx_image, tmp_path):
    stack = write_stack(load_sealed(mlx_stack), tmp_path)
    needs_c = replace(stack.record, runtime=replace(stack.record.runtime, compilers=("c",)))
    stack.record_file.write_text(to_toml(needs_c))
    with changed_image(mlx_image, "rm /usr/bin/gcc /opt/venv/lib/*/site-packages/mlx/lib/libmlx.so") as image:
        run = envbuild(*arguments("--json", image=image, record=stack.record_file))
    checks = failed(run)
    assert "libmlx.so is missing" in checks["installed-files"]["detail"]
    assert "no C compiler" in checks["c-compiler"]["detail"]
    assert [cause["code"] for cause in checks["native-libraries"]["causes"]] == ["missing-library"]
    assert run.json["level"] == "inspected"


def test_what_is_verified_is_the_images_own_entry_point(arguments, mlx_image):
    with changed_image(mlx_image, "true", ["python", "-c", "print(1)"]) as image:
        run = envbuild(*arguments("--json", image=image))
    assert (list(failed(run)), run.json["level"]) == (["serve-command"], "inspected")
    assert failed(run)["serve-command"]["log"] == "1"


def test_an_image_of_another_stack_is_refused(arguments, base_image):
    run = envbuild(*arguments("--json", image=base_image))
    assert (run.code, run.json["error"]["code"]) == (1, "wrong-image")


def test_no_container_engine(arguments, tmp_path):
    run = envbuild(*arguments("--json"), env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert (run.code, run.json["error"]["code"], run.json["levels"]) == (3, "no-container-engine", None)


@pytest.fixture
def with_fault(model):
    """Options that put the fake server in the engine's place. Only `served` mounts the model's folder."""
    shutil.copy(FAKE_SERVER, model / "mlx_lm.server")
    (model / "mlx_lm.server").chmod(0o755)
    return lambda fault: [
        "--model",
        model,
        "--env",
        "PATH=/models/tuned:/opt/venv/bin",
        "--env",
        f"FAULT={fault}",
    ]


def test_death_by_sigfpe_shows_the_check_the_log_the_signal_and_the_cause(arguments, with_fault):
    run = envbuild(*arguments(*with_fault("sigfpe")))
    assert run.code == 1
    assert "failed `answer` on cpu: the server was ended by SIGFPE" in run.stderr
    assert "| Fatal Python error: Floating" in run.stdout and "division by zero" in run.stdout


def test_ctrl_c_during_a_hang_leaves_no_container(arguments, with_fault, mark, tmp_path):
    command = [*COMMAND, *map(str, arguments(*with_fault("hang")))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("model-list" in line for line in process.stderr)
        (container,) = mark[1]()
        assert container.attrs["HostConfig"]["NetworkMode"] == "none"
        assert not any(mount["RW"] for mount in container.attrs["Mounts"])
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert read_reports(tmp_path) == []


def test_the_time_limit_ends_the_run(arguments):
    run = envbuild(*arguments("--timeout", "0.01", "--json"))
    assert "time limit" in next(iter(failed(run).values()))["detail"]
    assert run.json["level"] == "inspected"
