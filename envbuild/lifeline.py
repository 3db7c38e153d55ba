"""Cleans up after a process that had no chance to: one that was killed, or a program that uses the API."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def if_we_die(*command: str) -> Iterator[None]:
    """Runs `command` if this process ends within the block. A shell waits for the end of our pipe."""
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; "$@"', "envbuild-lifeline", *command],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.kill()
