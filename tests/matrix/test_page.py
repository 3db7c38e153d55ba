"""The HTML page, as headless Chromium shows it."""

import shutil
import subprocess
from urllib.parse import urlencode

import pytest
from bs4 import BeautifulSoup

from tests.support.cli import envbuild
from tests.support.demo_matrix import MIDDLE, NEW, OLD, add_evidence, add_trial, write_matrix

HOSTILE = "</script><img src=x onerror=alert(1)>&amp;"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    overlay = write_matrix(root, remark=HOSTILE)
    (overlay / "gpus.toml").write_text(
        f'format = 1\ngpu = [{{ arch = "sm_120", generation = "x", names = ["{HOSTILE}"] }}]'
    )
    add_evidence(overlay, NEW, "sm_80", "rehearsed")
    add_evidence(overlay, NEW, "sm_120", "failed", HOSTILE)
    add_evidence(overlay, OLD, "sm_70", "inconclusive", "no such call")
    add_trial(overlay, NEW, "sm_80", "acme/one", "Net", "started")
    add_trial(overlay, NEW, "sm_80", "acme/two", "Net fp8", "failed", HOSTILE)
    run = envbuild("matrix", "--format", "html", "--engine", "demo", "--matrices", overlay, "--out", root)
    (root / "page.html").write_text(run.stdout, "utf-8")
    return root / "page.html"


def shown(page, **choice):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={page.parent}/profile",
        f"{page.as_uri()}#{urlencode(choice)}",
    ]
    return BeautifulSoup(
        subprocess.run(command, capture_output=True, check=True, timeout=120).stdout, "html.parser"
    )


def test_the_page_is_self_contained(page):
    document = BeautifulSoup(page.read_text("utf-8"), "html.parser")
    assert document.select("[src], [href]") == []
    assert "default-src 'none'" in document.select_one("meta[http-equiv]")["content"]
    assert {label["for"] for label in document.select("label")} == {"gpu", "driver", "search"}


def test_a_driver_between_columns_and_hostile_names(page):
    document = shown(page, gpu=HOSTILE, driver="590.48.01")
    [answer] = document.select("article")
    assert answer.select_one(".stack").text == MIDDLE
    assert [badge.text for badge in answer.select(".badge")] == ["never built", "inspected"]
    assert answer.code.text == "envbuild make --gpu sm_120 --engine demo --driver 590"
    assert f"needs driver 595{HOSTILE}" in answer.select_one(".reason").text
    assert HOSTILE in [option.text for option in document.select("option")]
    assert document.select("img") == []
    assert len(document.select("#grid tbody tr")) == 4


def test_a_cuda_version_with_no_stack(page):
    [answer] = shown(page, gpu="RTX 5090", driver="12.4").select("article")
    assert answer.select_one(".badge").text == "no stack"
    assert "below 570" in answer.text
    assert answer.code is None


def test_no_driver_gives_the_newest_stack_with_its_evidence(page):
    document = shown(page, gpu="A100")
    [answer] = document.select("article")
    assert [badge.text for badge in answer.select(".badge")] == ["stand-in base", "rehearsed"]
    assert "with driver 580 (2026-01-03, on a stand-in base)" in answer.text
    assert {"3.0 · rehearsed*", "3.0 · failed", "1.0 ~"} <= {b.text for b in document.select("#grid button")}
    assert answer.select_one(".stack").text == NEW
    assert answer.code.text == "envbuild make --gpu sm_80 --engine demo"


def test_models_are_searched_by_name_and_kind(page):
    def rows(**choice):
        found = shown(page, gpu="A100", **choice).select("#trials tbody tr")
        return [[cell.text for cell in row.select("th, td")] for row in found], found

    assert len(rows()[0]) == 2
    texts, [row] = rows(model="ACME fp8")
    assert texts == [["acme/two Net fp8", "failed"]] and HOSTILE in row.button["title"]
    assert rows(model="one", driver="570")[0] == [["acme/one Net", "not tried"]]
