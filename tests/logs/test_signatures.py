# ruff: noqa: E501 - the lines are as long as engines print them
import re
from typing import get_args

import pytest

from envbuild.catalog.catalog import load_catalog
from envbuild.errors import InputError
from envbuild.findings import Code
from envbuild.logs.signatures import load_signatures, match_exception, match_prose, scan_log

LINES = {
    "no-kernel-image": "CUDA error: no kernel image is available for execution on the device",
    "ptxas-unknown-gpu": "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'",
    "nvcc-unknown-gpu": "nvcc fatal   : Unsupported gpu architecture 'compute_120a'",
    "unsupported-ptx": "CUDA error: the provided PTX was compiled with an unsupported toolchain.",
    "driver-too-old": "CUDA driver version is insufficient for CUDA runtime version",
    "driver-function": "_C.abi3.so: undefined symbol: cuTensorMapEncodeTiled",
    "cuda-compat": "cudaGetDeviceCount(). Error 803: system has unsupported display driver",
    "no-driver": "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory",
    "cpu-only-torch": "AssertionError: Torch not compiled with CUDA enabled",
    "other-cuda-major": "ImportError: libcudart.so.13: cannot open shared object file",
    "libnuma": "ImportError: libnuma.so.1: cannot open shared object file",
    "missing-library": "ImportError: libcudnn.so.9: cannot open shared object file",
    "torch-symbol": "common_ops.abi3.so: undefined symbol: _ZNK3c106SymInt6sym_neERKS0_",
    "other-symbol": "libmlx.so: undefined symbol: cblas_sgemm",
    "glibc": "libm.so.6: version `GLIBC_2.38' not found (required by x.so)",
    "system-nvjitlink": "libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1",
    "system-libstdcxx": "/usr/lib/x86_64-linux-gnu/libstdc++.so.6: version `CXXABI_1.3.15' not found",
    "triton-layout": 'Assertion `!a && "mma -> mma layout conversion is only supported on Ampere"',
    "gcc-too-new": "#error -- unsupported GNU version! gcc versions later than 12 are not supported!",
    "triton-finds-no-driver": "AssertionError: libcuda.so cannot found!",
    "windows-one-gpu": r"[TM][ERROR] Assertion fail: D:\a\src/turbomind/models/llama/Barrier.h:20",
    "cublas-failure": "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasGemmEx(...)`",
    "two-nccl-wheels": "Invalid config blocking attribute value -2147483648",
    "small-shm": "NCCL WARN Error: failed to extend /dev/shm/nccl-x1 to 9637892 bytes",
    "nccl-failure": "RuntimeError: NCCL error: unhandled system error",
    "no-c-compiler": "RuntimeError: Failed to find C compiler.",
    "no-python-headers": "fatal error: Python.h: No such file or directory",
    "no-nvcc": "FileNotFoundError: [Errno 2] No such file or directory: '/usr/local/cuda/bin/nvcc'",
    "no-ninja": "FileNotFoundError: [Errno 2] No such file or directory: 'ninja'",
    "nvcc-and-headers": '#error "CUDA compiler and CUDA toolkit headers are incompatible"',
    "pyairports": "ERROR: No matching distribution found for pyairports",
    "numpy-2": "ModuleNotFoundError: No module named 'numpy.lib.function_base'",
    "aimv2": "ValueError: 'aimv2' is already used by a Transformers config",
    "special-tokens-extended": "TokenizersBackend has no attribute all_special_tokens_extended",
    "fastapi-routers": "AttributeError: '_IncludedRouter' object has no attribute 'name'",
    "kernels-revision": "ValueError: Either a revision or a version must be specified.",
    "triton-f16-conversion": "Unsupported conversion from f16 to f16",
    "cudnn-refused": "RuntimeError: CRITICAL WARNING: PyTorch 2.9.1 & CuDNN Compatibility Issue Detected",
    "bfloat16-refused": "Bfloat16 is only supported on GPUs with compute capability of at least 8.0.",
    "hidden-config-error": "AttributeError: 'dict' object has no attribute 'architectures'",
    "missing-model-code": "OSError: /model does not appear to have a file named modeling_x.py. Checkout",
    "damaged-weights": "SafetensorError: Error while deserializing header: incomplete metadata",
    "weights-do-not-fit": "Expected shape (1024, 576) but received shape (1536, 576) for parameter x",
    "missing-weights": "RuntimeError: Cannot find any model weights with `/model`",
    "no-chat-template": "Cannot use chat template functions because tokenizer.chat_template is not set",
    "gpu-memory": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "host-memory": "    Reason:       OOMKilled",
    "no-platform-found": "INFO No platform detected, vLLM is running on UnspecifiedPlatform",
    "lmdeploy-fallback": "lmdeploy - WARNING - Fallback to pytorch engine because turbomind is not installed",
    "vllm-native-import": "WARNING Failed to import from vllm._C with ImportError()",
    "vllm-v0-fallback": "WARNING This GPU is not supported by the V1 Engine. Falling back to V0.",
    "attention-fallback": "INFO Cannot use FlashAttention-2 backend because flash_attn is not found.",
    "sigfpe": "ended by SIGFPE (Floating point exception)",
    "illegal-memory-access": "[TM][ERROR] CUDA runtime error: an illegal memory access was encountered",
    "illegal-instruction": "ended by SIGILL (Illegal instruction)",
    "death-by-signal": "ended by SIGKILL (Killed)",
    "fatal-line": "RuntimeError: Engine core initialization failed. See root cause above.",
    "libstdcxx": "libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by sampling.so)",
    "cudnn-mix": "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 8, 0)",
    "no-room-for-cache": "AssertionError: No enough gpu memory for kv cache.",
    "context-over-cache": "(9000) is larger than the maximum number of tokens that can be stored in KV cache (4112).",
    "memory-in-use": "Free memory on device cuda:1 (7.5/23.6 GiB) on startup is less than desired",
    "gpu-shared": "ValueError: The memory capacity is unbalanced.",
    "kernel-shared-memory": "out of resource: shared memory, Required: 131072, Hardware limit: 101376.",
    "disk-full": "OSError: [Errno 28] No space left on device",
    "heads-not-divisible": "attention heads (28) must be divisible by tensor parallel size (8).",
    "shard-not-whole-blocks": "gate's and up's weight = 192 is not divisible by weight quantization block_n = 128.",
    "shard-not-aligned": "ValueError: The input size is not aligned with the quantized weight shape.",
    "too-few-gpus": "World size (4) is larger than the number of available GPUs (2) in this node.",
    "peer-access": "Cuda error custom_all_reduce.cuh:307 'peer access is not supported between these two devices'",
    "same-gpu-twice": "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000",
    "backend-refused": "Selected backend AttentionBackendEnum.FLASH_ATTN is not valid for this configuration.",
    "no-backend": "ValueError: No valid attention backend found for cuda with head_size=576",
    "attention-needs-other-gpu": "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
    "xformers-no-operator": "No operator found for `memory_efficient_attention_forward` with inputs:",
    "flashinfer-architecture": "RuntimeError: No supported CUDA architectures found for major versions [12].",
    "no-driver-to-link": "ld: cannot find -lcuda",
    "toolkit-incomplete": "sampling.cuh:19:10: fatal error: curand.h: No such file or directory",
    "toolkit-and-torch": "CUDA version (11.8) mismatches the version that was used to compile PyTorch (12.4).",
    "quantization-needs-newer-gpu": "for the current GPU. Minimum capability: 80. Current capability: 70.",
    "fp8-before-ada": "AssertionError: fp8e4nv data type is not supported on CUDA arch < 89",
    "no-quantized-kernel": "NotImplementedError: No NvFp4 MoE backend supports the deployment configuration.",
    "quantization-unknown": "ValueError: Unknown quantization method: exl3. Must be one of ['awq'].",
    "quantization-flag": "ValueError: Cannot find the config file for awq",
    "dtype-for-quantization": "torch.bfloat16 is not supported for quantization method gptq. "
    "Supported dtypes: [torch.float16]",
    "float16-refused": "Value error, The model type 'gemma2' does not support float16.",
    "model-type-unknown": "The checkpoint you are trying to load has model type `qwen3` but Transformers",
    "architecture-unknown": "ValueError: Model architectures ['Qwen3ForCausalLM'] are not supported for now.",
    "per-layer-attribute": "'num_key_value_heads' is a per-layer attribute and may vary across layers.",
    "registered-twice": "ValueError: 'qwen3_next' is already used by a Transformers config",
    "remote-code": "Please pass the argument `trust_remote_code=True` to allow custom code to be run.",
    "context-over-model": "User-specified context_length (65536) is greater than the derived context_length (40960).",
    "missing-extra": "ImportError: Please install vllm[video] for video support",
    "model-code-needs-package": "requires the following packages that were not found in your environment: timm.",
    "numpy-abi": "ValueError: numpy.dtype size changed, may indicate binary incompatibility.",
    "numba-numpy": "ImportError: Numba needs NumPy 2.2 or less. Got NumPy 2.3.",
    "flashinfer-versions": "flashinfer-cubin version (0.6.1) does not match flashinfer version (0.6.3).",
    "torch-companions": "RuntimeError: operator torchvision::nms does not exist",
    "below-minimum": "sgl-kernel is installed with version 0.3.1, which is less than the minimum required version 0.3.4.",
    "outside-range": "ImportError: tokenizers>=0.21,<0.22 is required for a normal functioning of this module",
    "torch-load-refused": "we now require users to upgrade torch to at least v2.6 in order to use the function.",
    "source-build": "  Building wheel for vllm (pyproject.toml)",
    "conflicting-requirements": "ERROR: ResolutionImpossible: for help visit",
    "harmony-vocabulary": "HarmonyError: error downloading or loading vocab file",
    "tiktoken-vocabulary": "ConnectionError: HTTPSConnectionPool(host='openaipublic.blob.core.windows.net', port=443)",
    "flashinfer-download": "RuntimeError: Failed to download cubins: checksum mismatch",
    "gated-model": "OSError: You are trying to access a gated repo.",
    "hub-unreachable": "OSError: We couldn't connect to the hub to load the files",
    "no-such-model": "HFValidationError: Repo id must be in the form 'repo_name' or 'namespace/repo_name'",
    "no-container-toolkit": 'could not select device driver "" with capabilities: [[gpu]].',
    "image-needs-newer-driver": "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8,",
    "toolkit-sees-no-driver": "nvidia-container-cli: initialization error: nvml error: driver not loaded",
    "driver-half-updated": "Failed to initialize NVML: Driver/library version mismatch",
    "container-lost-gpu": "Failed to initialize NVML: Unknown Error",
    "fabric-manager": "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
    "gpu-fault": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "forked-after-cuda": "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
    "no-main-guard": "An attempt has been made to start a new process before the",
    "unknown-option": "vllm: error: unrecognized arguments: --max-len 4096",
    "bad-option-value": "vllm serve: error: argument --dtype: invalid choice: 'fp16'",
    "turbomind-lacks-model": "WARNING - Fallback to pytorch engine because `m` not supported by turbomind engine.",
    "template-not-guessed": "WARNING - Did not find a chat template matching /models/tuned.",
    "rope-scaling-unknown": "ValueError: `rope_scaling` must be a dictionary with two fields",
    "tokenizer-format": "Exception: data did not match any variant of untagged enum ModelWrapper",
    "service-sets-port": "ValueError: VLLM_PORT 'tcp://10.0.0.9:80' appears to be a URI.",
    "ranks-cannot-meet": "DistNetworkError: The client socket has timed out after 600s",
    "mkl-threading": "Error: mkl-service: MKL_THREADING_LAYER=INTEL is incompatible with libgomp.so.1",
    "tool-call-not-parsed": "ERROR 01-01 10:00:00 [x.py:157] Error in extracting tool call from response.",
}
EXCEPTIONS = {
    "in-web-framework": "AttributeError: 'Mount' object has no attribute 'verbs'",
    "switched-on-and-missing": "ValueError: it is enabled but 'hf_transfer' package is not available",
    "python-too-old": "TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'",
    "model-code-and-transformers": "TypeError: forward() got an unexpected keyword argument 'cache_position'",
    "old-model-type": "KeyError: 'qwen2'",
    "unexpected-tensor": "KeyError: 'blocks.3.proj.qweight'",
    "attention-asserts": "AssertionError",
    "triton-helper": "CalledProcessError: Command '['cc', '/tmp/a/cuda_utils.c']' returned non-zero exit status 1.",
    "quantization-not-on-gpu": "RuntimeError: NVFP4 GEMM is not supported on SM86",
    "nameless-user": "OSError: No username set in the environment",
    "other-model-name": "NotFoundError: The model `a/b` does not exist.",
    "other-task": "BadRequestError: The model does not support Embeddings API",
    "too-many-media": "ValueError: At most 2 video(s) may be provided in one prompt.",
    "field-missing": "{'type': 'missing', 'loc': ('body', 'messages'), 'msg': 'Field required'}",
    "no-such-route": '{"detail":"Not Found"}',
    "swap-space": "ValueError: Too large swap space. 32.00 GiB out of the 15.00 GiB total",
    "native-module-missing": "ModuleNotFoundError: No module named 'vllm._C'",
    "name-gone-from-transformers": "ImportError: cannot import name 'LossKwargs' from 'transformers.utils'",
    "name-gone": "ImportError: cannot import name 'cached_download' from 'huggingface_hub'",
    "missing-module": "ModuleNotFoundError: No module named 'decord'",
    "no-device": "RuntimeError: Failed to infer device type",
    "cache-too-small": "(9 GiB KV cache is needed, which is larger than the available KV cache memory (0.0 GiB).",
    "size-not-divisible": "AssertionError: 16 is not divisible by 3",
    "prompt-too-long": "ValueError: This model's maximum context length is 4096 tokens.",
    "port-in-use": "OSError: [Errno 98] Address already in use",
    "not-writable": "PermissionError: [Errno 13] Permission denied: '/.cache'",
    "bad-arguments": "launch_server.py: error: these two options are mutually exclusive",
    "package-hidden": "ModuleNotFoundError: No module named 'sglang.srt'; 'sglang' is not a package",
    "no-cuda-path": "ImportError: DLL load failed while importing _turbomind: no such module",
    "missing-dll": "ImportError: DLL load failed while importing _C: no such procedure",
    "not-for-windows": "ModuleNotFoundError: No module named 'resource'",
    "asks-for-newer": "ValueError: Please use torchao version >= 0.15.0 to load it",
    "engine-argument": "TypeError: ServerArgs.__init__() got an unexpected keyword argument 'tp'",
    "bitsandbytes-tensor": "KeyError: 'layers.3.self_attn.o_proj.weight.absmax'",
    "adapter-tensor": "ValueError: There is no module or parameter named 'base_model' in LlamaForCausalLM",
    "nccl-system-call": "RuntimeError: unhandled system error (run with NCCL_DEBUG=INFO for details)",
    "feature-needs-other-gpu": "RuntimeError: SGLang only supports sm75 and above.",
    "split-refused": "NotImplementedError: Pipeline parallelism is not supported for this model.",
    "unknown-parser": "KeyError: 'invalid tool call parser: x (chose from { hermes })'",
    "missing-model-file": "OSError: Can't load image processor for '/m'.",
    "cuda-does-not-start": "RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment",
    "gpu-by-uuid": "ValueError: invalid literal for int() with base 10: 'MIG-41b3'",
    "certificate": "SSLError: [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed",
    "open-files": "OSError: [Errno 24] Too many open files",
    "cache-not-executable": "ImportError: /tmp/x/cuda_utils.so: failed to map segment from shared object",
    "call-does-not-fit": "TypeError: plan() got an unexpected keyword argument 'window'",
    "worker-silent": "TimeoutError: RPC call to execute_model timed out.",
    "no-platform": "NotImplementedError",
    "proxy-takes-own-request": "AssertionError: res=<Response [502]>",
    "tensor-shape": "AssertionError",
    "config-not-understood": "KeyError: 'factor'",
    "argument-missing": "vllm serve: error: the following arguments are required: model_tag",
    "argument-without-flag": "api_server.py: error: unrecognized arguments: /models/a",
    "model-file-not-there": "FileNotFoundError: [Errno 2] No such file or directory: '/m/tokenizer.json'",
    "options-refused": "ValueError: max_num_batched_tokens (512) is smaller than max_model_len (4096).",
    "template-refuses": "jinja2.exceptions.TemplateError: Conversation roles must alternate",
    "in-flashinfer-build": "RuntimeError: Ninja build failed. Ninja output:",
    "in-triton-compiler": "RuntimeError: PassManager::run failed",
    "in-torch-compile": "torch._inductor.exc.InductorError: IndexError",
    "in-graph-capture": "Exception: Capture cuda graph failed: 3",
    "in-tokenizer": "TypeError: not a string",
    "in-weight-loading": "IndexError: list index out of range",
}
RAISED_IN = {
    "in-web-framework": 'File "/x/starlette/routing.py", line 7, in f',
    "python-too-old": 'File "/usr/lib/python3.9/site-packages/x/y.py", line 3',
    "model-code-and-transformers": 'File "/hf/modules/transformers_modules/m/modeling_m.py", line 3',
    "old-model-type": 'File "transformers/models/auto/configuration_auto.py", line 3',
    "unexpected-tensor": 'File "models/m.py", line 3, in load_weights',
    "attention-asserts": "assert is_fa_version_supported(version)",
    "options-refused": 'File "/site-packages/vllm/config/scheduler.py", line 3, in verify',
    "no-platform": 'File "/site-packages/vllm/platforms/interface.py", line 3, in f',
    "proxy-takes-own-request": 'File "http_server.py", line 3, in _wait_and_warmup',
    "tensor-shape": 'File "layers/linear.py", line 3, in weight_loader\nassert a.shape == b.shape',
    "config-not-understood": 'factor = rope_scaling["factor"]',
    "in-flashinfer-build": 'File "/site-packages/flashinfer/jit/cpp_ext.py", line 3, in run_ninja',
    "in-triton-compiler": 'File "/site-packages/triton/backends/nvidia/compiler.py", line 3, in make_llir',
    "in-torch-compile": 'File "/site-packages/torch/_inductor/graph.py", line 3, in codegen',
    "in-graph-capture": 'File "/sglang/srt/model_executor/cuda_graph_runner.py", line 3, in __init__',
    "in-tokenizer": 'File "/site-packages/transformers/models/llama/tokenization_llama.py", line 3, in f',
    "in-weight-loading": 'File "/site-packages/vllm/models/m.py", line 3, in load_weights',
}
IN_PROSE = {
    "byte-level-markers": "OneĠmoreĠword",
    "one-token-answer": "<unk> <unk> <unk>",
    "host-freezes": "It locks up the whole machine.",
    "memory-told": "We get an OOM after an hour.",
    "hang": "The first request never returns.",
    "garbled-answer": "It writes gibberish.",
    "call-left-in-answer": "content='[TOOL_CALLS]add{}'",
    "thoughts-left-in-answer": "content='Hm.</think>Yes', reasoning=None",
}
IN_CONTEXT = {"system-cuda-on-path", "system-cublas", "virtual-gpu", "virtual-gpu-lacks-feature"}
HEALTHY = """
WARNING FlashInfer is not available. Falling back to the PyTorch-native implementation of top-p.
INFO Cannot use FlashAttention-2 backend for Volta and Turing GPUs.
NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file
W dso_loader.cc:64] Could not load a library; dlerror: libnvinfer.so.7: cannot open shared object file
    signal.signal(signal.SIGSEGV, handler)
    "OOMKilled": false,
    tokenizer_all_special_tokens_extended = tokenizer.all_special_tokens_extended
pyairports==2.1.1
GLIBC_2.17 GLIBC_2.28
INFO Running '/usr/local/cuda/bin/nvcc' with 8 jobs; error 8031 ignored
WARNING Casting torch.bfloat16 to torch.float16. The argument `trust_remote_code` is to be used with Auto classes.
INFO Initializing a V1 LLM engine with config: trust_remote_code=True, tokenizer_mode=auto
Ignore import error when loading sglang.srt.models.glm4v: No module named 'transformers.models.glm4v'
WARNING Custom allreduce is disabled because your platform lacks GPU P2P capability
Building wheel for torch-memory-saver (setup.py): started
Downloading vllm-0.11.0-cp38-abi3-manylinux1_x86_64.whl (438 MB)
libnccl-net.so not found; using the internal plug-in
"""


