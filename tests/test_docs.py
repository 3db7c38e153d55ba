"""The manual: its generated pages are current, and its links, commands and examples hold."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
import typer

from envbuild import api
from envbuild.catalog.catalog import load_catalog
from envbuild.cli.app import COMMANDS, build_app
from envbuild.findings import Code
from envbuild.fleet.schema import read_fleet_file
from envbuild.verify.misrecorded import MisrecordedFile
from tests.support.cli import envbuild
from tools import write_matrix_docs, write_reference

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [text for language, text in BLOCK.findall(page.read_text("utf-8")) if language in languages]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", BLOCK.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("tool", [write_reference, write_matrix_docs], ids=lambda tool: tool.__name__)
def test_the_generated_pages_are_current(tool):
    for path, text in tool.pages().items():
        assert path.read_text("utf-8") == text, f"Run: python tools/{Path(tool.__file__).name}"


def test_links_lead_to_a_file_and_a_heading():
    broken = [
        f"{page.name} links to {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} - {target for target, _ in links(readme)} == set()


def test_the_pages_that_the_code_and_the_data_name_exist():
    files = [*(ROOT / "envbuild").rglob("*.py"), *(ROOT / "matrices").rglob("*.toml"), ROOT / "CHANGELOG.md"]
    named = {name for path in files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_each_example_has_only_flags_that_its_command_takes():
    commands = typer.main.get_command(build_app()).commands
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh", "console"))
    examples = re.findall(r"(?m)(?:^|[$|&] |\$\()envbuild (\w+)([^|&#\n]*)", text)
    assert len(examples) > len(COMMANDS)
    for name, rest in examples:
        known = {flag for parameter in commands[name].params for flag in parameter.opts}
        words = shlex.split(rest.partition(" -- ")[0])
        flags = {word.partition("=")[0] for word in words if re.fullmatch(r"--?[a-z][\w=-]*", word)}
        assert flags <= known, f"envbuild {name}{rest}"


def test_the_reference_has_every_flag_of_each_command():
    shared, *sections = (DOCS / "reference/commands.md").read_text("utf-8").split("\n## ")[1:]
    everywhere = shared.partition("Several commands")[0]
    by_name = {section.split()[0]: everywhere + section for section in sections}
    for name, command in typer.main.get_command(build_app()).commands.items():
        flags = {parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("--")}
        assert flags <= set(re.findall(r"--[\w-]+", by_name[name])), name


def test_the_reference_has_the_keys_that_make_prints(tmp_path):
    printed = envbuild("make", "--gpu", "sm_120", "--offline", "--json", cwd=tmp_path).json
    assert set(printed) == set(write_reference.json_keys("make"))


def test_each_finding_code_and_each_name_of_the_api_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    names = [*get_args(Code), *api.__all__]
    assert [name for name in names if not re.search(rf"(`|api\.){name}(?![\w-])", text)] == []


def test_the_stack_of_the_readmes_example_is_what_its_machine_gets(tmp_path):
    example = r"\$ envbuild make --model \S+ (.+)\n(\S+)"
    machine, stack = re.search(example, (ROOT / "README.md").read_text("utf-8")).groups()
    assert envbuild("make", *shlex.split(machine), "--offline", "--json", cwd=tmp_path).json["stack"] == stack


def test_the_examples_of_data_files_load(tmp_path):
    for block in blocks(DOCS / "data.md", "toml"):
        path = tmp_path / block.split()[1]
        path.parent.mkdir(exist_ok=True)
        path.write_text(block)
    catalog = load_catalog([tmp_path])
    assert str(catalog.gpus.parse_all(["Z9000"])[0].arch) == "sm_130"
    assert catalog.options("myengine", "1.3").flag("split") == "--tp"
    assert catalog.advisories[-1].id == "our-numpy"
    assert len(catalog.read_all("misrecorded.toml", MisrecordedFile)) == 2


def test_the_example_of_a_fleet_file_loads(tmp_path):
    path = tmp_path / "envbuild.toml"
    path.write_text("".join(blocks(DOCS / "fleets.md", "toml")))
    fleet = read_fleet_file(path)
    assert ([service.name for service in fleet.service], list(fleet.runners)) == (["chat"], ["H100"])
