"""Where `make` found the wheels is where the later steps look, with a real wheel that really serves."""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest
import requests

from envbuild import api
from tests.support.deploy import free_port
from tests.support.models import model_folder
from tests.support.wheel import build_wheel

ENGINE = """
format = 1
name = "toy"
package = "toy"
device = "cpu"
oldest = "1.0"

[[serve]]
command = ["toy", "--host", "0.0.0.0", "--port", "8000"]
model_args = ["--model", "{model}"]
"""
SERVER = """
import argparse, http.server, own

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(own.WORD)

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("--host")
    given, _ = parser.parse_known_args()
    http.server.HTTPServer((given.host, given.port), Handler).serve_forever()
"""


@pytest.fixture
def asked(toy, tmp_path, monkeypatch):
    """The keywords of a project whose own wheel only its requirements file can find."""
    toy.write("engines/toy.toml", ENGINE)
    script = {"toy-1.0.dist-info/entry_points.txt": "[console_scripts]\ntoy = toy:main\n"}
    toy.add("toy", "1.0", files={"toy.py": SERVER, **script})
    build_wheel(tmp_path / "dist", "own", "0.1", {"own.py": "WORD = b'ours'"})
    (tmp_path / "requirements.txt").write_text("--find-links dist\ntoy\nown\n")
    for name, value in toy.index.env(tmp_path).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return {
        "gpus": ["cpu"],
        "platform": os.uname().machine,
        "python": "{}.{}".format(*sys.version_info),
        "requirements": tmp_path / "requirements.txt",
        "matrices": [toy.overlay],
        "out": toy.out,
    }


def test_serve_keeps_a_files_links_and_may_skip_the_disk_check(asked, tmp_path, monkeypatch):
    model, port = model_folder(tmp_path / "m", "Qwen3-30B-A3B"), free_port()
    asked |= {"venv": True, "port": port, "timeout": 60}
    full = SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=0), rmtree=shutil.rmtree)
    monkeypatch.setattr("envbuild.image.venv.run.shutil", full)
    with pytest.raises(api.SurroundingsError) as caught, api.serve(model, **asked):
        pass
    assert caught.value.code == "disk-full"

    before = dict(os.environ)
    with api.serve(model, no_disk_check=True, **asked), requests.Session() as session:
        session.trust_env = False
        assert session.get(f"http://127.0.0.1:{port}/health").text == "ours"
        assert os.environ == before


def test_an_outcome_brings_its_sources_to_the_next_call(asked, tmp_path):
    outcome = api.make(**asked)
    with pytest.raises(api.EnvbuildError, match="own"):
        api.export(outcome.stack, out=asked["out"])
    assert "own-0.1" in api.export(outcome, out=asked["out"]).pylock.read_text()