def test_every_signature_has_a_line_here_and_confirms_something_that_exists(catalog):
    signatures = load_signatures(catalog)
    assert {signature.id for signature in signatures} == {*LINES, *EXCEPTIONS, *IN_CONTEXT, *IN_PROSE}
    known = {*get_args(Code), *(advisory.id for advisory in catalog.advisories)}
    assert {name for signature in signatures for name in signature.confirms} <= known
    asked = {name for advisory in catalog.advisories for name in advisory.when.in_log}
    assert asked | {s.given for s in signatures} <= {None, "repetition-loop", *LINES, *IN_CONTEXT}


def test_every_shipped_signature_names_a_thread_or_a_file_of_a_release(catalog):
    source = re.compile(r"[\w.-]+/[\w.-]+#\d+|[\w-]+ [\w.]+: [\w/]+\.\w+")
    assert [each.id for each in load_signatures(catalog) if not source.fullmatch(each.source or "")] == []


@pytest.mark.parametrize("name", LINES)
def test_a_line_matches_its_signature_and_no_other(name, catalog):
    (match,) = scan_log(f"starting\n\x1b[1;36m(Worker pid=7)\x1b[0m {LINES[name]}\r\n", catalog)
    assert (match.signature.id, match.number) == (name, 2)
    assert match.line.endswith(LINES[name].split()[-1])
    assert not (match.fatal and match.fallback)


