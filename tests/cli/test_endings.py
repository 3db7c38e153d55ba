"""However a command ends, what it started ends too."""

import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from envbuild.image import daemon

COMMAND = """
import os, signal, sys
from envbuild.cli import output

def work():
    try:
        print("working", flush=True)
        sys.stdin.read()
    finally:
        os.kill(os.getpid(), signal.SIGHUP)
        output.TerminalProgress().say("Stopping")
        print("cleaned up")

sys.exit(output.guard(work, (), False))
"""


def started(program, *prefix, **options):
    command = [*prefix, sys.executable, "-c", program]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT], ids=lambda one: one.name)
def test_neither_a_second_signal_nor_a_closed_terminal_stops_the_cleaning_up(ending):
    window, terminal = pty.openpty()
    with started(COMMAND, "env", "--default-signal", stderr=terminal) as command:
        command.stdout.readline()
        os.close(window)
        os.close(terminal)
        command.send_signal(ending)
        assert (command.stdout.read(), command.wait()) == ("cleaned up\n", 130)


def test_under_nohup_a_hangup_is_ignored():
    with started(COMMAND, "nohup") as command:
        command.stdout.readline()
        command.send_signal(signal.SIGHUP)
        command.communicate()
    assert command.returncode == 0


def test_a_process_group_goes_when_its_owner_is_killed():
    program = """
import subprocess, sys
from envbuild.lifeline import if_we_die
group = subprocess.Popen(["sh", "-c", "sleep 60 && echo survived & wait"], start_new_session=True)
with if_we_die("kill", "-s", "KILL", "--", f"-{group.pid}"):
    print("working", flush=True)
    sys.stdin.read()
"""
    with started(program) as owner:
        owner.stdout.readline()
        owner.kill()
        assert owner.stdout.read() == ""


@pytest.mark.container
def test_a_container_goes_when_its_owner_is_killed(base_image):
    program = f"""
import sys
from envbuild.image import daemon
with daemon.container({base_image!r}, entrypoint=["sleep", "120"], network_mode="none") as container:
    print(container.id, flush=True)
    sys.stdin.read()
"""
    with started(program) as owner:
        its = {"id": owner.stdout.readline().strip()}
        assert len(daemon.api().containers(filters=its)) == 1
        owner.kill()
    deadline = time.monotonic() + 100
    while daemon.api().containers(all=True, filters=its):
        assert time.monotonic() < deadline
        time.sleep(0.2)
