import pytest

from envbuild.errors import InputError
from envbuild.wheels.read import read_wheel
from envbuild.wheels.summaries import Summaries, write_summaries
from envbuild.wheels.wheel_file import WheelFile
from tests.support.wheel import build_wheel, container, shared_library


@pytest.fixture
def facts(tmp_path):
    def make(version, platform="x86_64", arch="80"):
        files = {"demo/_C.so": shared_library(container([arch]), imports=["_ZN2at1fEv"])}
        return read_wheel(
            build_wheel(tmp_path, version=version, files=files, tag=f"py3-none-linux_{platform}")
        )

    return make


def test_the_file_does_not_depend_on_order_and_holds_no_symbols_or_paths(tmp_path, facts):
    wheels = [facts("1.10"), facts("1.9"), facts("1.9", "aarch64")]
    write_summaries(tmp_path / "a", wheels)
    for wheel in reversed(wheels * 2):
        write_summaries(tmp_path / "b", [wheel])
    text = (tmp_path / "a/facts/demo.json").read_text()
    assert text == (tmp_path / "b/facts/demo.json").read_text()
    assert "_ZN2at" not in text
    assert '"files"' not in text
    assert Summaries([tmp_path / "a"]).versions("Demo") == ["1.9", "1.10"]


def test_a_summary_answers_only_for_its_own_build(tmp_path, facts):
    plain, local, arm = facts("1.0"), facts("1.0+cu128"), facts("2.0", "aarch64")
    write_summaries(tmp_path, [plain, local, arm])
    summaries = Summaries([tmp_path])
    assert summaries.find("demo", "1.0.0") == plain.summary()
    assert summaries.find("demo", "1.0+cu128") == local.summary()
    assert summaries.find("demo", "2.0", "aarch64") == arm.summary()
    for name, version in [("demo", "1.0+cu126"), ("demo", "2.0"), ("demo", "N/A"), ("../facts/demo", "1.0")]:
        assert summaries.find(name, version) is None
    assert summaries.by_file(WheelFile("demo", "1.0", plain.filename, "", plain.sha256)) == plain.summary()
    assert summaries.by_file(WheelFile("demo", "1.0", plain.filename, "", "0" * 64)) is None


def test_an_overlay_replaces_a_shipped_wheel(tmp_path, facts):
    write_summaries(tmp_path / "shipped", [facts("1.0")])
    write_summaries(tmp_path / "mine", [mine := facts("1.0", arch="120")])
    assert Summaries([tmp_path / "shipped", tmp_path / "mine"]).wheels("demo") == [mine.summary()]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [('"format":1', '"format":2', "Upgrade"), ('"1.0"', '"x"', "version"), ('["80"]', '["sm_80"]', "sm_80")],
)
def test_a_bad_file_is_named(tmp_path, facts, old, new, why):
    write_summaries(tmp_path, [facts("1.0")])
    path = tmp_path / "facts/demo.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"demo.json.*{why}"):
        Summaries([tmp_path]).versions("demo")
