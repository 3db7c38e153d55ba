import json
from xml.etree import ElementTree

import pytest

from envbuild.errors import InputError
from envbuild.stack.report import read_reports
from envbuild.verify.url import endpoints, verify_url
from tests.support.cli import envbuild
from tests.support.serving import failures, fake_server, free_port


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("ENVBUILD_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.mark.parametrize(
    ("quirk", "tokens"),
    [("", 1000), ("no-health", 1000), ("strict", 1000), ("thinks", 1000), ("small-context", 384)],
)
def test_a_sound_server_passes_whatever_its_dialect(catalog, quirk, tokens):
    with fake_server(quirk) as url:
        report = verify_url(url, catalog)
    assert {check.status for check in report.checks} == {"passed"}
    assert next(c for c in report.checks if c.name == "long-generation").detail.startswith(f"{tokens} tokens")
    assert report.model == "fake"
    assert report.servings[0].tokens_per_second > 0


@pytest.mark.parametrize(
    ("fault", "check", "says"),
    [
        ("never-ready", "health", "HTTP 503"),
        ("redirect", "health", "HTTP 302"),
        ("no-models", "model-list", "empty"),
        ("html", "model-list", "not a JSON object"),
        ("key", "model-list", "ENVBUILD_API_KEY"),
        ("wrong", "answer", "Lyon"),
        ("http-500", "answer", "no kernel image"),
        ("sigfpe", "answer", "connection broke"),
        ("hang", "answer", "hangs"),
        ("no-stop", "stop-token", "did not end within 256 tokens"),
        ("stream-differs", "streaming", "Lyon"),
        ("no-stream", "streaming", "ignored `stream`"),
        ("drip", "streaming", "hangs"),
        ("mid-stream", "long-generation", "broke off after 100 pieces"),
        ("mute", "long-generation", "only 0 of 1000"),
        ("mixed-up", "concurrent", "Japan"),
        ("sick-at-the-end", "alive", "HTTP 503"),
        ("loop", "clean-text", "巴黎"),
        ("leak", "clean-text", "<|im_end|>"),
    ],
)
def test_each_fault_fails_its_check_first(catalog, fault, check, says):
    with fake_server(fault) as url:
        report = verify_url(url, catalog, timeout=2 if fault in ("never-ready", "hang", "drip") else 60)
    first = next(iter(failures(report.checks).values()))
    assert first.name == check
    assert says in first.detail


def test_a_model_that_is_not_listed_fails(catalog):
    with fake_server() as url:
        report = verify_url(url, catalog, model="other")
    assert "the server lists fake" in failures(report.checks)["model-list"].detail


@pytest.mark.parametrize(
    ("url", "root", "api"),
    [
        ("localhost:8000", "http://localhost:8000", "/v1"),
        ("http://h/", "http://h", "/v1"),
        ("https://h/v1/", "https://h", "/v1"),
        ("https://h/llm/v1/chat/completions", "https://h/llm", "/v1"),
        ("https://h/v1beta/openai", "https://h", "/v1beta/openai"),
        ("http://[::1]:80/vllm", "http://[::1]:80/vllm", "/v1"),
    ],
)
def test_any_address_of_the_api_will_do(url, root, api):
    assert endpoints(url) == (root, root + api)


@pytest.mark.parametrize("url", ["", "file:///x", "http://h:port", "http://a b", "http://me:secret@h"])
def test_a_bad_address_is_refused_without_echoing_it(url):
    with pytest.raises(InputError) as refusal:
        endpoints(url)
    assert "secret" not in refusal.value.message


def test_the_command_takes_its_key_from_the_environment_and_claims_no_level(tmp_path):
    with fake_server("key") as url:
        run = envbuild(
            "verify", "--url", url, "--out", tmp_path, "--json", env={"OPENAI_API_KEY": "right-key-0123"}
        )
    assert run.code == 0
    assert (run.json["stack"], run.json["image_id"], run.json["level"]) == (None, None, None)
    assert read_reports(tmp_path) == []
    (junit,) = tmp_path.rglob("*.xml")
    assert len(ElementTree.parse(junit).findall(".//testcase")) == len(run.json["checks"])


def test_a_key_that_the_server_echoes_is_written_nowhere(tmp_path):
    with fake_server("key") as url:
        run = envbuild(
            "verify", "--url", url, "--out", tmp_path, "--json", env={"ENVBUILD_API_KEY": "wrong-key-9"}
        )
    assert (run.code, run.json["error"]["code"]) == (1, "check-failed")
    written = [path.read_text() for path in tmp_path.rglob("*.*") if path.is_file()]
    assert len(written) == 2
    assert "wrong-key-9" not in json.dumps([run.stdout, run.stderr, written])


def test_no_server_is_the_fault_of_the_surroundings(tmp_path):
    run = envbuild("verify", "--url", f"127.0.0.1:{free_port()}", "--out", tmp_path, "--json")
    assert (run.code, run.json["error"]["code"]) == (3, "server-unreachable")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "more", [["some-stack"], ["--serve-arg=--tp 2"], ["--require", "loaded"], ["--timeout", "0"]]
)
def test_options_that_do_not_go_with_a_url_are_refused(tmp_path, more):
    assert envbuild("verify", "--url", f"127.0.0.1:{free_port()}", "--out", tmp_path, *more).code == 2
