"""The project as a whole: its layers, its help and its built wheel."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import uv

from envbuild import __version__
from envbuild.cli.app import COMMANDS, build_app
from tests.support.cli import envbuild

ROOT = Path(__file__).parent.parent
# A row imports only from the rows above it, so the packages of one row know nothing of each other.
ROWS = [
    "__init__ errors lifeline paths progress redact",
    "files formats retry secret",
    "findings",
    "hardware",
    "catalog",
    "wheels",
    "index",
    "oci",
    "models",
    "logs",
    "rules",
    "stack",
    "resolve",
    "matrix",
    "service",
    "sandbox",
    "image",
    "simulator",
    "probe",
    "trial",
    "make",
    "verify",
    "deploy",
    "publish",
    "fleet doctor audit inspect serve rehearse warm",
    "diff",
    "api",
    "cli",
    "__main__",
]
ROW_OF = {part: number for number, row in enumerate(ROWS) for part in row.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("envbuild."))


def test_a_package_imports_only_from_the_rows_above_it():
    backwards = []
    for path in (ROOT / "envbuild").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        assert own in ROW_OF, f"{own} has no row"
        for part in set(imported_parts(path)) - {own, "__version__"}:
            if ROW_OF[part] >= ROW_OF[own]:
                backwards.append(f"{path.relative_to(ROOT)} imports {part}")
    assert not backwards


def test_only_code_that_runs_without_envbuild_has_dataclasses():
    """Everywhere else a record is a Struct, which is quicker to define."""
    sources = {
        path.relative_to(ROOT / "envbuild").as_posix(): path for path in (ROOT / "envbuild").rglob("*.py")
    }
    others = [name for name, path in sources.items() if "@dataclass" in path.read_text()]
    assert [name for name in others if not name.startswith(("probe/", "simulator/", "hardware/arch"))] == []


def test_the_rules_read_no_file():
    for path in (ROOT / "envbuild/rules").rglob("*.py"):
        assert not re.search(
            r"\b(open|load|read_all|read_text|read_bytes|read_history)\(", path.read_text()
        ), path


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_the_common_options(name):
    command = typer.main.get_command(build_app()).commands[name]
    flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
    assert f"envbuild {name}" in command.help.partition("Example")[2]
    assert {"--out", "--json"} <= flags


def test_version_and_completion():
    assert envbuild("--version").stdout == f"envbuild {__version__}\n"
    asked = {"_ENVBUILD_COMPLETE": "complete_bash", "COMP_WORDS": "envbuild make --dri", "COMP_CWORD": 2}
    assert envbuild(env=asked).stdout.split() == ["--driver"]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_on_a_terminal(tmp_path, no_color, coloured):
    import pty

    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "envbuild", "make", "--gpu", "cpu", "--out", tmp_path]
    subprocess.run(command, stdout=terminal, env={**os.environ, "NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(reader, 4096)) == coloured
    os.close(reader)
    os.close(terminal)


@pytest.mark.index
def test_the_built_wheel_works_outside_the_checkout(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(uv.find_uv_bin(), "build", "--quiet", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    run(uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable)
    run(uv.find_uv_bin(), "pip", "install", "--quiet", "--python", ".venv", *tmp_path.glob("*.whl"))
    made = run(tmp_path / ".venv/bin/envbuild", "make", "--gpu", "sm_120", "--json")
    assert list(tmp_path.glob("dockerfiles/vllm-*/Dockerfile"))
    assert json.loads(made) == envbuild("make", "--gpu", "sm_120", "--json", cwd=tmp_path).json
    assert "<html" in run(tmp_path / ".venv/bin/envbuild", "matrix", "--format", "html")
    written = json.loads(run(tmp_path / ".venv/bin/envbuild", "init", "--gpu", "H100", "--json"))["files"]
    assert envbuild("init", "--gpu", "H100", "--json", cwd=tmp_path).json["kept"] == written
