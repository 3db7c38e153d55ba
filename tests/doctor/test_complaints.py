# ruff: noqa: E501 - the lines are as long as engines print them
"""Failures with no traceback, cures that a message names, and guesses."""

import pytest

from envbuild.doctor.diagnose import diagnose
from envbuild.findings import errors
from envbuild.logs.routine import without_routine

VLLM = "GPU 0: NVIDIA A100-SXM4-80GB\nNvidia driver version: 580.95.05\nvllm==0.13.0\n"
SGLANG = VLLM.replace("vllm==0.13.0", "sglang==0.5.12")
ASKED = 'INFO: 10.0.0.1:{} - "POST /v1/chat/completions HTTP/1.1" {}\n'


def found(text):
    return errors(diagnose(text, offline=True).findings)


@pytest.mark.parametrize(
    "text",
    [
        "torch._dynamo.exc.Unsupported: the call is not traceable",
        "The first request never returns.",
        "Starting it freezes the whole machine.",
        'HTTP/1.1 500 Internal Server Error\n{"error": {"message": "x"}}',
        ASKED.format(1, "200 OK") * 50 + ASKED.format(2, "500 Internal Server Error"),
        '"content": "' + "а" * 40 + '"',  # noqa: RUF001 - any script's letter
        "It crashes when I send a picture.",
    ],
)
def test_a_failure_with_no_traceback_is_neither_clean_nor_refused(text):
    assert found(text)


@pytest.mark.parametrize(
    "text",
    [
        "It has run for a month with no hang and never crashed. Here is `pip freeze`.",
        "numpy==2.2.0  # it crashes with a later one",
        ASKED.format(1, "400 Bad Request") + ASKED.format(2, "200 OK") * 50,
        "It gets 400 tokens a second.\n" + "=" * 60,
    ],
)
def test_a_healthy_report_stays_clean(text):
    assert found(VLLM + text) == []


@pytest.mark.parametrize(
    ("report", "remedy"),
    [
        (
            VLLM + "ValueError: max_num_seqs (256) exceeds available Mamba ca\nche blocks (95).",
            "--max-num-seqs 95 ",
        ),
        (
            VLLM
            + "ValueError: max_num_batched_tokens (512) must be greater than or equal to max_num_seqs (1024).",
            "--max-num-batched-tokens 1024 or more, or --max-num-seqs 512 or less",
        ),
        (VLLM + "max_num_seqs (512) exceeds available Mamba cache blocks (300)", "--max-num-seqs 300 "),
        (
            VLLM + "OutOfResources: out of resource: shared memory, Required: 81920, Hardware\nlimit: 65536.",
            "back end",
        ),
        (VLLM + "We only get this back: The model `a` does not exist.", "GET /v1/models"),
        (SGLANG + "AssertionError: chunked_prefill_size must be divisible by page_size", "--page-size"),
        (
            VLLM
            + "vllm serve a/b --seed 1 --kv-cache-dtype fp8\nNotImplementedError: No fp8 kv-cache: it is not supported.",
            "Leave out --kv-cache-dtype,",
        ),
        (VLLM + "vllm serve a/b --seed 1 --enable-lora\nKeyError: 'lora_a'", "Try without --enable-lora,"),
        ("On our DGX Spark with vLLM the mouse goes dead.", "Leave much more free"),
        (VLLM + "ValueError: enable_expert_parallel must be True for that.", "pass --enable-expert-parallel"),
        (VLLM + "ValueError: No. Consider omitting the --enforce-eager flag.", "leave out --enforce-eager"),
        (VLLM + "ValueError: No. Please set `enforce_eager=True`.", "pass --enforce-eager."),
        (VLLM + "RuntimeError: To allow it, set the env var VLLM_ALLOW_X=1", "set VLLM_ALLOW_X=1"),
        (
            SGLANG + "AssertionError: Too many. Please decrease max_running_requests.",
            "lower --max-running-requests",
        ),
        (SGLANG + "x.py: error: unrecognized arguments: --max-model-len 4096", "--context-length 4096"),
        (VLLM + "vllm: error: unrecognized arguments: --enforce-eagre", "--enforce-eager"),
        (VLLM + "vllm: error: unrecognized arguments: --task embed", "--runner pooling"),
        (
            VLLM + "vllm serve a/Qwen3-Coder-1B --tool-call-parser hermes\nError in extracting tool call",
            "--tool-call-parser qwen3_coder",
        ),
    ],
)
def test_the_cure_is_spelt_as_the_release_spells_it(report, remedy):
    assert remedy in found(report)[0].remedy


@pytest.mark.parametrize(
    "line", ["ValueError: please set my_secret_word to 5", "AttributeError: cannot set max_model_len"]
)
def test_a_name_that_is_no_flag_or_is_named_by_accident_is_no_cure(line):
    (finding,) = found(VLLM + line)
    assert finding.code == "unexplained"
    assert "secret" not in finding.message + finding.remedy


