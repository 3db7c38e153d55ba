"""`verify --require rehearsed` on an image of a tiny engine with the real CUDA runtime."""

import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from envbuild.formats import to_toml
from envbuild.image import daemon
from envbuild.image.build import describe_image
from envbuild.image.direct.adding import add_layer
from envbuild.image.volumes import LABEL, remove_stale_volumes
from envbuild.progress import SILENT
from envbuild.stack.record import Pin, Runtime, Support
from envbuild.stack.report import read_reports
from envbuild.stack.store import find_stack
from envbuild.verify.options import parse_options
from envbuild.warm.collect import check_warm, warm_up
from tests.support.cli import envbuild
from tests.support.serving import FAKE_SERVER, fake_record
from tests.support.wheel import build_wheel

pytestmark = [pytest.mark.container, pytest.mark.index]

SITE = "/opt/venv/lib/python3.12/site-packages"
COMMAND = ("python", "-m", "tiny", "--port", "8000")


@pytest.fixture(scope="module")
def tiny(base_image, toolkit, programs, tmp_path_factory):
    """The stack's record and its image."""
    folder = tmp_path_factory.mktemp("tiny")
    (runtime,) = toolkit.glob("nvidia_cuda_runtime-*.dist-info")
    files = {
        "tiny/__main__.py": Path(__file__).with_name("engine.py").read_text(),
        "tiny/server.py": FAKE_SERVER.read_text(),
        **{f"tiny/{name}": (programs / name).read_bytes() for name in ("ptx_80", "sm_90")},
    }
    for row in (runtime / "RECORD").read_text().splitlines():
        if (path := row.partition(",")[0]).startswith("nvidia/"):
            files[path] = (toolkit / path).read_bytes()
    wheel = build_wheel(folder, "tiny", files=files)
    record = replace(
        fake_record({"sm_90": Support(min_driver=595)}),
        cuda="13.2",
        runtime=Runtime(COMMAND, ("--model", "{model}"), 8000, "/health"),
        wheels=(Pin("tiny", "1.0", wheel.name, "0" * 64, 1, 1, "engine"),),
    )
    record_file = folder / f"{record.name}.toml"
    record_file.write_text(to_toml(record))

    script = f"python -m venv --without-pip /opt/venv; python -m zipfile -e /mnt/{wheel.name} {SITE}"
    options = {"entrypoint": ["sh", "-ec", f"{script}; mkdir -m 777 /home/envbuild"], "network_mode": "none"}
    with daemon.container(base_image, volumes=[f"{folder}:/mnt:ro"], **options) as container:
        assert container.wait()["StatusCode"] == 0, container.logs()
        config = {
            "Entrypoint": COMMAND,
            "Env": ["PATH=/opt/venv/bin:/usr/bin:/bin", "HOME=/home/envbuild", "USER=envbuild"],
            "Labels": {"io.envbuild.stack-id": record.stack_id},
        }
        image = container.commit(conf=config).id
    yield record_file, image
    subprocess.run(["docker", "image", "rm", image], check=True, capture_output=True)
    remove_stale_volumes()
    assert not daemon.client().volumes.list(filters={"label": f"{LABEL}={image}"})


@pytest.fixture
def rehearse(tiny, tmp_path):
    record_file, image = tiny
    options = ("--image", image, "--gpu", "H20", "--require", "rehearsed", "--out", tmp_path)
    return lambda *more: envbuild("verify", record_file, *options, *more)


def test_an_engine_is_rehearsed_and_what_it_compiled_is_kept(rehearse, tmp_path):
    run = rehearse("--json")
    assert (run.code, run.json["levels"]) == (0, {"sm_90": "rehearsed"}), run.stderr
    (first,) = run.json["rehearsals"]
    assert (first["card"], first["driver"], first["downloads"]) == ("NVIDIA H20", "595", [])
    assert first["libraries"] == [{"library": "/tmp/ptx_80", "kernels": 1, "from_ptx": 1}]
    assert [entry["module"] for entry in first["compiled"]] == ["kept"]
    sources = {check["name"]: check["source"] for check in run.json["checks"]}
    assert (sources["installed-files"], sources["serve-command"]) == ("image", "simulator")
    (report,) = read_reports(tmp_path)
    assert (report.gpu_name, report.servings) == (None, ())

    # The same volume, and a call that the simulator lacks.
    run = rehearse("--json", "--env", "CASE=sm_90 array")
    assert (run.code, run.json["error"]["code"], run.json["level"]) == (3, "inconclusive", "loaded")
    assert "cudaMallocArray, called by /tmp/sm_90" in run.stderr
    assert run.json["rehearsals"][0]["compiled"] == []


def test_an_engine_that_steps_and_never_answers_is_inconclusive(rehearse):
    run = rehearse("--json", "--env", "FAULT=hang")
    assert (run.code, run.json["error"]["code"]) == (3, "inconclusive")
    assert "without producing the tokens of a reply" in run.stderr


def test_a_driver_below_the_minimum_is_tried(rehearse):
    run = rehearse("--driver", "580")
    assert run.code == 1
    assert (
        "unsupported toolchain: /tmp/ptx_80, kernel _Z7add_onePi (it holds PTX 9.2 for sm_80)" in run.stderr
    )
    assert "On a simulated NVIDIA H20 with driver 580" in run.stdout


def test_a_warm_image_starts_for_another_user_with_no_compiler_and_no_tuning(tiny, catalog, tmp_path):
    record_file, image = tiny
    stack, options = find_stack(str(record_file), tmp_path), parse_options(gpus=["H20"])
    cold = replace(describe_image(image, stack.record), image="localhost/envbuild:tiny")
    warmed = warm_up(stack, cold, options, tmp_path / "layer.tar", catalog)
    assert (warmed.files, warmed.starts[0].nvcc_runs) == (2, 1)
    tag = add_layer(cold, warmed.tar, "warm", {}, SILENT)
    try:
        (start,) = check_warm(stack, describe_image(tag, stack.record), options, catalog)
    finally:
        subprocess.run(["docker", "image", "rm", "--no-prune", tag], check=True, capture_output=True)
    assert (start.simulated, start.nvcc_runs) == (True, 0)
