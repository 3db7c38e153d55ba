import hashlib
import os
import resource
import subprocess
import time
import zlib

import pytest

from envbuild.errors import InputError, SurroundingsError
from envbuild.index import cache as cache_module
from envbuild.index.cache import FactsCache
from envbuild.index.client import Index
from envbuild.index.settings import IndexSettings
from envbuild.wheels.read import read_wheel
from tests.support.cli import COMMAND, envbuild
from tests.support.wheel import build_wheel


def get(server, **settings):
    index = Index(IndexSettings(**{"index_url": server.url, **settings}))
    return FactsCache(index).get(index.files("demo")[0])


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def start_inspect(server, tmp_path, **options):
    env = {**os.environ, **server.env(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, "inspect", "demo==1.0", "--json"], env=env, **pipes, **options)


def test_a_wheel_is_downloaded_once_and_not_kept(server, wheel, cache_dir):
    assert get(server) == get(server) == get(server, offline=True) == read_wheel(wheel)
    assert len(server.asked("file")) == 1
    assert sum(path.stat().st_size for path in files_in(cache_dir)) < 5000


def test_a_new_reader_reads_again(server, monkeypatch):
    get(server)
    monkeypatch.setattr(cache_module, "READER_VERSION", cache_module.READER_VERSION + 1)
    with pytest.raises(SurroundingsError, match="not in the cache"):
        get(server, offline=True)


def test_a_hash_that_the_index_omits_is_computed_each_time(server, wheel, tmp_path):
    server.hashes = False
    assert get(server).sha256 == hashlib.sha256(wheel.read_bytes()).hexdigest()
    rebuilt = server.add(build_wheel(tmp_path / "rebuilt"))
    assert get(server) == get(server, offline=True) == read_wheel(rebuilt)


def test_wrong_bytes_are_never_read(server, cache_dir):
    server.fail("file", "wrong-bytes", "wrong-bytes")
    with pytest.raises(SurroundingsError, match="not the expected"):
        get(server)
    assert not files_in(cache_dir / "facts")


def test_a_wheel_of_another_project_is_refused(server, wheel, tmp_path):
    server.add(build_wheel(tmp_path, "other").rename(tmp_path / wheel.name))
    for _ in range(2):
        with pytest.raises(InputError, match="holds other, not demo"):
            get(server)


def test_many_come_back_in_order_and_each_is_fetched_once(server, tmp_path):
    names = [f"p{n}" for n in range(12)]
    for name in names:
        server.add(build_wheel(tmp_path, name))
    index = Index(IndexSettings(server.url))
    files = [index.files(name)[0] for name in names * 2]
    assert [facts.name for facts in FactsCache(index).get_many(files)] == names * 2
    assert len(server.asked("file")) == len(names)


def test_one_failure_among_many_is_raised_and_a_second_run_recovers(server, tmp_path):
    server.add(build_wheel(tmp_path, "other"))
    index = Index(IndexSettings(server.url))
    files = index.files("demo") + index.files("other")
    server.fail("file", 404)
    with pytest.raises(SurroundingsError, match="HTTP 404"):
        FactsCache(index).get_many(files)
    assert [facts.name for facts in FactsCache(index).get_many(files)] == ["demo", "other"]


def test_no_secret_reaches_the_cache(server, wheel, cache_dir):
    server.login, server.link_query, server.cache_control = ("me", "hunter2"), "?sig=hunter2", "max-age=600"
    assert get(server, index_url=server.url_with_login) == read_wheel(wheel)
    assert server.asked("file")[0].path.endswith("?sig=hunter2")
    assert [b"hunter2" in zlib.decompress(path.read_bytes()) for path in files_in(cache_dir)] == [
        False,
        False,
    ]
    assert Index(IndexSettings(server.url_with_login)).files("demo")[0].url.endswith("?sig=hunter2")


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: b"",
        lambda d: d[:-3],
        lambda d: d[:40] + bytes([d[40] ^ 1]) + d[41:],
        lambda d: zlib.compress(b"[]"),
    ],
    ids=["emptied", "cut", "one-bit", "other-content"],
)
def test_a_damaged_cache_is_mended(server, cache_dir, damage):
    sound = get(server)
    for path in files_in(cache_dir):
        path.write_bytes(damage(path.read_bytes()))
    assert get(server) == get(server, offline=True) == sound


def test_a_cache_that_cannot_be_written_is_done_without(server, wheel, cache_dir):
    cache_dir.parent.write_text("A file in the folder's place stops even root.")
    assert get(server) == read_wheel(wheel)


def test_a_full_disk_is_a_clear_error(server, tmp_path, cache_dir):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    process = start_inspect(server, tmp_path, preexec_fn=little_room)
    _, errors = process.communicate()
    assert process.returncode == 3
    assert errors.count("\n") == 1
    assert f"Cannot keep demo-1.0-py3-none-any.whl in {cache_dir}" in errors


def test_a_kill_in_mid_download_leaves_nothing_behind(server, wheel, tmp_path, cache_dir):
    server.fail("file", "stall")
    with start_inspect(server, tmp_path) as process:
        while not server.asked("file") and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert [path.parent.name for path in files_in(cache_dir)] == ["pages"]
    assert get(server) == read_wheel(wheel)


def test_two_processes_share_a_cache(server, wheel, tmp_path, cache_dir):
    processes = [start_inspect(server, tmp_path) for _ in range(2)]
    first, second = (process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert first == second
    assert len(files_in(cache_dir)) == 2
    assert get(server, offline=True) == read_wheel(wheel)


def test_the_cache_command_shows_and_clears_only_what_is_envbuilds(server, cache_dir):
    get(server)
    (cache_dir / "facts" / f".{'0' * 64}.r1.v1.dead.part").write_text("left by a killed write")
    (cache_dir / "facts/notes.txt").write_text("mine")
    shown = envbuild("cache", "--json").json
    assert (shown["path"], shown["facts"], shown["pages"], shown["cleared"]) == (str(cache_dir), 2, 1, False)
    assert "Removed" in envbuild("cache", "clear").stdout
    assert {path.name for path in files_in(cache_dir)} == {"notes.txt", ".maintenance.lock"}
    assert envbuild("cache", "purge").code == 2
