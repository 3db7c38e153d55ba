"""Reading OSV's records and asking its API. Every database here is a local one."""

import functools
import gzip
import io
import json
import shutil
import zipfile

import msgspec
import pytest
import yaml
from packaging.version import Version

from envbuild.audit import server
from envbuild.audit.flaws import flaws_of
from envbuild.audit.osv import Entry
from envbuild.audit.run import open_database
from envbuild.errors import InputError, SurroundingsError
from tests.support.osv import LocalOsv, entry, write_records

ONE = {"demo": Version("1.9")}
FLAW = entry("GHSA-1", "demo", "introduced 0", "fixed 1.10")
OTHER = entry("OTHER-1", "other", "introduced 0")


def ids(matches, package="demo"):
    return [found.id for found in matches.entries[package]]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(server, "PAUSES", (0,))


@pytest.mark.parametrize(
    ("events", "versions", "inside", "outside"),
    [
        (["introduced 0", "fixed 1.10"], None, "0.0a1 1.9 1.10rc1", "1.10 1.10.0 1.10.post1"),
        (["fixed 3", "introduced 2.5", "fixed 2", "introduced 1"], None, "1 1.9 2.5", "0.9 2 2.4 3"),
        (["introduced 1", "last_affected 2"], None, "1 2.0", "0.9 2.0.1"),
        (["introduced 1", "limit 2"], None, "1.5", "2 3"),
        (["introduced 1", "limit *"], None, "1 99", "0.5"),
        ([], ["1.0", "not-a-version"], "1 1.0.0", "1.1"),
        (["introduced 2", "fixed 3"], ["1.5"], "1.5 2", "1.6"),
    ],
)
def test_which_releases_a_record_affects(events, versions, inside, outside):
    record = msgspec.convert(entry("X", "My_Demo ", *events, versions=versions, ecosystem="pypi"), Entry)
    assert {record.affects("my-demo", Version(text)) for text in inside.split()} == {True}
    assert {record.affects("my-demo", Version(text)) for text in outside.split()} == {False}


def test_aliases_join_records_and_the_fix_is_one_that_none_of_them_disputes():
    records = [
        entry("PYSEC-1", "demo", "introduced 0", "fixed 1.0.1", aliases=["CVE-1"]),
        entry("OTHER", "demo", "introduced 0", "fixed 0.5", "introduced 1", "last_affected 4"),
        entry("GHSA-1", "demo", "introduced 0", "fixed 1.2", aliases=["CVE-2"], summary="Bad\n\x1bthing"),
        entry("LINK", "demo", "introduced 0", aliases=["CVE-1", "CVE-2"]),
    ]
    joined, other = flaws_of("demo", Version("1.0"), msgspec.convert(records, list[Entry]))
    assert (joined.id, joined.fixed_in, joined.summary) == ("GHSA-1", Version("1.2"), "Bad thing")
    assert joined.names == {"PYSEC-1", "GHSA-1", "LINK", "CVE-1", "CVE-2"}
    assert (other.id, other.fixed_in) == ("OTHER", None)


