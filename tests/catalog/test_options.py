"""Each engine's table of options."""

import pytest

from envbuild.catalog.catalog import load_catalog
from envbuild.errors import InputError
from envbuild.models.knowledge import ModelKnowledge


def overlay(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"format = 1\n{text}")
    return load_catalog([folder])


def test_the_table_has_the_address_that_each_serve_command_sets(catalog):
    for engine in catalog.engines.values():
        options = catalog.options(engine.name)
        for serve in engine.serve:
            address = [options.value_in(role, serve.command) for role in ("host", "port")]
            assert address == ["0.0.0.0", str(serve.port)], engine.name


def test_an_option_is_read_as_users_write_it(catalog):
    options = catalog.options("sglang")
    assert options.value_in("split", ["--tp-size", "2", "--name", "a=b", "--tensor_parallel_size=4"]) == "4"
    assert options.value_in("split", ["--tp-sizes", "2"]) is None


def test_an_overlay_replaces_only_the_roles_that_it_has(tmp_path):
    rows = ", ".join(
        f'{{ role = "split", flag = "{flag}", versions = "{versions}" }}'
        for flag, versions in [("--new", ">=2"), ("--old", "<2")]
    )
    catalog = overlay(tmp_path, {"options.toml": f"engines.vllm = [{rows}]"})
    assert [catalog.options("vllm", version).spellings("split") for version in "12"] == [["--old"], ["--new"]]
    assert catalog.options("vllm").flag("port") == "--port"


def test_an_overlay_that_spelt_options_in_other_files_still_does(tmp_path):
    files = {
        "models/vllm.toml": '[serving]\nsplit_flag = "--ways"\ntrust_flag = "--go"\n'
        'trust_flag_versions = ">=2"',
        "doctor.toml": '[engines.vllm]\nsigns = ["x"]\nparallel = ["--ways", "-w"]\nbatch = ["--many"]',
    }
    catalog = overlay(tmp_path, files)
    old, new = (catalog.options("vllm", version) for version in "12")
    assert (new.flag("split"), new.value_in("split", ["-w", "4"]), new.flag("batch")) == (
        "--ways",
        "4",
        "--many",
    )
    assert (old.flag("trust"), new.flag("trust")) == (None, "--go")
    assert ModelKnowledge(catalog).data("vllm").serving.split == "none"


def test_an_unknown_role_is_named(tmp_path):
    catalog = overlay(tmp_path, {"options.toml": 'engines.vllm = [{ role = "splitt", flag = "--x" }]'})
    with pytest.raises(InputError, match=r"options\.toml.*splitt"):
        catalog.options("vllm")
