import platform
import sys

import pytest
from msgspec.structs import replace
from packaging.utils import parse_wheel_filename

from envbuild.catalog.catalog import load_catalog
from envbuild.errors import InputError
from envbuild.index.client import Index
from envbuild.index.settings import load_settings
from envbuild.probe.installed import check_files
from envbuild.probe.session import Failed
from envbuild.verify.misrecorded import FILE, MisrecordedFile, true_hashes
from tests.support.drafts import draft, pin_of
from tests.support.serving import install_wheels
from tests.support.wheel import build_wheel


@pytest.fixture
def record_with(tmp_path):
    pin = pin_of(build_wheel(tmp_path, "demo"), "engine")
    return lambda filename: draft(replace(pin, filename=filename))


def test_every_linux_wheel_of_a_listed_release_is_listed(catalog):
    """A release may have several wheels for one Python and CPU, and a lock may take any of them."""
    (listed,) = (file.wheels for file in catalog.read_all(FILE, MisrecordedFile))
    index = Index(load_settings())
    releases = {parse_wheel_filename(name)[:2] for name in listed}
    offered = {file.filename for name, version in releases for file in index.release(name, str(version))}
    assert set(listed) == {name for name in offered if "linux" in name}


def test_a_real_wheel_with_a_wrong_record_passes_only_with_the_shipped_hashes(tmp_path, catalog, record_with):
    tag = f"cp3{sys.version_info.minor}"
    record = record_with(f"pynvvideocodec-2.0.4-{tag}-{tag}-manylinux_2_28_{platform.machine()}.whl")
    site = install_wheels(tmp_path / "site", "pynvvideocodec==2.0.4")
    locked = {"pynvvideocodec": "2.0.4"}
    with pytest.raises(Failed, match="was changed"):
        check_files(locked, str(site))
    assert "2 of them" in check_files(locked, str(site), true_hashes(record, catalog))


def overlay_with(folder, sha256):
    folder.mkdir()
    (folder / "misrecorded.toml").write_text(f'format = 1\n[wheels."mine-1.whl"]\n"a.so" = "{sha256}"\n')
    return load_catalog([folder])


def test_an_overlay_speaks_only_of_the_wheel_that_it_names(tmp_path, record_with):
    catalog = overlay_with(tmp_path / "overlay", "a" * 64)
    assert true_hashes(record_with("mine-1.whl"), catalog) == {"a.so": "a" * 64}
    assert true_hashes(record_with("mine-2.whl"), catalog) == {}


@pytest.mark.parametrize("sha256", ["", "a" * 63, "sha256:" + "a" * 64])
def test_what_is_no_hash_is_refused_with_its_file(tmp_path, record_with, sha256):
    with pytest.raises(InputError, match=r"misrecorded\.toml"):
        true_hashes(record_with("mine-1.whl"), overlay_with(tmp_path / "overlay", sha256))