@pytest.mark.parametrize("name", EXCEPTIONS)
def test_an_exception_counts_only_where_it_ended_the_run(name, catalog):
    assert scan_log(EXCEPTIONS[name], catalog) == []
    match = match_exception(EXCEPTIONS[name], 40, catalog, RAISED_IN.get(name, ""))
    elsewhere = match_exception(EXCEPTIONS[name], 40, catalog)
    assert name not in RAISED_IN or elsewhere is None or elsewhere.finding.code == "unexplained"
    assert (match.signature.id, match.number) == (name, 40)


@pytest.mark.parametrize("name", IN_PROSE)
def test_a_complaint_counts_only_in_the_reporters_words(name, catalog):
    assert scan_log(IN_PROSE[name], catalog) == []
    match = match_prose(f"Hello.\n{IN_PROSE[name]}", catalog)
    assert (match.signature.id, match.number) == (name, 2)


def test_a_signature_can_depend_on_another_line(catalog):
    def causes(log):
        return [match.signature.id for match in scan_log(log, catalog) if match.signature.kind != "symptom"]

    on_path = "LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/cuda-12.4/lib64\n"
    assert causes(on_path) == causes(LINES["cublas-failure"]) == []
    assert causes(on_path + LINES["cublas-failure"]) == ["system-cublas"]
    refused = "CUDA runtime error: operation not supported"
    assert causes(f"GPU 0: NVIDIA A100-SXM4-80GB\n{refused}") == []
    for card in ("GRID V100D-32C", "NVIDIA A40-24Q"):
        assert causes(f"GPU 0: {card}\n{refused}") == ["virtual-gpu-lacks-feature"]