def test_a_library_that_is_only_implied_is_an_error_only_in_pins_or_beside_a_failure():
    told = "We serve with sglang 0.5.8.post1 on an H100.\n"
    (doubted,) = (f for f in diagnose(told, offline=True).findings if f.advisory == "sglang-cudnn")
    assert (doubted.severity, "rests on a guess" in doubted.message) == ("warning", True)
    for report in (
        "sglang==0.5.8.post1\nGPU 0: NVIDIA H100\n",
        told + "RuntimeError: Engine process failed to start",
    ):
        assert [finding.advisory for finding in found(report)] == ["sglang-cudnn"]


def test_a_version_in_a_frames_folder_gives_no_confident_finding():
    frame = 'File "/envs/vllm-0.5.4/lib/python3.11/site-packages/timm/a.py", line 1, in f\n'
    assert [finding.code for finding in found(f"GPU 0: NVIDIA H20\n{frame}KeyError: 1")] == ["unexplained"]


def test_a_folder_that_the_traceback_only_passes_through_is_not_blamed():
    frames = ("site-packages/torch/_inductor/a.py", "json/decoder.py")
    (finding,) = found(
        "".join(f'File "/lib/python3.12/{path}", line 1, in f\n' for path in frames) + "KeyError: 1"
    )
    assert "compile" not in finding.message + finding.remedy


def test_the_prescription_keeps_the_cards_name_and_no_remedy_denies_it():
    report = "GPU 0: NVIDIA GeForce RTX 5060 Ti\nvllm==0.8.5\ntorch==2.6.0+cu118\n"
    report += "CUDA error: no kernel image is available\n"
    diagnosis = diagnose(
        report + "The current PyTorch install supports CUDA capabilities sm_90.", offline=True
    )
    assert "--gpu 'RTX 5060 Ti'" in diagnosis.prescription.command
    assert not any("No release of" in finding.remedy for finding in diagnosis.findings)


def test_a_card_in_a_sentence_keeps_every_word_of_its_edition():
    command = diagnose("vLLM on an RTX 4070 Ti SUPER", offline=True).prescription.command
    assert "--gpu 'RTX 4070 Ti SUPER'" in command


def test_repeated_lines_are_emptied_and_all_others_keep_their_numbers():
    lines = [f"INFO 01-01 10:00:{n % 60:02} Running: {n} reqs" for n in range(500)]
    lines[250:250] = ["INFO 01-01 10:00:00 Something new", *["ERROR 01-01 10:00:00 again"] * 30]
    thinned = without_routine("\n".join(lines)).split("\n")
    assert len(thinned) == len(lines)
    assert thinned[250:281] == lines[250:281]
    assert (thinned[0], thinned[-1], thinned[100]) == (lines[0], lines[-1], "")


@pytest.mark.parametrize(
    ("report", "remedy"),
    [
        (VLLM + '{"content":"<tool_call><function=add><parameter=a>1"}', "--tool-call-parser qwen3_coder,"),
        (SGLANG + '{"content":"<tool_call>{\\"arguments\\": {}}"}', "--tool-call-parser qwen,"),
        (
            VLLM + 'vllm serve a/Qwen3-8B\n{"content":"Hm.</think>Yes","reasoning_content":null}',
            "--reasoning-parser qwen3,",
        ),
        (
            "vllm==0.9.2\n- '--model=Qwen3-Coder'\n- '--tool-call-parser=hermes'\nERROR Error in extracting tool call",
            "qwen3_coder, going by the model's name. That needs vllm 0.10.0",
        ),
    ],
)
def test_what_no_parser_read_names_the_one_that_would(report, remedy):
    assert remedy in found(report)[0].remedy


def test_an_unexplained_failure_points_to_a_setting_and_to_newer_releases_of_an_old_engine():
    (finding,) = found(VLLM + "We set kv_cache_dtype to fp8.\nKeyError: dtype")
    assert "without --kv-cache-dtype" in finding.remedy and "newer releases" in finding.remedy
    assert "newer releases" not in found(VLLM.replace("0.13.0", "0.34.0") + "KeyError: 7")[0].remedy


def test_a_machine_and_its_built_in_gpu_are_one_card():
    def cards(text):
        return [gpu.name for gpu in diagnose(f"vllm==0.34.0\n{text}", offline=True).environment.gpus]

    assert cards("It runs on a DGX Spark (GB10).") == ["DGX Spark"]
    assert cards("It runs on an H100 (H20).") == ["H100", "H20"]


def test_a_fall_back_is_a_lead_only_where_nothing_else_explains_the_failure():
    fallback = (
        VLLM + "INFO 01-01 10:00:00 [a.py:1] No platform detected, vLLM is running on UnspecifiedPlatform\n"
    )
    (finding,) = found(fallback + "KeyError: 7")
    assert (finding.code, "line 4" in finding.message, "nvidia-smi" in finding.remedy) == (
        "unexplained",
        True,
        True,
    )
    assert found(fallback) == []


def test_a_refused_tensor_is_not_put_down_to_a_flag():
    command = VLLM + "vllm serve a/b --enable-lora\nValueError: "
    assert found(command + "LoRA is not supported here")[0].code == "advisory"
    assert found(command + "model.head.bias is unsupported LoRA weight")[0].code == "unexplained"
