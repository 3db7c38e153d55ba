"""What the cache counts, evicts and clears."""

import os

import pytest

from envbuild import api
from envbuild.errors import InputError, SurroundingsError
from envbuild.image import cache
from envbuild.image.direct.store import open_store
from envbuild.index.entries import entry_path, read_entry, write_entry
from envbuild.oci.manifest import digest_of
from envbuild.paths import cache_root
from tests.support.cli import envbuild


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    return cache_root()


def test_every_part_is_counted_and_cleared_and_other_files_stay(root):
    name = "a" * 64
    ours = [f"facts/{name}.v1", f"image-ids/sha256-{name}", f"blobs/{name}", f"bases/{name}/root/x", "uv/a/b"]
    for path in (*ours, "blobs/mine.txt"):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(bytes(1_000_000))
    shown = envbuild("cache", "clear", "--json").json
    assert (shown["facts"], shown["size"] // 1_000_000, shown["parts"]["uv"] // 1_000_000) == (1, 5, 1)
    assert [path.name for path in root.glob("*/*")] == ["mine.txt"]


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("content")


THEIRS = {
    f"{part}/{name}" for part in cache._PARTS for name in ("notes", "b" * 64, "build-1/out", "http-v2/a")
}


def test_neither_a_build_nor_clearing_touches_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_LIMIT", "0")
    put(tmp_path, THEIRS)
    with open_store() as store:
        store.keep_bytes(b"layer")
    assert api.cache(clear=True).size == 0
    assert files_in(tmp_path) - {"envbuild-cache/.maintenance.lock"} == THEIRS


def test_what_an_earlier_release_left_among_the_users_files_is_used_and_cleared(tmp_path):
    key, digest = "a" * 64, digest_of(b"content")
    put(tmp_path, [*THEIRS, f"blobs/{digest[7:]}", f"bases/{key}/listing.json", "builds/build-x/alive.lock"])
    write_entry(tmp_path / f"layers/{key}.v1", {"digest": digest})
    write_entry(tmp_path / f"facts/{key}.r2.v1", "facts")
    assert read_entry(entry_path("facts", f"{key}.r2"), str) == "facts"
    with open_store() as store:
        assert store.has(store.note(key, dict)["digest"])
    api.cache(clear=True)
    assert files_in(tmp_path) - {"envbuild-cache/.maintenance.lock"} == THEIRS


def test_the_least_recently_used_blobs_go_when_the_last_build_ends(root, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_LIMIT", "2.5 MB")
    blobs = [bytes([number]) * 1_000_000 for number in range(3)]
    with open_store() as store:
        for number, blob in enumerate(blobs):
            store.keep_bytes(blob)
            os.utime(store.path(digest_of(blob)), (number, number))
        with open_store() as other:
            assert other.has(digest_of(blobs[0]))
        assert len(os.listdir(root / "blobs")) == 3
        with pytest.raises(SurroundingsError, match="A build is using"):
            cache.clear()
    assert [store.path(digest_of(blob)).exists() for blob in blobs] == [True, False, True]


def test_a_damaged_blob_is_a_miss():
    with open_store() as store:
        store.keep_bytes(b"whole")
    store.path(digest_of(b"whole")).write_bytes(b"wrong")
    with open_store() as store:
        assert not store.has(digest_of(b"whole"))


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("30GB", 30 * 10**9), ("2Gi", 2 << 30), ("lots", None)])
def test_the_limit_as_people_write_it(monkeypatch, text, size):
    monkeypatch.setenv("ENVBUILD_CACHE_LIMIT", text)
    if size is None:
        with pytest.raises(InputError, match="ENVBUILD_CACHE_LIMIT"):
            api.cache()
    else:
        assert cache.size_limit() == size
