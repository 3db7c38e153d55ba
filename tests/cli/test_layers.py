"""The command line parses, calls the API and prints."""

import ast
import inspect
from pathlib import Path

import pytest
import typer

from envbuild import api, cli
from envbuild.api.keywords import keyword_of
from envbuild.cli.app import COMMANDS, build_app

ANYTHING_OF = {"api", "cli", "errors", "findings", "formats", "progress", "hardware"}
PRESENTING = {
    "diff": {"show"},
    "diff.show": {"change_object", "upgrade_text"},
    "image.options": {"image_tag"},
    "index.urls": {"is_remote", "origin"},
    "matrix": {"table"},
    "matrix.page": {"page"},
    "rules.kernels": {"general_set", "together"},
    "service.lines": {"docker_run_line"},
    "stack.report": {"lowest", "Check", "Rehearsal", "Report", "Serving"},
    "stack.serves": {"drivers_text", "lowest_driver"},
    "wheels.facts": {"CodeSet", "Facts", "Library"},
}
"""What only describes a result, or puts it in words."""


def imports_at_run_time(node):
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_at_run_time(child)


def test_the_command_line_imports_no_commands_logic():
    logic = []
    for path in Path(cli.__file__).parent.glob("*.py"):
        for imported in imports_at_run_time(ast.parse(path.read_text())):
            if imported.startswith("envbuild.") and imported.split(".")[1] not in ANYTHING_OF:
                module, _, name = imported.removeprefix("envbuild.").rpartition(".")
                if name not in PRESENTING.get(module, ()) and not name.isupper() and name != "__version__":
                    logic.append(f"{path.name}: {imported}")
    assert logic == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_of_a_function_is_its_commands_too(name):
    command = typer.main.get_command(build_app([name])).commands[name]
    defaults = {parameter.name: parameter.default for parameter in command.params}
    for parameter in inspect.signature(getattr(api, name)).parameters.values():
        keyword = keyword_of(parameter.annotation)
        if keyword and keyword.flag.spelling:
            assert defaults[parameter.name] == (None if keyword.repeats else parameter.default)
