"""A tiny CUDA engine for an image: it runs the program that CASE names, and if that succeeds, serves."""

import argparse
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--model")
parser.add_argument("--port")
# Like some releases of vLLM, it has no parser without a GPU.
subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
parser.parse_args()

here = Path(__file__).parent
build = Path.home() / ".cache/tiny"
build.mkdir(parents=True, exist_ok=True)
(build / "build.ninja").write_text("Written at every start, by whichever user.")
if not (kept := build / "kept.so").exists():
    # The trace knows a compiler by its name.
    subprocess.run(["nvcc", "-o", kept], executable=shutil.which("true"), check=True)
    kept.touch()
tuning = build / "kernel.best_config"
assert not tuning.exists()
tuning.touch()

name, *arguments = os.environ.get("CASE", "ptx_80 launch").split()
program = Path(shutil.copy(here / name, "/tmp"))
program.chmod(0o755)
os.environ["LD_LIBRARY_PATH"] += f":{here.parent}/nvidia/cu13/lib"
result = subprocess.check_output([program, *arguments], text=True).strip()
if result != "cudaSuccess":
    sys.exit(f"RuntimeError: {result}")
if os.environ.get("FAULT") == "hang":
    subprocess.Popen([program, "steps", str(10**9)])
os.environ.setdefault("FAULT", "no-stop")
runpy.run_path(str(here / "server.py"), run_name="__main__")
