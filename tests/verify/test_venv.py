"""`verify --venv` in a real environment, whose engine is the fake server."""

import shutil
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from envbuild.api.verification import verify_venv
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.formats import to_json
from envbuild.progress import SILENT
from envbuild.publish.evidence import proof_of
from envbuild.service.own import OwnSetup
from envbuild.stack.installed import RECEIPT_FORMAT, Receipt, read_installed, receipt_file
from envbuild.stack.report import read_reports
from envbuild.verify import venv as venvs
from envbuild.verify.options import VerifyOptions
from envbuild.verify.results import Results
from envbuild.verify.runner import Runner
from tests.support.checkpoint import write_checkpoint
from tests.support.serving import FAKE_SERVER, fake_record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="namespaces are Linux's")

ENGINE = f"""#!/usr/bin/env python
import argparse, os, runpy, socket
parser = argparse.ArgumentParser()
parser.add_argument("--port"), parser.add_argument("--model"), parser.parse_args()
assert "TRITON_CACHE_DIR" not in os.environ
if "ONLY_LOOPBACK" in os.environ:
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w", "docker"))] == []
print("proxy:", os.environ.get("HTTPS_PROXY"), flush=True)
runpy.run_path({str(FAKE_SERVER)!r}, run_name="__main__")
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (folder / "bin/engine").write_text(ENGINE)
    (folder / "bin/engine").chmod(0o755)
    record = fake_record()
    runtime = replace(record.runtime, command=("engine", "--port", str(record.runtime.port)))
    receipt_file(folder).parent.mkdir()
    receipt_file(folder).write_text(to_json(Receipt(RECEIPT_FORMAT, record=replace(record, runtime=runtime))))
    return read_installed(folder)


@pytest.fixture
def verify(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    write_checkpoint(tmp_path / "model")
    return lambda **more: verify_venv(installed.folder, model=tmp_path / "model", out=tmp_path, **more)


def test_it_serves_with_no_network_and_proves_nothing_of_an_image(installed, verify, tmp_path):
    if venvs.InVenv(installed).network_check().causes:
        pytest.skip("this system allows no namespace")
    record = installed.record
    with socket.create_server(("127.0.0.1", record.runtime.port)):
        done = verify(env=["ONLY_LOOPBACK=1"])
    assert (done.report.level, done.report.venv) == ("served", str(installed.folder))
    shutil.copy(done.path, tmp_path / "reports")
    assert read_reports(tmp_path) == []
    with pytest.raises(Refusal):
        proof_of(record, "sha256:" + done.report.image_id.partition(":")[2], ["cpu"], "loaded", [done.report])


def test_without_namespaces_it_says_so_and_takes_no_other_server_for_its_own(installed, verify, monkeypatch):
    monkeypatch.setattr(venvs, "refusal", lambda: "Operation not permitted")
    with (
        socket.create_server(("127.0.0.1", installed.record.runtime.port)),
        pytest.raises(SurroundingsError, match="is in use"),
    ):
        verify()
    (check,) = (check for check in verify().report.checks if check.name == "no-network")
    assert "Operation not permitted" in check.detail and "not judged" in check.causes[0].message


def test_a_proxys_password_reaches_no_file_and_no_message(verify, tmp_path):
    with pytest.raises(Refusal) as raised:
        verify(env=["FAULT=exits", "HTTPS_PROXY=http://ann:hunter2@proxy.invalid"])
    written = "".join(path.read_text() for path in (tmp_path / "reports/venvs").iterdir())
    assert "proxy: http://****@proxy.invalid" in written
    assert "hunter2" not in f"{written}{raised.value.message}{raised.value.partial}"


def test_a_folder_that_install_did_not_make_is_refused(tmp_path):
    with pytest.raises(InputError, match="envbuild install"):
        verify_venv(tmp_path)


def test_only_an_unchanged_image_is_spared_the_loaded_checks(installed, catalog, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path))
    place = venvs.InVenv(installed)

    def reused(reuse=True, **own):
        results = Results(["cpu"], catalog)
        Runner(installed.record, place, VerifyOptions(own=OwnSetup(**own)), catalog, SILENT, results).load(
            ["cpu"], reuse
        )
        return results.checks[-1].name == "loaded-earlier", results.levels["cpu"]

    assert reused() == (False, "loaded") and not list(tmp_path.glob("*/loaded"))
    place.is_image = True
    assert [reused(), reused()] == [(False, "loaded"), (True, "loaded")]
    assert reused(reuse=False) == (False, "loaded")
    assert reused(serve_args=("--typo",)) == reused(serve_args=("--typo",)) == (False, "inspected")
