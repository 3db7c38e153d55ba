"""No command speaks of a stack whose files contradict its record."""

import shutil

import pytest

from envbuild import api
from envbuild.errors import InputError
from envbuild.stack.store import find_stack, read_stack
from tests.support.osv import entry, write_records
from tests.support.toy import in_process


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records(tmp_path / "osv", entry("GHSA-x", "absent", "introduced 0"))
    (tmp_path / "envbuild.toml").write_text('gpus = ["cpu"]\nplatform = "x86_64"\n')
    return find_stack(in_process("make", "--json", env={}).json["results"][0]["stack"], tmp_path)


def edit(path, stack):
    version = stack.record.versions["numpy"]
    path.write_text(path.read_text().replace(version, "1.0") + "# mine\n")


@pytest.mark.parametrize("file", ["lockfile", "record_file", "dockerfile"])
def test_every_command_refuses_what_build_refuses(stack, file, toy):
    name = stack.record.name
    commands = [
        ("audit", name, "--osv", "osv"),
        ("audit", "--osv", "osv"),
        *(("diff", name, side) for side in (".", stack.record_file, stack.lockfile, stack.context)),
        *(("export", name, "--format", format) for format in ("pylock", "cyclonedx")),
        ("download", name, "--to", "wheels"),
        ("install", name, "--to", "env"),
        ("matrix", "--format", "github"),
    ]
    edit(getattr(stack, file), stack)
    for command in commands:
        run = in_process(*command, env=toy.index.env(toy.folder))
        assert run.code == 2 and "no longer stack" in run.stderr, command
    for call in (lambda s: api.audit(s, osv="osv"), lambda s: api.diff(s, s)):
        with pytest.raises(InputError, match="no longer stack"):
            call(read_stack(stack.record_file))


def test_a_record_may_be_copied_without_the_rest_but_not_with_an_edited_lock(stack, tmp_path):
    shutil.rmtree(stack.context)
    alone = shutil.copy(stack.record_file, tmp_path / "old.toml")
    assert api.diff(alone, stack.record.name).unchanged
    edit(shutil.copy(stack.lockfile, tmp_path / "old.txt"), stack)
    with pytest.raises(InputError, match=r"old\.txt was edited"):
        api.diff(alone, stack.record.name)
