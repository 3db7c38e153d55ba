"""Whose fault a stop is. The logs are written for these tests, in the shape that engines give them."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from envbuild.probe.events import Checked, SimulatorRan
from envbuild.simulator.trace import Fault, Launched, Trace
from envbuild.trial.data import load_trial_data
from envbuild.trial.reading import figure
from envbuild.trial.verdict import hosts_fault, verdict

LAUNCHED = [Launched("engine/_C.so", ["kernel"], 0)]
DIED = Checked("health", "failed", "the server exited with code 1")


def traceback(exception, file="engine/layers/linear.py", code="raise error"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/venv/{file}", line 7, in apply',
        f"    {code}",
        "    ^^^^^",
        exception,
        "Traceback (most recent call last):",
        '  File "/venv/engine/server.py", line 9, in wait',
        "RuntimeError: Engine core initialization failed. See root cause above.",
    ]
    return "".join(f"(EngineCore pid=7) ERROR 12-31 06:52:06 [core.py:1] {line}\n" for line in lines)


@pytest.fixture
def judge(catalog):
    def judged(log="", stop=DIED, supplied=(), later=(), quantization=None, **trace):
        ran = SimulatorRan("sm_90", Trace(**{"launched": LAUNCHED, **trace}), log, None, 1.0, False)
        dummy = SimpleNamespace(supplied=supplied, whole=SimpleNamespace(quantization=quantization))
        return verdict(ran, [stop, *later] if stop else [], dummy, load_trial_data("vllm", catalog))

    return judged


def test_a_start_needs_an_answer_and_a_kernel(judge):
    assert judge(stop=None) == ("started", None)
    assert judge(stop=None, launched=[])[0] == "inconclusive"


def test_a_start_without_the_models_quantisation_proves_nothing(judge):
    log = (
        "Initializing a V1 LLM engine (v0.19.1) with config: model='m', quantization={}, enforce_eager=False"
    )
    assert judge(log.format(None), stop=None, quantization="fp8")[0] == "inconclusive"
    assert judge(log.format("modelopt"), stop=None, quantization="fp8")[0] == "started"
    assert judge(log.format(None), stop=None)[0] == "started"


def test_a_failure_has_the_engines_own_sentence(judge):
    assert judge(traceback("RuntimeError: No such kernel on SM120")) == (
        "failed",
        "RuntimeError: No such kernel on SM120",
    )


def test_an_exception_with_no_message_is_given_with_its_code(judge):
    log = traceback("AssertionError", code="assert heads % cards == 0")
    assert judge(log) == ("failed", "AssertionError at `assert heads % cards == 0`")


def test_a_refused_launch_fails_even_if_the_server_answers(judge):
    result, detail = judge(
        stop=None, refused=[Fault("engine/_C.so", "gemm", "no kernel image", "only sm_80")]
    )
    assert result == "failed" and "gemm" in detail


@pytest.mark.parametrize(
    ("log", "circumstances", "reason"),
    [
        (traceback("RuntimeError: CUDA error"), {"limits": ["cuGetExportTable"]}, "does not imitate"),
        (traceback("IndexError: list index out of range"), {}, "compute nothing"),
        (traceback("ValueError: the scale is NaN"), {}, "compute nothing"),
        (traceback("AssertionError", code="assert layer.scale > 0.0"), {}, "were dummies"),
        (traceback("AssertionError", code="assert (first == second).all()"), {}, "were dummies"),
        (traceback("RuntimeError: Kernel requires memory, but no allocator was set."), {}, "torch.compile"),
        (traceback("ValueError: no vocabulary"), {"hosts": ["files.example"]}, "files.example"),
        (
            traceback("TypeError: no size", "engine/processing.py"),
            {"supplied": ["processor"]},
            "own processor",
        ),
        (
            traceback("KeyError: '<|end|>'", "engine/reasoning_parser.py"),
            {"supplied": ["tokenizer"]},
            "own tokenizer",
        ),
        ("", {}, "exited with code 1"),
    ],
)
def test_a_stop_that_a_real_gpu_need_not_give_is_inconclusive(judge, log, circumstances, reason):
    result, detail = judge(log, **circumstances)
    assert result == "inconclusive" and reason in detail


def test_the_models_own_files_can_fail_it(judge):
    assert judge(traceback("TypeError: no size", "engine/processing.py"))[0] == "failed"
    refused = Checked(
        "whole-request", "failed", "/v1/chat/completions answered HTTP 400: jinja2 TemplateError"
    )
    assert judge(stop=refused)[0] == "failed"
    assert judge(stop=refused, supplied=["chat template"])[0] == "inconclusive"
    differs = Checked("tokenizer", "failed", "its tokenizer writes 'aĠb'", log="the server's log")
    assert judge(stop=differs, later=[Checked("alive", "passed", "")]) == ("failed", differs.detail)
    assert judge(stop=differs, later=[Checked("alive", "skipped", "")])[0] == "inconclusive"


def test_a_server_without_the_tasks_route_has_failed(judge):
    result, detail = judge(stop=Checked("rerank", "failed", "/v1/rerank answered HTTP 404"))
    assert result == "failed" and "no route for the task" in detail


def test_a_cache_that_vllm_sizes_again_after_the_warm_up_counts_at_its_final_size(catalog):
    pattern = load_trial_data("vllm", catalog).engine.figures["cache"]
    first = "Available KV cache memory: 26.5 GiB\n"
    assert figure(pattern, first) == 26.5 * 2**30
    assert figure(pattern, first + "Extended KV cache to 477 blocks (24.25 GiB).") == 24.25 * 2**30


def test_figures_are_the_last_that_were_logged_and_their_parts_add_up():
    log = "K: 1.00 GB, V: 1.00 GB\nK: 1.50 GB, V: 0.50 GiB\n12,288 tokens"
    assert figure(r"K: ([\d.]+ GB), V: ([\d.]+ Gi?B)", log) == 2 << 30
    assert (figure(r"([\d,]+) tokens", log), figure("(absent)", log), figure(None, log)) == (
        12288,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("sentence", "with_wheels", "with_the_hosts"),
    [
        ("utils.h:25:10: fatal error: cublasLt.h: No such file or directory", False, True),
        ("/usr/bin/ld: cannot find -lcublas", False, True),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_120f'", False, True),
        ("host_config.h:143:2: error: #error -- unsupported GNU version!", True, True),
        ("RuntimeError: No such kernel on SM120", False, False),
    ],
)
def test_what_this_machines_compilers_lack_is_not_the_models_fault(sentence, with_wheels, with_the_hosts):
    assert bool(hosts_fault(sentence, None)) == with_wheels
    assert bool(hosts_fault(sentence, Path("/opt/cuda"))) == with_the_hosts


def test_tritons_error_is_given_with_the_cause_below_its_caret(judge):
    cause = 'ValueError("type fp8e4nv not supported in this architecture")'
    log = traceback("triton.compiler.errors.CompilationError: at 1:0:").splitlines(keepends=True)
    prefix = log[0].partition("Traceback")[0]
    log[5:5] = [f"{prefix}{line}\n" for line in ("def kernel(", "^", cause)]
    assert judge("".join(log)) == ("failed", f"triton.compiler.errors.CompilationError: at 1:0: {cause}")


def test_pydantics_error_is_given_with_its_cause(judge):
    count = "pydantic_core._pydantic_core.ValidationError: 1 validation error for VllmConfig"
    lines = [
        "Traceback (most recent call last):",
        '  File "/venv/engine/config.py", line 7, in create',
        "    validate()",
        count,
        "  Value error, no group size [type=value_error, input_value=ArgsKwargs(())]",
    ]
    log = "".join(f"(APIServer pid=7) {line}\n" for line in lines)
    assert judge(log) == ("failed", f"{count}: Value error, no group size")
