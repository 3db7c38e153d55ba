import pytest
from msgspec.structs import replace

from envbuild.errors import InputError
from envbuild.files import write_atomic
from envbuild.formats import to_json
from envbuild.progress import Progress
from envbuild.stack.report import Check, Report, read_report, read_reports, report_path
from envbuild.verify.reports import write_report

REPORT = Report(
    format=1,
    stack="toy",
    stack_id="a" * 64,
    image_id="sha256:" + "1" * 64,
    created="2026-01-01T00:00:00Z",
    levels={"sm_90": "loaded"},
    checks=(),
)


class Heard(Progress):
    def __init__(self):
        self.lines = []

    def say(self, message):
        self.lines.append(message)


def test_other_files_are_passed_over_and_named(tmp_path):
    ours = write_report(REPORT, tmp_path)
    others = {
        "coverage.json": b'{"format": 3, "totals": {}}',
        "list.json": b"[1]",
        "empty.json": b"",
        "deep.json": b'{"a":' * 100_000,
        f"._{ours.name}": b"\x00\x05\x16\x07\xff",
        "venv.json": to_json(replace(REPORT, venv="/env")).encode(),
    }
    for name, content in others.items():
        ours.with_name(name).write_bytes(content)
    ours.with_name("folder.json").mkdir()
    with ours.with_name("huge.json").open("wb") as huge:
        huge.truncate(2 << 30)
    ours.with_name("renamed.json").write_text(ours.read_text(), encoding="utf-16")
    heard = Heard()
    assert read_reports(tmp_path, heard) == [REPORT, REPORT]
    assert len(heard.lines) == len(others) + 2
    assert all(f"{name}: it " in "\n".join(heard.lines) for name in [*others, "folder.json", "huge.json"])
    with pytest.raises(InputError, match="over 16 MB"):
        read_report(ours.with_name("huge.json"))


def test_a_damaged_report_is_not_passed_over(tmp_path):
    path = write_report(REPORT, tmp_path)
    path.write_text(path.read_text()[:100])
    with pytest.raises(InputError, match=path.name):
        read_reports(tmp_path)


def test_a_login_that_an_earlier_release_stored_is_not_read(tmp_path):
    failed = Check("health", "failed", "407 from http://ann:hunter2@proxy", log="bad password hunter2")
    stored = replace(REPORT, own_setup=("HTTPS_PROXY=http://ann:hunter2@proxy",), checks=(failed,))
    path = report_path(tmp_path, stored)
    path.parent.mkdir()
    path.write_text(to_json(stored))
    (report,) = read_reports(tmp_path)
    assert "hunter2" not in to_json(report) and report.own_setup == ("HTTPS_PROXY=http://****@proxy",)


def test_nor_is_a_secret_that_it_did_not_know_by_name(tmp_path):
    failed = Check("health", "failed", "no login with swordfish or marlin")
    stored = replace(REPORT, own_setup=("--header 'Cookie: marlin'", "DB_PASS=swordfish"), checks=(failed,))
    write_atomic(report_path(tmp_path, stored), to_json(stored))
    (report,) = read_reports(tmp_path)
    assert report.own_setup == ("--header 'Cookie: ****'", "DB_PASS=****")
    assert report.checks[0].detail == "no login with **** or ****"
