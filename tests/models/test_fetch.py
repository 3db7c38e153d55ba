from contextlib import contextmanager

import pytest
from huggingface_hub import constants

from envbuild.models.fetch import fetch_model
from envbuild.models.ref import PINNED_EXAMPLE
from envbuild.progress import Progress


class Bars(Progress):
    def __init__(self):
        self.closed = []

    @contextmanager
    def work(self, label, total):
        counts = []
        yield counts.append
        self.closed.append((sum(counts), total))


@pytest.mark.large
def test_a_download_has_one_bar_and_a_cached_model_none(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    bars = Bars()
    for _ in range(2):
        folder = fetch_model(PINNED_EXAMPLE, bars).folder
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert bars.closed == [(size, size)]
    assert "%|" not in capfd.readouterr().err
