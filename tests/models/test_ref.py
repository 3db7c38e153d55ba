"""The one parser of a model's name."""

from pathlib import Path

import pytest

from envbuild.errors import InputError
from envbuild.models.ref import ModelRef


@pytest.mark.parametrize(
    ("typed", "name", "revision"),
    [
        ("org/name", "org/name", None),
        ("gpt2", "gpt2", None),
        ("org/name@refs/pr/1", "org/name", "refs/pr/1"),
        ("https://huggingface.co/org/name/", "org/name", None),
        ("https://hf.co/org/name@abc", "org/name", "abc"),
    ],
)
def test_a_hub_model(typed, name, revision):
    model = ModelRef.parse(typed)
    assert (model, model.inside) == (ModelRef(name, revision), f"/models/{name}")
    assert ModelRef.parse(str(model)) == model


@pytest.mark.parametrize("typed", ["org/tuned@1", "./org/tuned@1/", "org/tuned@1/config.json"])
def test_a_folder_wins_over_a_hub_id(tmp_path, typed):
    folder = tmp_path / "org/tuned@1"
    folder.mkdir(parents=True)
    (folder / "config.json").touch()
    model = ModelRef.parse(typed, beside=tmp_path)
    assert (model.folder, model.revision, model.inside) == (folder, None, "/models/tuned@1")


def test_only_a_file_for_another_machine_may_name_a_folder_that_is_not_here():
    assert ModelRef.parse("/absent/tuned/config.json", elsewhere=True).folder == Path("/absent/tuned")
    with pytest.raises(InputError, match="neither a folder nor a hub id"):
        ModelRef.parse("/absent/tuned")


@pytest.mark.parametrize("typed", ["", "a/b/c", "org/na me", "https://example.com/org/name", "weights.bin"])
def test_what_is_neither_is_refused(tmp_path, typed):
    (tmp_path / "weights.bin").touch()
    with pytest.raises(InputError, match="neither a folder nor a hub id"):
        ModelRef.parse(typed, beside=tmp_path)
