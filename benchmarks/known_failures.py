"""Set-ups that are known to stop on real GPUs, each as a trial.

    python benchmarks/known_failures.py CONFIGS [--only 'vllm==0.19']

CONFIGS has a folder with a config.json for each model, named OWNER--MODEL. Each stack is installed in the
cache. Where the fault lies in one layer, the model keeps only a few, so that one card holds it.
SGLang 0.5.10 needs a whole CUDA 12 toolkit in CUDA_HOME.
"""

from __future__ import annotations

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from trying import cpu_seconds, try_unjudged

from envbuild.errors import SurroundingsError
from envbuild.service.own import OwnSetup

_INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}


def activations_too(numbers: dict[str, Any], layout: str) -> dict[str, Any]:
    group = {
        "targets": ["Linear"],
        "weights": {**numbers, "strategy": "channel", "dynamic": False},
        "input_activations": {**numbers, "strategy": "token", "dynamic": True},
    }
    scheme = {"format": layout, "config_groups": {"group_0": group}, "ignore": ["lm_head", "re:.*mlp.gate$"]}
    return {"quantization_config": {"quant_method": "compressed-tensors", **scheme}}


class Case(NamedTuple):
    engine: str
    gpu: str
    config: str
    sentence: str
    flags: str = ""
    env: dict[str, str] = {}
    layers: int | None = None
    changes: dict[str, Any] = {}
    constraints: tuple[str, ...] = ()


_W8A8 = activations_too(_INT8, "int-quantized")
_CUTLASS = {"VLLM_DISABLED_KERNELS": ""}
CASES = [
    Case("vllm==0.19.1", "RTX 5090", "Qwen--Qwen3-0.6B", "Int8 not supported", "", _CUTLASS, 2, _W8A8),
    Case("vllm==0.35.0", "RTX 5090", "Qwen--Qwen3-0.6B", "Int8 not supported", "", _CUTLASS, 2, _W8A8),
    Case("vllm==0.19.1", "B200", "deepseek-ai--DeepSeek-V2-Lite", "MLA", "--attention-backend TRITON_ATTN"),
    Case("vllm==0.19.1", "H100", "deepseek-ai--DeepSeek-V3.2", "DeepGEMM", layers=4),
    Case("vllm==0.35.0", "A100", "deepseek-ai--DeepSeek-V3.2", "attention backend", layers=4),
    Case(
        "vllm==0.19.1",
        "T4",
        "google--gemma-4-26B-A4B",
        "98304.*65536",
        "--max-model-len 1024",
        layers=6,
        constraints=("transformers<5.15",),
    ),
    Case("vllm==0.35.0", "H100", "Qwen--Qwen3.5-27B", "Mamba cache blocks", "--max-num-seqs 1024"),
    Case(
        "sglang==0.5.23", "B200", "openai--gpt-oss-20b", "attention backend", "--attention-backend flashinfer"
    ),
    Case(
        "sglang==0.5.23",
        "B200",
        "google--gemma-4-26B-A4B",
        "attention backend",
        "--attention-backend flashinfer",
    ),
    Case(
        "sglang==0.5.10.post1",
        "L40S",
        "Qwen--Qwen3-30B-A3B",
        "shared memory",
        layers=2,
        changes=activations_too(_FP8, "float-quantized"),
    ),
    Case(
        "vllm==0.19.1",
        "2x H100",
        "Qwen--Qwen2.5-72B",
        "KV cache",
        "--max-model-len 32768 --gpu-memory-utilization 0.95",
    ),
    Case(
        "vllm==0.19.1", "L4", "Qwen--Qwen3-VL-8B-Instruct", "KV cache|cache blocks", "--max-model-len 16384"
    ),
    Case("vllm==0.19.1", "A10G", "Qwen--Qwen3-8B", "KV cache|cache blocks", "--max-model-len 32768"),
]


def write_config(case: Case, configs: Path, folder: Path) -> None:
    config = json.loads((configs / case.config / "config.json").read_bytes()) | case.changes
    language = config.get("text_config", config)
    if case.layers:
        language["num_hidden_layers"] = case.layers
        del language.get("layer_types", [])[case.layers :]
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for 'ENGINE==VERSION CARD CONFIG'")
    arguments = parser.parse_args()
    print("| Stack | Cards | Model | Reproduced | CPU seconds | Trial |\n|---|---|---|---|---|---|")
    for case in CASES:
        if not re.search(arguments.only, f"{case.engine} {case.gpu} {case.config}"):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            write_config(case, arguments.configs, model := Path(scratch, case.config))
            before = cpu_seconds()
            own = OwnSetup(tuple(case.flags.split()), case.env)
            try:
                trial = try_unjudged(case.engine, case.gpu, model, own, case.constraints)
            except SurroundingsError as error:
                print(f"| {case.engine} | {case.gpu} | {case.config} | not run | | {error} |", flush=True)
                continue
        is_same = trial.result == "failed" and re.search(case.sentence, trial.detail or "")
        print(
            f"| {case.engine} | {case.gpu} | {case.config} | {'yes' if is_same else 'no'} | "
            f"{cpu_seconds() - before:.0f} | {trial.result}: {trial.detail} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
