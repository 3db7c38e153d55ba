"""How many of `make --model`'s answers rest on a shipped trial, and how long one takes, with no network.

    python benchmarks/shipped_trials.py CONFIGS [--engine vllm] [--gpu G]... [--driver D]... [--matrices DIR]

CONFIGS has a folder for each model. An answer rests on a trial if a model of its kind started with its line.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

from make_speed import seconds

from envbuild import api

CARDS = ("T4", "A100 80GB", "A10", "RTX 4090", "L40S", "H100", "H200", "B200", "B300", "RTX 5090")
DRIVERS = ("575", "595")
RUNS = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--engine", default="vllm")
    parser.add_argument("--gpu", action="append")
    parser.add_argument("--driver", action="append")
    parser.add_argument("--matrices", action="append", type=Path, default=[])
    args = parser.parse_args()
    models = sorted(path.parent.resolve() for path in args.configs.glob("*/config.json"))
    cards, drivers = args.gpu or CARDS, args.driver or DRIVERS
    accepted, tried, lacking = Counter[str](), Counter[str](), Counter[str]()
    timed: list[str] = []
    with tempfile.TemporaryDirectory() as empty:
        # An earlier search in the cache would answer for stacks that are not shipped.
        os.environ["ENVBUILD_CACHE_DIR"] = empty
        for model, card, driver in product(models, cards, drivers):
            try:
                plan = api.make(
                    [card],
                    driver=driver,
                    engine=args.engine,
                    model=model,
                    matrices=args.matrices,
                    offline=True,
                    write=False,
                    out=Path(empty),
                ).models[0]
            except api.EnvbuildError:
                continue
            accepted[card] += 1
            if plan.trial and plan.trial.result == "started":
                tried[card] += 1
                timed = timed or ["--gpu", card, "--driver", driver, "--model", str(model)]
            else:
                lacking[model.name] += 1
        print("| Card | Accepted | On a trial | Share |\n|---|---|---|---|")
        rows = [
            *((card, accepted[card], tried[card]) for card in cards),
            ("all", accepted.total(), tried.total()),
        ]
        for card, answers, on_a_trial in rows:
            print(f"| {card} | {answers} | {on_a_trial} | {on_a_trial / max(answers, 1):.0%} |")
        print("\nMost often without:", ", ".join(f"{name} ({n})" for name, n in lacking.most_common(10)))
        if timed:
            make = [sys.executable, "-m", "envbuild", "make", "--offline", "--engine", args.engine, *timed]
            make += [f"--matrices={folder.resolve()}" for folder in args.matrices]
            median = seconds(make, dict(os.environ), RUNS)
            print(f"`make --model` takes {median:.2f} s, the median of {RUNS} runs.")


if __name__ == "__main__":
    main()
