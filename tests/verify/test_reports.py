from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from envbuild.errors import Refusal, SurroundingsError
from envbuild.probe.events import Checked, Finished, FoundGpu
from envbuild.stack.report import read_reports
from envbuild.verify.reports import write_report
from envbuild.verify.results import Results
from envbuild.verify.verdict import require_level
from tests.support.serving import fake_record

BOTH = ["sm_90", "sm_120"]
LOADED = Finished("loaded", BOTH)
SERVED = Finished("served", ["sm_90"])
ABSENT = Checked("served", "skipped", "this machine has only H100", "sm_120")


@pytest.fixture
def report_of(catalog):
    def report(*events):
        results = Results(BOTH, catalog)
        for event in (FoundGpu("sm_90", "NVIDIA H100", "580.1"), *events):
            results.add(event)
        return results.report(fake_record(), "sha256:" + "1" * 64)

    return report


@pytest.mark.parametrize(
    ("events", "levels"),
    [
        ([], ["inspected", "inspected"]),
        ([LOADED, SERVED], ["served", "loaded"]),
        ([Checked("triton", "failed", "", "sm_120"), LOADED, SERVED], ["served", "inspected"]),
        ([Checked("imports", "skipped", ""), LOADED, SERVED], ["inspected", "inspected"]),
        ([LOADED, Checked("answer", "failed", "", "sm_90"), SERVED], ["loaded", "loaded"]),
    ],
)
def test_a_level_belongs_to_one_gpu(report_of, events, levels):
    assert list(report_of(*events).levels.values()) == levels


def test_a_missing_gpu_is_not_a_failed_check(report_of):
    report = report_of(LOADED, SERVED, ABSENT)
    with pytest.raises(SurroundingsError, match="reached `loaded` but not `served` for sm_120: this machine"):
        require_level(report)
    require_level(replace(report, required="loaded"))
    with pytest.raises(Refusal, match="failed `triton` on sm_90: no ptxas"):
        require_level(report_of(Checked("triton", "failed", "no ptxas", "sm_90"), LOADED, ABSENT))


def test_only_the_same_run_replaces_a_report(report_of, tmp_path):
    served = report_of(LOADED, SERVED)
    others = [replace(served, required="loaded"), replace(served, own_setup=("--tp 4",))]
    failed = report_of(LOADED, Checked("answer", "failed", "Lyon", "sm_90"))
    for report in (served, *others, failed):
        write_report(report, tmp_path)
    found = read_reports(tmp_path)
    assert len(found) == 3 and failed in found and served not in found


def test_junit_holds_any_log(report_of, tmp_path):
    failed = Checked("answer", "failed", 'said "<b>"', "sm_90", log="\x1b[31m]]> & \x00巴黎")
    path = write_report(report_of(LOADED, failed, ABSENT), tmp_path)
    suite = ElementTree.parse(path.with_suffix(".xml")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("2", "1", "1")
    assert suite.find(".//failure").text == "]]> & 巴黎"
    assert suite.find(".//property[@name='level.sm_90']").get("value") == "loaded"
