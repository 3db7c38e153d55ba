"""Runs the probe program in an environment that `install` made: with no network, where the system allows."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from envbuild.errors import SurroundingsError
from envbuild.findings import Finding
from envbuild.lifeline import if_we_die
from envbuild.models.fetch import LocalModel
from envbuild.paths import cache_root
from envbuild.stack.installed import Installed
from envbuild.stack.report import Check
from envbuild.verify.checks import findings_check
from envbuild.verify.place import GRACE, Task, jobs_that_fit
from envbuild.verify.program import program_source

_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CC", "CXX", "LANG", "USER")
"""What finds the host's compilers and driver. Other variables could lead an engine to the user's caches."""
_NETWORK = ("--net", "--uts")
_PROCESSES = ("--ipc", "--pid", "--mount-proc", "--kill-child")
_SECONDS_TO_STOP = 10
_LINK = ".venv"


class InVenv:
    is_image = False

    def __init__(self, installed: Installed, model: LocalModel | None = None) -> None:
        self._installed = installed
        needed = [
            installed.folder,
            cache_root(),
            Path(tempfile.gettempdir()),
            *([model.folder] if model else []),
        ]
        self._isolation, self._refusal = _isolation(any(p.is_relative_to("/dev/shm") for p in needed))
        self._digest = hashlib.sha256(
            os.fsencode(f"{installed.record.stack_id} {installed.folder}")
        ).hexdigest()

    @property
    def id(self) -> str:
        return f"venv:{self._digest}"

    @property
    def entry_point(self) -> Sequence[str]:
        return self._installed.record.runtime.command

    def path_of(self, model: LocalModel) -> str:
        return str(model.folder)

    def compile_jobs(self) -> int:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return jobs_that_fit(len(os.sched_getaffinity(0)), memory)

    def network_check(self) -> Check:
        open_network = Finding(
            "advisory",
            "warning",
            f"The checks had this machine's network, as it allows no namespace ({self._refusal}). "
            "Whether the engine starts without a network is not judged.",
            "Verify the image, or allow user namespaces.",
        )
        findings = [] if self._isolation else [open_network]
        return findings_check("no-network", findings, "the checks ran in a network namespace of their own")

    def run(self, task: Task, on_line: Callable[[str], None]) -> str:
        if task.plan.serve and not self._isolation:
            _require_free(task.plan.serve.port)
        # The name is short, because engines make sockets under TMPDIR, whose paths are limited.
        with tempfile.TemporaryDirectory(prefix="eb-") as scratch:
            program, plan = Path(scratch, "program.py"), Path(scratch, "plan.json")
            program.write_text(program_source(), encoding="utf-8")
            plan.write_text(json.dumps(dataclasses.asdict(task.plan)), encoding="utf-8")
            home = self._kept_home(task.rehearsed_arch) if task.rehearsed_arch else Path(scratch, "home")
            # As in the image. mlx lists no models where this folder is missing.
            (home / ".cache/huggingface/hub").mkdir(parents=True, exist_ok=True)
            process = subprocess.Popen(
                [*self._isolation, self._installed.python, "-I", program, plan],
                env=self._variables(task, home, scratch),
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            timer = threading.Timer(
                min(task.plan.timeout + GRACE, threading.TIMEOUT_MAX), self._stop, [process]
            )
            timer.daemon = True
            with process, if_we_die("kill", "-s", "TERM", "--", f"-{process.pid}"):
                try:
                    timer.start()
                    for line in process.stdout or ():
                        on_line(line.rstrip("\n"))
                    return f"the program exited with code {process.wait()}"
                finally:
                    timer.cancel()
                    self._stop(process)

    def _stop(self, process: subprocess.Popen[str]) -> None:
        """With a namespace for processes, all end with `unshare`. Else the program ends its own children."""
        if _PROCESSES[-1] not in self._isolation:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
        process.kill()

    def _variables(self, task: Task, home: Path, scratch: str) -> dict[str, str]:
        own = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        variables = self._installed.environment({"PATH": os.defpath, **own})
        variables |= {"HOME": str(home), "TMPDIR": scratch}
        if not self._isolation:
            variables["HF_HUB_OFFLINE"] = "1"
        if task.cards:
            # A scheduler's choice of cards holds.
            chosen = ",".join(str(card.index) for card in task.cards)
            variables["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", chosen)
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return {**variables, **task.env}

    def _kept_home(self, arch: str) -> Path:
        """Only rehearsals use it. Those of environments that are gone are removed."""
        homes = cache_root().absolute() / "rehearsals"
        for link in homes.glob(f"*/{_LINK}"):
            if not link.exists():
                shutil.rmtree(link.parent, ignore_errors=True)
        home = homes / f"{self._digest[:12]}-{arch}"
        home.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (home / _LINK).symlink_to(self._installed.python)
        return home


def _isolation(needs_host_shm: bool) -> tuple[list[str], str]:
    """The words that put a command in namespaces; or none, and the system's reason."""
    user = () if os.geteuid() == 0 else ("--map-root-user",)
    enter = (sys.executable, "-IS", str(Path(__file__).with_name("namespace.py")))
    # Inside a container, /proc can often not be mounted anew.
    attempts = (
        ["unshare", *user, *_NETWORK, *_PROCESSES, *enter, "host-shm" if needs_host_shm else "own-shm"],
        ["unshare", *user, *_NETWORK, *enter, "host-shm"],
    )
    if not shutil.which("unshare"):
        return [], "there is no `unshare`"
    for words in attempts:
        tried = subprocess.run([*words, "true"], capture_output=True, text=True, errors="replace")
        if tried.returncode == 0:
            return words, ""
    return [], "".join(tried.stderr.strip().splitlines()[-1:])


def _require_free(port: int) -> None:
    """Another server there would answer in place of ours."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise SurroundingsError(
            "os-error", f"Port {port} is in use, and this system allows no network namespace. Free it first."
        ) from error
