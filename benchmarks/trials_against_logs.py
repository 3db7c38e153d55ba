"""The KV cache that a trial finds, beside what real GPUs logged; and how long each trial takes.

    python benchmarks/trials_against_logs.py LOGS.tsv CONFIGS --series 0.19 [--only 'H100 1']

The table has the columns card, count, config, vllm, flags (`util 0.95; max-model-len 8192`) and kv_gib.
CONFIGS has a folder with a config.json for each `config`. The series' stack is installed in the cache.
"""

from __future__ import annotations

import argparse
import csv
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from envbuild import api
from envbuild.catalog.catalog import load_catalog
from envbuild.image.venv.run import InstallOptions
from envbuild.models.load import load_model
from envbuild.models.ref import ModelRef
from envbuild.progress import SILENT
from envbuild.service.cases import ModelCases
from envbuild.service.own import OwnSetup
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.trial.run import Trials


def flags_of(text: str) -> Iterator[str]:
    for name, value in re.findall(r"\b(util|max-[a-z-]+) ([\d.]+)", text):
        yield from ("--gpu-memory-utilization" if name == "util" else f"--{name}", value)


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--series", required=True, help="such as 0.19")
    parser.add_argument("--only", default="", help="a regular expression for 'CARD COUNT CONFIG'")
    arguments = parser.parse_args()
    catalog = load_catalog()
    cases, trials = ModelCases(catalog), Trials(catalog, InstallOptions(), SILENT)
    version = [v for v in cases.knowledge.history("vllm").releases if v.startswith(f"{arguments.series}.")][
        -1
    ]
    print(
        "| Cards | Model | Real, GiB | Trial | Error | Seconds | CPU seconds |\n|---|---|---|---|---|---|---|"
    )
    for row in csv.DictReader(arguments.logs.read_text("utf-8").splitlines(), delimiter="\t"):
        name = f"{row['card']} {row['count']} {row['config']}"
        if not (row["vllm"].startswith(f"{arguments.series}.") and re.search(arguments.only, name)):
            continue
        (gpu,) = catalog.gpus.parse_all([f"{row['count']}x {row['card']}"])
        record = api.make([row["card"]], engine=f"vllm=={version}", write=False).stack.record
        model = load_model(ModelRef.parse(arguments.configs / row["config"]))
        service = Service.of(model, gpu, OwnSetup(tuple(flags_of(row["flags"]))))
        before = cpu_seconds()
        trial = trials.run(plan_launch(service, record, cases), None)
        assert trial
        found = trial.kv_cache_bytes / 2**30 if trial.kv_cache_bytes else None
        figures = f"{found:.2f} | {found - float(row['kv_gib']):+.2f}" if found else " | "
        stop = "" if trial.result == "started" else f" {trial.result}: {trial.detail}"
        print(
            f"| {gpu.count} x {row['card']} | {row['config']} | {row['kv_gib']} | {figures} | "
            f"{trial.seconds:.0f} | {cpu_seconds() - before:.0f} |{stop}",
            flush=True,
        )


if __name__ == "__main__":
    main()
