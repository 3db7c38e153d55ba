"""`serve` on the CPU stack, with the real engine and SmolLM2."""

import json
import shlex
import shutil
import signal
import socket
import subprocess

import pytest
import requests

from envbuild import api
from envbuild.image import daemon
from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
from envbuild.progress import SILENT
from envbuild.serve.servers import _BARRED_PORTS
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


def check_that_only_the_model_is_served(port, other_folder):
    name = PINNED_EXAMPLE.name
    with requests.Session() as session:
        session.trust_env = False

        def ask(headers=None, **fields):
            question = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, **fields}
            return session.post(
                f"http://127.0.0.1:{port}/v1/chat/completions", json=question, headers=headers
            )

        assert ask(model=name).json()["model"] == ask(model=f"/models/{name}").json()["model"] == name
        *events, last = ask(model=name, stream=True).text.split("data: ")[1:]
        assert ({json.loads(event)["model"] for event in events}, last.strip()) == ({name}, "[DONE]")
        listed = session.get(f"http://127.0.0.1:{port}/v1/models").json()["data"]
        assert [model["id"] for model in listed] == [name]
        statuses = [
            ask(**{field: other_folder}).status_code for field in ("model", "adapters", "draft_model")
        ]
        assert statuses == [404, 400, 400]
        assert ask({"Origin": "https://site.example", "Content-Type": "text/plain"}).status_code == 403


@pytest.mark.container
def test_one_command_serves_and_a_hangup_leaves_nothing(mlx_image, build_args, port, tmp_path):
    command = [
        *("env", "--default-signal"),  # The tests may run under nohup.
        *COMMAND,
        "serve",
        str(PINNED_EXAMPLE),
        *build_args,
        "--gpu=cpu",
        f"--port={port}",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(
        [*command, "--", "--temp", "0", "--max-tokens", str(port)], stdout=subprocess.PIPE, text=True
    ) as serve:
        try:
            curl = next(line for line in serve.stdout if line.startswith("  curl "))
            assert answer_of(curl.replace("Hello!", "What is the capital of France?")).count("Paris")
            check_that_only_the_model_is_served(port, "/models")
            running = daemon.client().containers.list(ignore_removed=True)
            (container,) = [one for one in running if one.attrs["Args"][-2:] == ["--max-tokens", str(port)]]
            [(inside, [outside])] = [(name, bound) for name, bound in container.ports.items() if bound]
            assert outside["HostIp"] == "127.0.0.1"
            assert {int(inside.removesuffix("/tcp")), int(outside["HostPort"])} <= set(_BARRED_PORTS)
        finally:
            serve.send_signal(signal.SIGHUP)
    assert serve.returncode == 130
    assert not daemon.client().containers.list(all=True, filters={"id": container.id})
    assert not is_listening(port)


@pytest.mark.container
def test_a_server_that_fails_leaves_its_log_for_the_doctor(
    mlx_image, build_args, config_only, port, tmp_path
):
    flags = (*build_args, "--gpu=cpu", f"--port={port}", "--out", tmp_path, "--json")
    run = envbuild("serve", config_only, *flags, "--", "--no-such-flag", "--api-key", "swordfish")
    assert (run.code, run.json["error"]["code"]) == (1, "server-failed"), run.stderr
    assert "--no-such-flag --api-key ****" in (tmp_path / "reports/serve.log").read_text()
    assert "swordfish" not in run.stderr + run.stdout


@pytest.mark.large
def test_with_no_container_the_stack_is_installed(port, tmp_path):
    copy = shutil.copytree(fetch_model(PINNED_EXAMPLE, SILENT).folder, tmp_path / "private")
    with api.serve(str(PINNED_EXAMPLE), gpus=["cpu"], venv=True, port=port, out=tmp_path) as server:
        check_that_only_the_model_is_served(port, str(copy))
        assert (server.image, server.folder.parent) == (None, tmp_path / "venvs")
        assert answer_of(server.curl)
    assert not is_listening(port)


def test_what_cannot_work_is_refused_before_any_download(config_only, port, tmp_path):
    def cause(**options):
        options = {"gpus": ["cpu"], "port": port, "out": tmp_path, "offline": True, **options}
        with pytest.raises(api.EnvbuildError) as caught, api.serve(config_only, **options):
            pass
        return caught.value.code

    assert cause(arguments=["--port=1"]) == cause(port=70_000) == cause(allow_origins=["*"]) == "usage"
    with socket.create_server(("127.0.0.1", port)):
        assert cause() == "port-taken"
    if not shutil.which("nvidia-smi"):
        assert cause(gpus=["H100"]) == "no-gpu"
    assert not (tmp_path / "venvs").exists()
