"""No command builds or publishes old code, and a checkout of the same code always builds."""

import os
import shutil
import socket

import pytest
from msgspec.structs import replace

from envbuild import api
from envbuild.errors import InputError
from envbuild.progress import Progress
from envbuild.stack.context import text_hash
from envbuild.stack.freshness import refuse_stale_copies
from envbuild.stack.store import load_sealed, read_stack, stacks_in, write_stack
from tests.stack.test_own_code import put, sealed_with
from tests.stack.test_selection import git
from tests.support.cli import envbuild


class Said(Progress, list):
    say = list.append


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    put(
        folder,
        {"app/main.py": "print(1)\n", "app/a.json": "1\n", "app/forced.log": "1\n", "chat.jinja": "1\n"},
    )
    put(folder, {".gitignore": "*.log\n.env\n", ".env": "A=1"})
    (folder / "app/empty").mkdir()
    (folder / "app/link").symlink_to("main.py")
    git(folder, "init", "-q")
    git(folder, "add", "--force", "app/forced.log")
    return folder


def made(project, *texts):
    return read_stack(write_stack(sealed_with(project, *texts), project).record_file)


def said_of(stack, root=None):
    said = Said()
    refuse_stale_copies(read_stack((root or stack.root) / "lockfiles" / stack.record_file.name), said)
    return " ".join(said)


@pytest.mark.parametrize("texts", [[".:/p"], ["app:/app", "chat.jinja:/etc/"]])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda at: put(at, {"app/main.py": "print(2)\n"}), "main.py was changed"),
        (lambda at: put(at, {"app/a.json": "2\n"}), "a.json was changed"),
        (lambda at: put(at, {"chat.jinja": "2\n"}), "chat.jinja was changed"),
        (lambda at: (at / "app/main.py").chmod(0o755), "main.py was changed"),
        (lambda at: put(at, {"app/more/a.py": ""}), "more/a.py is new"),
        (lambda at: (put(at, {"app/b.json": "1"}), git(at, "add", "app")), "b.json is new"),
        (lambda at: (at / "app/link").unlink(), "link is gone"),
        (lambda at: put(at, {".git/info/exclude": "a.json"}), "a.json is gone or left out"),
    ],
)
def test_an_edit_is_refused_until_make_runs_again(project, texts, edit, words):
    stack = made(project, *texts)
    edit(project)
    with pytest.raises(InputError, match=f"{words}.*envbuild make"):
        refuse_stale_copies(stack)
    assert said_of(made(project, *texts)) == ""


def test_any_checkout_of_the_same_commit_is_up_to_date(project, tmp_path):
    stack = made(project, ".:/p")
    git(project, "add", ".")
    git(project, "commit", "-qm", "all")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "-q", "-c", "core.autocrlf=true", project, clone)
    assert (clone / "app/main.py").read_bytes().endswith(b"\r\n")
    assert said_of(stack, clone) == ""
    shutil.rmtree(clone / ".git")
    assert said_of(stack, clone) == ""


def test_what_a_checkout_did_not_fetch_is_no_edit(project):
    put(project, {"lib/a.py": "1", "dist/a.js": "1", "dist/.gitkeep": "", ".gitignore": "dist/*.js"})
    put(project, {".gitmodules": '[submodule "lib"]\npath = lib\nurl = ../lib\n'})
    (project / ".env").unlink()
    stack = made(project, ".:/p", "dist:/dist")
    for name in ("lib/a.py", "dist/a.js"):
        (project / name).unlink()
    digest = text_hash((project / "chat.jinja").read_bytes())
    put(project, {"chat.jinja": f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 2\n"})
    assert "dist, is not here" in said_of(stack)


@pytest.fixture
def closed_port():
    """Ours, so that a command which failed to refuse reaches nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_no_command_builds_or_publishes_the_old_code(project, closed_port):
    places = f'registry = "{closed_port}/a"\nbase_image = "{closed_port}/base:1"\n'
    put(project, {"envbuild.toml": places + 'copy = ["app:/app"]\n[[pool]]\ngpus = "H100"\n'})
    assert envbuild("make", "--offline", cwd=project).code == 0
    [record] = stacks_in(project)
    put(project, {"app/main.py": "print(2)\n"})
    for words in (["build"], ["build", record.stem], ["publish", record.stem], ["matrix", "--format=bake"]):
        run = envbuild(*words, cwd=project)
        assert run.code == 2 and "envbuild make" in run.stderr and "changed" in run.stderr, words
    for call in (api.build, api.publish):
        with pytest.raises(InputError, match="old copy"):
            call(record.stem, out=project)


def test_a_commands_output_beside_the_stack_is_no_edit(project):
    put(project, {"made.json": ""})
    stack = made(project, ".:/p")
    put(project, {"made.json": "{}", "candidates/built.json": ""})
    assert "candidates/built.json is taken for a command's output" in said_of(stack)


@pytest.mark.parametrize("text", [".:/p", "app:/app", "chat.jinja:/etc/"])
def test_without_the_sources_the_archive_is_built_and_that_is_said(project, tmp_path, text):
    stack = made(project, text)
    for name in ("lockfiles", "dockerfiles"):
        shutil.copytree(project / name, tmp_path / "alone" / name)
    put(tmp_path / "alone", {"README.md": ""})
    assert "is not here" in said_of(stack, tmp_path / "alone")


def test_a_link_that_was_named_is_followed_anew(project):
    put(project, {"v2/main.py": "print(2)\n"})
    (project / "current").symlink_to("app")
    stack = made(project, "current:/app")
    os.unlink(project / "current")
    (project / "current").symlink_to("v2")
    with pytest.raises(InputError, match=r"main\.py was changed"):
        refuse_stale_copies(stack)


def test_a_record_of_format_3_names_no_source_and_still_builds(project):
    sealed = sealed_with(project, "app:/app")
    inputs = replace(sealed.record.inputs, copies=(replace(sealed.record.inputs.copies[0], source=None),))
    stack = write_stack(replace(sealed, record=replace(sealed.record, format=3, inputs=inputs)), project)
    assert "Not judged" in said_of(stack)
    assert load_sealed(stack).archive == sealed.archive
