"""Runs while the image is built, and gives the same bytes every time.

install.py setup FILE     compiles the standard library, makes the environment, and fetches FILE's uv
install.py wheels FILE    installs FILE's steps, which empty lines separate, then compiles what they added

A wheel that lies beside FILE in the build context is taken from there, with no network.
"""

import os
import re
import struct
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

VENV = Path("/opt/venv")
PYTHON = str(VENV / "bin/python")
UV = Path("/opt/envbuild/uv")
FROM_APT = Path("/opt/envbuild/unpinned.txt")
LOCAL_WHEELS = Path("/mnt")
SECRETS = Path("/run/secrets")
STRICT = ["--no-deps", "--require-hashes", "--only-binary", ":all:"]
BATCH = 400
NOT_STDLIB = {"site-packages", "dist-packages", "test", "tests"}


def secret(name: str) -> str:
    path = SECRETS / name
    return path.read_text("utf-8").strip() if path.is_file() else ""


def configure() -> None:
    """The secret `index` is an index's URL, or lines of UV_*=value and PIP_*=value."""
    os.umask(0o022)
    os.environ.update(
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONHASHSEED="0",
        PIP_DISABLE_PIP_VERSION_CHECK="1",
        UV_HTTP_RETRIES="5",
        UV_HTTP_TIMEOUT="180",
        UV_NO_INSTALLER_METADATA="1",
        UV_PYTHON_DOWNLOADS="never",
    )
    for line in secret("index").splitlines():
        if setting := re.fullmatch(r"([A-Z][A-Z0-9_]*)=(.*)", line):
            os.environ[setting[1]] = setting[2]
        elif line.strip():
            os.environ.update(UV_DEFAULT_INDEX=line.strip(), PIP_INDEX_URL=line.strip())
    if secret("ca"):
        os.environ.update(SSL_CERT_FILE=str(SECRETS / "ca"), PIP_CERT=str(SECRETS / "ca"))
    if secret("netrc"):
        os.environ["NETRC"] = str(SECRETS / "netrc")


def run(*command: str) -> None:
    """Run an installer, hiding the credentials of any URL that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            print(re.sub(r"(?<=://)[^/\s]*@", "****@", line), end="", flush=True)
    if process.returncode:
        sys.exit(process.returncode)


def with_local_wheels(step: str) -> str:
    """The step's requirements, pointing at the wheels that the build context has."""
    local = {re.sub(r"[_.]+", "-", w.name.split("-")[0]).lower(): w for w in LOCAL_WHEELS.glob("*.whl")}
    options, remote, found = [], [], []
    for line in step.splitlines():
        name = re.split("[ =]", line)[0]
        if line.startswith("-"):
            options.append(line)
        elif name in local:
            found.append(f"{name} @ {local[name].as_uri()} {line.split()[-1]}")
        else:
            remote.append(line)
    return "\n".join([*options, *remote, *found] if remote else ["--no-index", *found]) + "\n"


def has_bytecode(source: Path, tag: str, times_hold: bool) -> bool:
    """Bytecode that goes by its source's time is of no use once that time has changed."""
    compiled = source.parent / "__pycache__" / f"{source.stem}.{tag}.pyc"
    header = compiled.read_bytes()[:16] if compiled.is_file() else b""
    if len(header) < 16:
        return False
    _, by_hash, time, size = struct.unpack("<4I", header)
    status = source.stat()
    return bool(by_hash) or (times_hold and (time, size) == (int(status.st_mtime), status.st_size))


def lacking_bytecode(stdlib: Path, tag: str, times_hold: bool = True) -> list[Path]:
    """The modules of the standard library that each process would compile anew."""
    sources = (path for path in stdlib.rglob("*.py") if NOT_STDLIB.isdisjoint(path.relative_to(stdlib).parts))
    files = (path for path in sources if path.is_file() and not path.is_symlink())
    return sorted(path for path in files if not has_bytecode(path, tag, times_hold))


def compile_bytecode(sources: list[Path]) -> None:
    """Hash-checked bytecode outlives a reset of file times.

    What marshal writes depends on what its process did before, so batches are fixed and each gets a new one.
    """

    def compile_batch(start: int) -> None:
        command = [
            sys.executable,
            "-S",
            "-W",
            "ignore",
            "-m",
            "compileall",
            "-fqq",
            "--invalidation-mode=checked-hash",
        ]
        # Exit code 1 stands for templates and test data that are not valid Python, which pip skips too.
        done = subprocess.run([*command, *sources[start : start + BATCH]])
        if done.returncode not in (0, 1):
            sys.exit(f"envbuild: compiling bytecode failed with code {done.returncode}.")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(compile_batch, range(0, len(sources), BATCH)))


def setup(text: str, scratch: Path) -> None:
    os.environ["SOURCE_DATE_EPOCH"] = "315532800"
    # A builder may reset the times of what apt has just installed.
    stdlib = Path(sysconfig.get_path("stdlib"))
    compile_bytecode(lacking_bytecode(stdlib, sys.implementation.cache_tag, not FROM_APT.exists()))
    run(sys.executable, "-m", "venv", str(VENV))
    (scratch / "step.txt").write_text(with_local_wheels(text))
    download = ["download", "--no-cache-dir", "--progress-bar=off", *STRICT, "--dest", str(scratch)]
    run(PYTHON, "-m", "pip", *download, "-r", str(scratch / "step.txt"))
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        UV.write_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))))
    UV.chmod(0o755)


def python_sources() -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in (VENV / "lib").rglob("*.py")}


def wheels(text: str, scratch: Path) -> None:
    before = python_sources()
    # The cache is on the layer's own file system, so each file is written once and then linked.
    install = ["pip", "install", "--no-config", "--cache-dir", str(scratch / "cache"), "--link-mode=hardlink"]
    for step in text.split("\n\n"):
        (scratch / "step.txt").write_text(with_local_wheels(step))
        run(str(UV), *install, "--python", PYTHON, *STRICT, "-r", str(scratch / "step.txt"))
    compile_bytecode(sorted(path for path, _ in python_sources() - before))


if __name__ == "__main__":
    configure()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, TMPDIR=folder)
        {"setup": setup, "wheels": wheels}[sys.argv[1]](Path(sys.argv[2]).read_text(), Path(folder))
