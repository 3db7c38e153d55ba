"""A private cache, one wheel and an index that serves it. A folder's conftest.py imports them."""

import random

import pytest

from envbuild.paths import cache_root
from tests.support.index import LocalIndex
from tests.support.wheel import build_wheel


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return cache_root()


@pytest.fixture
def wheel(tmp_path):
    """demo 1.0, large enough to arrive in several chunks."""
    return build_wheel(tmp_path / "built", files={"demo/noise": random.Random(0).randbytes(2_000_000)})


@pytest.fixture
def server(wheel):
    with LocalIndex() as index:
        index.add(wheel)
        yield index
