import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios

import pytest

PROGRAM = """
from envbuild.progress import SILENT
from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
fetch_model(PINNED_EXAMPLE, SILENT)
print("the next line", flush=True)
"""


@pytest.mark.large
def test_the_hubs_bars_draw_nothing_after_the_download(tmp_path):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    env = os.environ | {"HF_HOME": str(tmp_path)}
    shown = b""
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    assert b"Fetching" in shown
    assert shown.endswith(b"the next line\r\n")
