"""Writes docs/matrix.md and the README's table from the shipped data."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TABLE = re.compile(r"(?<=```text\n)vllm, x86_64 .*?(?=```)", re.DOTALL)
PAGE = """\
# The matrix

The matrix says which stack each GPU and driver gets, or why there is none. Ask it about your own machine:

```sh
envbuild matrix --gpu "RTX 5090"               # each driver's stack, with the reasons
envbuild matrix --format html > matrix.html    # every cell, on one page
```

These are the stacks that its cells recommend. The last column counts the architectures that were
[rehearsed](rehearsal.md){stand_in}. `python tools/write_matrix_docs.py` writes this page.

| Stack | Recommended for | Evidence |
|---|---|---|
{rows}
"""


def matrix(*options: str) -> str:
    command = [sys.executable, "-m", "envbuild", "matrix", "--out", str(ROOT), *options]
    return subprocess.check_output(command, encoding="utf-8")


def rows(cells: list[dict[str, Any]]) -> Iterator[str]:
    evidence_by_stack = defaultdict(dict)
    for cell in cells:
        if cell["stack"]:
            evidence_by_stack[cell["stack"]][cell["gpu"]] = cell["evidence"]
    for stack, by_gpu in evidence_by_stack.items():
        results = Counter(evidence["result"] for evidence in by_gpu.values() if evidence)
        counts = ", ".join(f"{count} {result}" for result, count in results.most_common())
        yield f"| `{stack}` | {', '.join(by_gpu)} | {counts or 'none'} |"


def summary() -> str:
    cells = json.loads(matrix("--json"))["cells"]
    stand_in = any(cell["evidence"] and cell["evidence"]["stand_in_base"] for cell in cells)
    remark = ", some or all on a stand-in for the base image" if stand_in else ""
    return PAGE.format(rows="\n".join(rows(cells)), stand_in=remark)


def pages() -> dict[Path, str]:
    readme, table = ROOT / "README.md", matrix("--engine", "vllm", "--platform", "x86_64")
    text, count = TABLE.subn(lambda _old: table, readme.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{readme} must have one table of vLLM's cells, and has {count}.")
    return {ROOT / "docs/matrix.md": summary(), readme: text}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
