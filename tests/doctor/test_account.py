# ruff: noqa: E501, RUF001 - the lines are as tools and people write them
"""A report is clean only if all of its text is understood."""

from pathlib import Path

import pytest

from envbuild.catalog.catalog import load_catalog
from envbuild.doctor.diagnose import diagnose
from envbuild.doctor.evidence import read_log
from envbuild.errors import InputError
from envbuild.findings import errors
from tests.support.cli import envbuild

CATALOG = load_catalog()
SETUP = "GPU 0: NVIDIA A100-SXM4-80GB\nNvidia driver version: 580.95.05\nvllm==0.13.0\n"
LOG = "INFO 01-01 10:00:00 [core.py:1] Loading weights\n{}INFO:     Application startup complete.\n"
LISTINGS = (Path(__file__).parent / "reports" / "sound-listings.txt").read_text("utf-8")
COMPOSE = "services:\n  llm:\n    image: vllm/vllm-openai:v0.19.1\n"

TROUBLE = [
    "After an hour the pod goes quiet and curl just sits there.",
    "The box keels over while the weights load.",
    "It works fine on an A100. On an H100 it explodes.",
    "The server starts fine and every answer is mojibake.",
    "Everything works, but the replies are in Klingon.",
    "Everything is fine at first. Every answer is a row of commas.",
    "It was stable for weeks. Since Tuesday the fans spin up and the screen goes black.",
    "No errors in the log. The port stays closed.",
    "Is it normal that the first token takes nine minutes?",
    "Will it work if the worker keeps crashing?",
    "Why is the model so slow?",
    "We measured decode speed, and it dropped by half.",
    "Generation sits at 0.0 tokens/s.",
    "The GPU is at 100% with no requests.",
    "Symptom: the workers vanish",
    "Status: Evicted",
    "Restart Count: 14",
    "| Result | the port stays closed |",
    "# Server Falls Over Under Load",
    "vllm serve a/b --tp 2 sits there forever",
    "docker kills it",
    "pip install vllm hangs",
    "pip install vllm and now it misbehaves",
    "vllm serve explodes",
    "vllm serve a/b --enable-lora crashes",
    "Hello\u2581there",
    "At 03:12:44 the container vanished.",
    "0.13.0 gives different logprobs for the same seed",
    '{"choices": [{"message": {"role": "assistant", "content": "the the of of zz"}}]}',
    "Generated text: ' 1.1.1.1.1'",
    "<pad><pad>",
    ",,,,,,,,,,,,,,,,,,,,,,,,,,,",
    "................................................",
    "Der Server antwortet nach einer Stunde kaum noch.",
    "Сервер молчит после загрузки.",
    "模型加载到一半就停了",
    "启动正常，回答全是问号",
    "curl: (52) Empty reply from server",
    "NAME READY STATUS RESTARTS\nvllm-0 0/1 Pending 0",
    "ERROR 01-01 10:00:00 [serving.py:1] Could not read the picture",
    LOG.format("") + "and there it sits",
    "The port stays closed:\n" + LOG.format(""),
    LISTINGS + "\nSymptom: the workers vanish after 5 minutes\nModel: a/b",
    COMPOSE + "\nWith this file the container is recreated every minute.",
    COMPOSE + "- the port stays closed",
    "kind: Pod\nspec:\n  containers:\n  - image: vllm/vllm-openai:v0.19.1\nstatus:\n  reason: Evicted\n",
]
SOUND = [
    "Will this work on my cards? Thanks!",
    "We plan to serve Qwen/Qwen3-8B on two H100 with 80 GB of memory.",
    "Here are the throughput figures from a server that has run all our benchmarks to the end.",
    "It has run for a month with no hang and never crashed. Here is `pip freeze`.",
    "Everything works. For reference, this is our environment:",
    "Can you check this stack before we deploy?",
    "The server starts fine and the answers are correct.",
    "请问这个环境可以用吗？",
    "## Environment\n- OS: Ubuntu 22.04\n- Python: 3.12\n- CUDA: 12.8\n- Model: Llama 3.1 8B",
    "| Part | Version |\n|---|---|\n| GPUs | 8x NVIDIA RTX PRO 6000 Blackwell Server Edition |",
    "Successful requests: 1000\nFailed requests: 0\nMean TTFT (ms): 41.2",
    "$ pip install -U vllm einops\nexport HF_HOME=/data\nvllm serve a/b \\\n  --tool-call-parser hermes --dtype half",
    "docker run --gpus all -p 8000:8000 --ipc=host vllm/vllm-openai:v0.13.0 --model a/b",
    "from vllm import LLM\n# one card is plenty\nllm = LLM(\n  model='a/b',\n  seed=1,\n)\nprint(llm.generate('Hi'))",
    "# serving\nnumpy>=2\nfastapi\nuvicorn[standard]\n",
    '[[package]]\nname = "idna"\nversion = "3.10"\nwheels = [\n{ url = "https://example.com/a.whl" },\n]',
    "[pip3] numpy==2.2.6\nCUDA used to build PyTorch: 12.8\nIs debug build: False",
    LOG.format("Capturing batches\n[Gloo] Rank 0 is connected to 0 peer ranks.\n"),
    LOG.format("ERROR 01-01 10:00:00 [a.py:1] An optional kernel is missing\n"),
    "[2026-01-01 10:00:00 TP0] Load weight end.\n[2026-01-01 10:00:01] The server is fired up and ready to roll!",
    LISTINGS,
    COMPOSE,
]
UNCLEAR = [
    "Sharing our recipe, which the night shift put together.",
    "Everything works. Our nightly summarisation job leans on it heavily.",
    "Would this fit a humble homelab?",
    "Four repeats average 72 it/s.",
    "We measured decode speed on one card. The numbers match the blog post.",
    "Our evaluation finished on this machine, and the scores are attached.",
    "I would like to request seeds in the batch API.",
    "apiVersion: v1\nkind: Service\nspec:\n  selector:\n    app: chatbot\n",
]


