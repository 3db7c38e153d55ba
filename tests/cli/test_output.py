"""What a person sees, on a terminal and in the help."""

import os
import pty
import subprocess

import pytest

from tests.support.cli import COMMAND, envbuild
from tests.support.models import model_folder

FLEET = """
prefer = "newest"
[[pool]]
name = "training"
gpus = ["2x H100", "H200", "2x A100"]
drivers = [580, 595]
models = "model"
[[pool]]
name = "old"
gpus = "V100"
drivers = 535
"""


def on_terminal(*arguments, cwd, columns):
    reader, terminal = pty.openpty()
    env, shown = os.environ | {"COLUMNS": str(columns), "NO_COLOR": "1"}, b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=terminal, cwd=cwd, env=env):
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    return shown.decode().splitlines()


def test_a_fleet_leads_with_a_table_and_only_lines_to_paste_are_wider_than_the_terminal(tmp_path):
    model_folder(tmp_path / "model", "Qwen3-30B-A3B")
    (tmp_path / "envbuild.toml").write_text(FLEET)
    lines = on_terminal("make", "--offline", cwd=tmp_path, columns=90)
    results = envbuild("make", "--offline", "--json", cwd=tmp_path).json["results"]
    table = lines[: lines.index("")]
    assert [row.split()[0] for row in table if row[0] != " "] == [
        "Stack",
        *(each["stack"] for each in results),
    ]
    pasted = [model["docker_run"] for each in results for model in each["models"]]
    assert pasted
    assert [line[line.index("docker run") :] for line in lines if len(line) > 90] == pasted


def test_a_note_with_no_remedy_is_left_to_json(tmp_path):
    findings = envbuild("make", "--gpu", "sm_120", "--json", cwd=tmp_path).json["findings"]
    text = envbuild("make", "--gpu", "sm_120", cwd=tmp_path).stdout
    idle = [finding for finding in findings if finding["severity"] == "note" and not finding["remedy"]]
    assert idle
    assert [finding for finding in findings if finding["message"] not in text] == idle


def test_the_help_has_headings():
    sections = envbuild("make", "--help").stdout.split("\n\n")
    assert max(section.count("\n  -") for section in sections) <= 10
    for_maintainers = envbuild("--help").stdout.partition("For maintainers:")[2]
    assert "refresh" in for_maintainers and "rehearse" in for_maintainers and "make " not in for_maintainers
