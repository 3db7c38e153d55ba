"""The KV cache that a trial finds, beside what real GPUs logged; and how long each trial takes.

    python benchmarks/trials_against_logs.py LOGS.tsv CONFIGS --series 0.19 [--only 'H100 1']

The table has the columns card, count, config, vllm, flags (`util 0.95; max-model-len 8192`) and kv_gib.
CONFIGS has a folder with a config.json for each `config`. The series' stack is installed in the cache.
"""

from __future__ import annotations

import argparse
import csv
import re
from collections.abc import Iterator
from pathlib import Path

from trying import cpu_seconds, try_unjudged

from envbuild.catalog.catalog import load_catalog
from envbuild.service.cases import ModelCases
from envbuild.service.own import OwnSetup


def flags_of(text: str) -> Iterator[str]:
    for name, value in re.findall(r"\b(util|max-[a-z-]+) ([\d.]+)", text):
        yield from ("--gpu-memory-utilization" if name == "util" else f"--{name}", value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--series", required=True, help="such as 0.19")
    parser.add_argument("--only", default="", help="a regular expression for 'CARD COUNT CONFIG'")
    arguments = parser.parse_args()
    releases = ModelCases(load_catalog()).knowledge.history("vllm").releases
    version = [each for each in releases if each.startswith(f"{arguments.series}.")][-1]
    print(
        "| Stack | Cards | Model | Real, GiB | Trial | Error | Seconds | CPU seconds |",
        "|---" * 8 + "|",
        sep="\n",
    )
    for row in csv.DictReader(arguments.logs.read_text("utf-8").splitlines(), delimiter="\t"):
        name = f"{row['card']} {row['count']} {row['config']}"
        if not (f"{arguments.series}." in row["vllm"] and re.search(arguments.only, name)):
            continue
        cards, own = f"{row['count']}x {row['card']}", OwnSetup(tuple(flags_of(row["flags"])))
        before = cpu_seconds()
        model = arguments.configs / row["config"]
        trial = try_unjudged(f"vllm=={version}", cards, model, own, without=("batch", "eager"))
        found = trial.kv_cache_bytes / 2**30 if trial.kv_cache_bytes else None
        figures = f"{found:.2f} | {found - float(row['kv_gib']):+.2f}" if found else " | "
        stop = "" if trial.result == "started" else f" {trial.result}: {trial.detail}"
        print(
            f"| {trial.stack} | {cards} | {row['config']} | {row['kv_gib']} | {figures} | "
            f"{trial.seconds:.0f} | {cpu_seconds() - before:.0f} |{stop}",
            flush=True,
        )


if __name__ == "__main__":
    main()
