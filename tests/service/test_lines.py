"""The lines that a person pastes into a shell."""

import csv
import json
import shlex
from pathlib import Path

from envbuild import api
from envbuild.hardware.arch import CPU, Arch
from envbuild.service.lines import docker_run_line, docker_run_lines, example_lines, shell_line
from envbuild.stack.record import Support
from tests.support.cli import envbuild
from tests.support.drafts import draft, runtime
from tests.support.models import model_folder

AWKWARD = "$(touch oops); 'x'"
TURING = Support(serve_args=("--dtype", "half", AWKWARD), env={"A": AWKWARD})


def test_the_run_line_has_that_gpus_flags_and_keeps_text_as_text(catalog):
    archs = {"sm_75": TURING, "sm_80": Support(), "sm_90": Support()}
    record = draft(cuda="13.0", archs=archs, runtime=runtime(model_args=("--model", "{model}")))
    lines = docker_run_lines(record, "image", (), catalog)
    assert list(lines.values()) == [[Arch(75)], [Arch(80), Arch(90)]]
    line = next(iter(lines))
    assert "--gpus all --shm-size 16g -p 127.0.0.1:8000:8000 -v envbuild-models:" in line
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert shlex.split(line)[-7:] == [f"A={AWKWARD}", "image", "--model", model, "--dtype", "half", AWKWARD]
    assert "--gpus" not in "".join(docker_run_lines(draft(), "image", [CPU], catalog))


def test_an_environments_line_has_that_gpus_flags_and_variables(catalog):
    record = draft(
        archs={"sm_75": Support(serve_args=("--half",), env={"BACKEND": "a b"}), "sm_90": Support()}
    )
    lines = example_lines(record, (), catalog, lambda launch: shell_line(launch, Path("bin/activate")))
    (old, old_archs), (new, _) = lines.items()
    assert old_archs == [Arch(75)]
    assert old == new.replace("&& ", "&& BACKEND='a b' ") + " --half"


def test_a_folder_of_any_name_is_mounted(tmp_path):
    folder = model_folder(tmp_path / 'step:100, "best"', "Qwen3-8B-AWQ")
    words = shlex.split(docker_run_line(api.make(["H100"], model=folder, write=False).model.launch, "image"))
    (fields,) = csv.reader([words[words.index("--mount") + 1]])
    inside = words[words.index("image") + 1]
    assert fields == ["type=bind", f"source={folder}", f"destination={inside}", "readonly"]
    assert ":" not in inside


def test_no_secret_is_printed(tmp_path):
    folder, key, password = model_folder(tmp_path / "m", "Qwen3-8B-AWQ"), "k3y" * 4, "pa55" * 4
    own = ("--serve-arg", f"--api-key {key}", "--env", f"DB_PASS={password}", "--env", "A=1")
    done = envbuild("make", "--gpu", "H100", "--model", folder, *own, "--json", "--out", tmp_path)
    assert key not in done.stdout and password not in done.stdout
    assert " -e DB_PASS -e A=1 " in done.json["model"]["docker_run"]


def test_sglang_is_told_to_take_images_where_it_would_start_a_text_model(tmp_path):
    def flags(**changes):
        folder = model_folder(tmp_path / str(len(changes)), "Qwen2.5-VL-7B-Instruct")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        return api.make(["H100"], engine="sglang", model=folder, write=False).model.launch.flags

    gemma = flags(model_type="gemma3", architectures=["Gemma3ForConditionalGeneration"])
    assert "--enable-multimodal" in gemma and "--enable-multimodal" not in flags()