def test_a_message_may_run_over_several_lines(catalog):
    log = "which is larger than the available KV cache memory (1.1 GiB).\nthe estimated maximum model length is 512."
    assert "--max-model-len 512 " in scan_log(log, catalog)[0].finding.remedy


def test_a_healthy_log_matches_nothing(catalog):
    assert scan_log(HEALTHY, catalog) == []


def test_causes_come_before_symptoms_and_each_signature_once(catalog):
    log = "\n".join([LINES["fatal-line"], LINES["lmdeploy-fallback"], *[LINES["glibc"]] * 3])
    matches = scan_log(log, catalog)
    assert [match.signature.id for match in matches] == ["glibc", "lmdeploy-fallback", "fatal-line"]
    assert "glibc 2.38" in matches[0].finding.remedy


def test_a_match_is_found_late_in_one_huge_line(catalog):
    (match,) = scan_log("İ GLIBC_2.17 " * 5000 + LINES["glibc"] + " x" * 5000, catalog)
    assert match.signature.id == "glibc"
    assert len(match.line) <= 600


def overlay(folder, body, version=1):
    entry = 'id = "libnuma"\ncues = ["site quota"]\ncode = "advisory"\nremedy = "Ask."\n'
    (folder / "signatures.toml").write_text(f"format = {version}\n[[signature]]\n{entry}{body}")
    return load_catalog([folder])


def test_an_overlay_replaces_a_signature(tmp_path):
    catalog = overlay(tmp_path, "pattern = '(?P<size>\\d+) GB'\nmessage = 'Over {size}.'")
    (match,) = scan_log(f"Site quota of 40 GB\n{LINES['libnuma']}", catalog)
    assert match.finding.message == "Over 40."


@pytest.mark.parametrize(
    ("body", "version", "complaint"),
    [
        ("pattern = '('\nmessage = 'x'", 1, "bad regular expression"),
        ("message = '{line.__class__}'", 1, "no group"),
        ("message = 'x'\ncue = 'x'", 1, "cue"),
        ("message = 'x'", 2, "Upgrade envbuild"),
    ],
)
def test_a_bad_overlay_is_refused_by_name(tmp_path, body, version, complaint):
    with pytest.raises(InputError, match=f"signatures.toml.*{complaint}"):
        scan_log("", overlay(tmp_path, body, version))
