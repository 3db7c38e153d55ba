"""What `--copy` takes from a folder. Git itself says what is right."""

import os
import subprocess

import pytest

from envbuild.errors import InputError
from envbuild.stack.store import write_stack
from tests.stack.test_own_code import members, put, sealed_with


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@acme.io"]
    done = subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)
    return os.fsdecode(done.stdout)


def copied_files(project, *texts):
    return {name[3:] for name, (_, held) in members(sealed_with(project, *texts)).items() if held is not None}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    put(tmp_path, {"config/git/ignore": "*.swp\n"})
    folder = tmp_path / "project"
    names = (
        "app/main.py app/.env-prod app/secrets.toml app/a.swp app/mine app/a.log app/keep.log app/é.cfg "
        "app/local/a app/sub/local app/sub/a.tmp app/old/used.py app/old/unused.py dist/a.js dist/.gitkeep"
    )
    put(folder, dict.fromkeys(names.split(), "1"))
    patterns = ".env* secrets.toml *.log !keep.log local/ *.cfg old dist/* !.gitkeep".replace(" ", "\r\n")
    put(folder, {".gitignore": patterns, "app/sub/.gitignore": "/*.tmp\n"})
    git(folder, "init", "-q")
    put(folder, {".git/info/exclude": "mine\n"})
    git(folder, "add", "--force", "app/é.cfg", "app/old/used.py")
    return folder


@pytest.mark.parametrize("source", [".", "app"])
@pytest.mark.parametrize("index", ["--index-version=2", "--index-version=4"])
def test_what_git_ignores_is_left_out(project, source, index):
    git(project, "update-index", index)
    listed = git(project / source, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    assert copied_files(project, f"{source}:/p") == set(listed.split("\0")[:-1])
    assert "main.py" in listed and "used.py" in listed and "secrets.toml" not in listed


def test_what_is_named_goes_in(project):
    put(project, {"built/.gitignore": "*", "built/a.bin": "1"})
    taken = copied_files(project, ".:/p", "dist:/p/dist", "built:/p/built", "app/.env-prod:/p/app/")
    assert {"dist/a.js", "built/a.bin", "app/.env-prod"} <= taken


def test_a_folder_outside_git_and_a_repository_within_obey_their_own_patterns(project, tmp_path):
    put(tmp_path, {".gitignore": "config\n"})
    assert copied_files(tmp_path, ".:/p") == {
        ".gitignore",
        *(f"project/{name}" for name in copied_files(project, ".:/p")),
    }


def test_a_damaged_repository_is_not_taken_for_none(project):
    (project / ".git/index").write_bytes(b"DIRC")
    with pytest.raises(InputError, match="cannot tell what git ignores"):
        sealed_with(project, ".:/p")


def test_our_output_is_left_out_and_the_users_folders_of_those_names_are_not(tmp_path):
    put(tmp_path, {"main.py": "1", "jobs/nightly.py": "1"})
    first = sealed_with(tmp_path, ".:/p")
    name = write_stack(first, tmp_path).record.name
    written = (
        f"exports/{name}/a.yaml jobs/envbuild-sm90-ab.yaml venvs/{name}/pyvenv.cfg pylock.{name}.toml "
        "catalogue.json reports/a.json image/oci-layout image/index.json"
    )
    put(tmp_path, dict.fromkeys(written.split(), "1"))
    assert sealed_with(tmp_path, ".:/p") == first
    write_stack(first, tmp_path / "other")
    assert copied_files(tmp_path, ".:/p") == {"main.py", "jobs/nightly.py"}
