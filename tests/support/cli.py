"""Runs the command line as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "envbuild"]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def envbuild(*args, env=None, cwd=None, stdin=None, timeout=900):
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        capture_output=True,
        input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        cwd=cwd,
        timeout=timeout,
    )
    run = Run(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert 'envbuild/cli/app.py", line' not in run.stderr, run.stderr
    return run