def test_a_folder_and_its_zip_give_the_same(tmp_path):
    commits = entry("COMMITS", "demo", "introduced abc")
    commits["affected"][0]["ranges"][0]["type"] = "GIT"
    folder = write_records(
        tmp_path / "osv",
        entry("GONE", "demo", "introduced 0", withdrawn="2026-01-01T00:00:00Z", modified="2026-05-06T00:00Z"),
        entry("NPM", "demo", "introduced 0", ecosystem="npm"),
        commits,
    )
    (folder / "old").mkdir()
    (folder / "old/GONE.json").write_text(json.dumps(entry("GONE", "demo", "introduced 0")))
    (folder / "saved.JSON").write_text(json.dumps({"vulns": [FLAW]}), encoding="utf-16")
    (folder / "._saved.json").write_bytes(b"\0\5\x16")
    (folder / "package.json").write_text("{}")
    (folder / "PYSEC-1.yaml").write_text(
        "id: PYSEC-1\nmodified: 2021-01-01T00:00:00Z\nwithdrawn: null\naffected:\n"
        "- package: {name: demo, ecosystem: PyPI}\n"
        "  ranges: [{type: ECOSYSTEM, events: [{introduced: 0}, {fixed: 1.10}]}]\n"
    )
    archive = shutil.make_archive(tmp_path / "mirror/PyPI/all", "zip", folder)
    for place in (folder, archive, tmp_path / "mirror"):
        matches = open_database(place).matches(ONE)
        assert (sorted(ids(matches)), matches.date) == (["GHSA-1", "PYSEC-1"], "2026-05-06")
        assert "COMMITS" in matches.not_judged[0]
        assert "package.json" in matches.not_judged[1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.json", json.dumps(FLAW)[:-9], "cut.json"),
        ("empty.yaml", "", "is empty"),
        ("odd.json", '{"id": "X", "affected": 3}', "not a whole OSV record"),
        ("deep.json", "[" * 100_000, "nested"),
        ("deep.yaml", "- " * 2000, "deep.yaml"),
        ("cut.zip", "PK\3\4", "whole zip"),
    ],
    ids=lambda value: value[:12],
)
def test_a_damaged_file_is_never_a_clean_result(tmp_path, name, content, cause):
    (write_records(tmp_path, FLAW) / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        open_database(tmp_path).matches(ONE)


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def about(**package):
    return json.dumps({**FLAW, "affected": [{**FLAW["affected"][0], "package": package}]})


def beside_another_record(folder, name, content):
    """The other record keeps the database from being refused as empty."""
    write_records(folder, OTHER)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return open_database(folder)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.jsonl", f"{json.dumps(OTHER)}\r\n\r\n{json.dumps(FLAW)}\r\n"),
        ("all.yaml", yaml.safe_dump_all([OTHER, FLAW])),
        ("outer.zip", zipped("PyPI/all.zip", zipped("a.json", json.dumps(FLAW)))),
        ("download", zipped("a.ndjson", json.dumps(FLAW))),
        ("GHSA-1", json.dumps(FLAW)),
        (".mirror/.a.json", json.dumps(FLAW)),
        ("purl.json", about(purl="pkg:pypi/Demo")),
        ("unnamed.json", about(ecosystem="PyPI", purl="pkg:pypi/demo")),
        ("pip.json", about(ecosystem="pip", name="demo")),
        ("name.json", about(name="demo")),
        ("listed.json", json.dumps([FLAW, {"id": "GHSA-1", "modified": "2099-01-01T00:00:00Z"}])),
        ("twice.json", json.dumps([FLAW, {**OTHER, "id": "GHSA-1"}])),
    ],
    ids=lambda value: value if len(value) < 16 else "",
)
def test_a_record_is_found_in_any_form_that_is_read(tmp_path, name, content):
    matches = beside_another_record(tmp_path, name, content).matches(ONE)
    assert (ids(matches), matches.not_judged) == (["GHSA-1"], ())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ids.json", '{"vulns": [{"id": "GHSA-1", "modified": "2026-01-01"}]}', "lists GHSA-1"),
        ("ids.json", '["GHSA-1"]', "not a whole OSV record"),
        ("ids.txt", "GHSA-1\nOTHER-1\n", "lists GHSA-1"),
        ("batch.json", '{"results": [{"vulns": [{"id": "GHSA-1"}]}]}', "may hold records"),
        ("by-id.json", json.dumps({"GHSA-1": FLAW}), "may hold records"),
        ("page.json", '{"vulns": [], "next_page_token": "a"}', "one page"),
        ("mixed.jsonl", f"{json.dumps(FLAW)}\n3", "may hold records"),
        ("cut.jsonl", f"{json.dumps(OTHER)}\n{json.dumps(FLAW)[:-9]}", "line 2"),
        ("a.yaml.bak", yaml.safe_dump(FLAW), "may hold records"),
        ("a.json.gz", gzip.compress(json.dumps(FLAW).encode(), mtime=0), "a.json.gz"),
        ("purl.json", about(purl="pypi/demo"), "purl"),
        ("deep.zip", functools.reduce(lambda inner, _: zipped("a.zip", inner), range(9), b""), "within more"),
    ],
    ids=lambda value: value if len(value) < 16 else "",
)
def test_any_other_form_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        beside_another_record(tmp_path, name, content).matches(ONE)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("README.md", "A record has\n\naffected:\n", "README.md"),
        ("a.json", '{"id": "CVE-1", "summary": "Bad"}', "name no package were passed over: 1, such as CVE-1"),
        ("a.json", json.dumps(entry("A-1", "demo", "fixed 2")), "A-1 is about demo"),
        ("a.json", json.dumps(entry("A-1", "demo", versions=["<2"])), "A-1 is about demo"),
    ],
)
def test_what_is_passed_over_is_said(tmp_path, name, content, said):
    [sentence] = beside_another_record(tmp_path, name, content).matches(ONE).not_judged
    assert said in sentence


def test_nor_is_a_missing_empty_foreign_or_oversized_database(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("big.json", b" " * (33 << 20))
    places = {
        tmp_path / "missing": "No such file",
        write_records(tmp_path / "empty"): "no OSV record",
        write_records(tmp_path / "npm", entry("A", "demo", "introduced 0", ecosystem="npm")): "no OSV record",
        tmp_path / "big.zip": "over the limit",
        "": "is empty",
    }
    for place, cause in places.items():
        with pytest.raises(InputError, match=cause):
            open_database(place).matches(ONE)


def test_the_api_is_asked_in_batches_and_to_the_last_page():
    versions = {f"p{number}": Version("1") for number in range(1200)} | ONE
    withdrawn = entry("GONE", "demo", withdrawn="2026-01-01T00:00:00Z")
    affected = {("demo", "1.9"): [FLAW, withdrawn, entry("A/B 2", "demo")], ("p0", "1"): [FLAW]}
    with LocalOsv(affected) as osv:
        osv.faults["/v1/"] = [(503, "")]
        matches = open_database(osv.url).matches(versions)
    assert (ids(matches), ids(matches, "p0"), ids(matches, "p1")) == (["A/B 2", "GHSA-1"], ["GHSA-1"], [])


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/v1/querybatch", (503, "")),
        ("/v1/querybatch", (403, "")),
        ("/v1/querybatch", (200, "<html>Sign in</html>")),
        ("/v1/querybatch", (200, "{}")),
        ("/v1/querybatch", (200, '{"results": []}')),
        ("/v1/querybatch", (200, '{"results": [{"next_page_token": "0"}]}')),
        ("/v1/vulns", (404, "{}")),
    ],
)
def test_a_partial_answer_is_no_answer(path, answer):
    with LocalOsv({("demo", "1.9"): [FLAW]}) as osv:
        osv.faults[path] = [answer] * 200
        with pytest.raises(SurroundingsError, match="Nothing was judged") as caught:
            open_database(osv.url.replace("//", "//ci:hunter2@")).matches(ONE)
    assert "hunter2" not in caught.value.message
