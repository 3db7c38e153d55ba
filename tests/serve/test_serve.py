"""`serve` on the CPU stack, with the real engine and SmolLM2."""

import json
import shlex
import shutil
import signal
import socket
import subprocess

import pytest

from envbuild import api
from envbuild.image import daemon
from envbuild.models.fetch import DEFAULT_MODEL, fetch_model
from envbuild.progress import SILENT
from tests.support.cli import COMMAND, envbuild

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "vocab_size": 100,
}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def config_only(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(CONFIG))
    return tmp_path / "model"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answer_of(curl):
    reply = subprocess.check_output([*shlex.split(curl), "--silent", "--noproxy", "*"])
    return json.loads(reply)["choices"][0]["message"]["content"]


@pytest.mark.container
def test_one_command_serves_and_ctrl_c_leaves_nothing(mlx_image, build_args, port, tmp_path):
    command = [
        *COMMAND,
        "serve",
        DEFAULT_MODEL,
        *build_args,
        "--gpu=cpu",
        f"--port={port}",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen([*command, "--", "--temp", "0"], stdout=subprocess.PIPE, text=True) as serve:
        try:
            curl = next(line for line in serve.stdout if line.startswith("  curl "))
            assert answer_of(curl.replace("Hello!", "What is the capital of France?")).count("Paris")
            (container,) = daemon.client().containers.list(filters={"publish": str(port)})
            assert container.attrs["Args"][-2:] == ["--temp", "0"]
            assert container.ports["8000/tcp"] == [{"HostIp": "127.0.0.1", "HostPort": str(port)}]
        finally:
            serve.send_signal(signal.SIGINT)
    assert serve.returncode == 130
    assert not daemon.client().containers.list(all=True, filters={"id": container.id})
    assert not is_listening(port)


@pytest.mark.container
def test_a_server_that_fails_leaves_its_log_for_the_doctor(
    mlx_image, build_args, config_only, port, tmp_path
):
    flags = (*build_args, "--gpu=cpu", f"--port={port}", "--out", tmp_path, "--json")
    run = envbuild("serve", config_only, *flags, "--", "--no-such-flag")
    assert (run.code, run.json["error"]["code"]) == (1, "server-failed"), run.stderr
    assert "--no-such-flag" in (tmp_path / "reports/serve.log").read_text()


@pytest.mark.large
def test_with_no_container_the_stack_is_installed(port, tmp_path):
    with api.serve(
        fetch_model(DEFAULT_MODEL, SILENT).folder, gpus=["cpu"], venv=True, port=port, out=tmp_path
    ) as server:
        assert (server.image, server.folder.parent) == (None, tmp_path / "venvs")
        assert answer_of(server.curl)
    assert not is_listening(port)


def test_what_cannot_work_is_refused_before_any_download(config_only, port, tmp_path):
    def cause(**options):
        options = {"gpus": ["cpu"], "port": port, "out": tmp_path, "offline": True, **options}
        with pytest.raises(api.EnvbuildError) as caught, api.serve(config_only, **options):
            pass
        return caught.value.code

    assert cause(arguments=["--port=1"]) == cause(port=70_000) == "usage"
    with socket.create_server(("127.0.0.1", port)):
        assert cause() == "port-taken"
    if not shutil.which("nvidia-smi"):
        assert cause(gpus=["H100"]) == "no-gpu"
    assert not (tmp_path / "venvs").exists()