@pytest.mark.parametrize("text", TROUBLE, ids=range(len(TROUBLE)))
def test_what_may_tell_of_a_failure_is_never_clean(text):
    log = read_log(f"{SETUP}\n{text}", CATALOG)
    assert log.shows_trouble or log.remainder.unread or log.matches


@pytest.mark.parametrize("text", SOUND, ids=range(len(SOUND)))
def test_a_sound_report_is_understood_in_full(text):
    log = read_log(f"{SETUP}\n{text}", CATALOG)
    assert (log.remainder.words.strip(), log.shows_trouble) == ("", False)


@pytest.mark.parametrize("text", UNCLEAR, ids=range(len(UNCLEAR)))
def test_unknown_words_in_good_news_are_not_judged_and_are_no_error(text):
    left = read_log(f"{SETUP}\n{text}", CATALOG).remainder
    assert (bool(left.unclear), left.unread) == (True, ())


@pytest.mark.parametrize(
    ("text", "code", "verdict"),
    [(SOUND[0], 0, "No error"), (UNCLEAR[0], 0, "No verdict"), (TROUBLE[0], 1, "Smallest fix")],
)
def test_the_last_word_is_no_error_only_if_all_was_understood(text, code, verdict):
    run = envbuild("doctor", "-", "--offline", stdin=SETUP + text)
    assert run.code == code
    assert [each for each in ("No error", "No verdict", "Smallest fix") if each in run.stdout] == [verdict]
    assert ("text: line 4 " in run.stdout) == (verdict != "No error")


@pytest.mark.parametrize("text", [TROUBLE[0], TROUBLE[1], "My 5090 is slow. Please help!", "<pad><pad>"])
def test_a_complaint_with_no_environment_is_not_refused(text):
    (finding,) = errors(diagnose(text, offline=True).findings)
    assert (finding.code, "line 1" in finding.message) == ("unexplained", True)


def test_a_known_error_stands_alone_and_the_text_is_still_said_to_be_not_judged():
    diagnosis = diagnose(f"{TROUBLE[1]}\nlmdeploy==0.12.2", gpus=["RTX 5090"], offline=True)
    assert {finding.code for finding in errors(diagnosis.findings)} == {"no-kernel"}
    assert diagnosis.prescription.command
    assert any(sentence.startswith("text: line 1 ") for sentence in diagnosis.unknown)


def test_an_overlay_adds_words_and_a_bad_pattern_is_refused(tmp_path):
    report = f"{SETUP}This is the flotilla cluster."
    assert errors(diagnose(report, offline=True).findings)
    (tmp_path / "doctor.toml").write_text('format = 1\n[prose]\nwords = ["flotilla"]')
    assert not errors(diagnose(report, offline=True, matrices=[tmp_path]).findings)
    (tmp_path / "doctor.toml").write_text('format = 1\n[prose]\nwell = ["("]')
    with pytest.raises(InputError, match="regular expression"):
        diagnose(report, offline=True, matrices=[tmp_path])
