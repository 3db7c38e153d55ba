"""`envbuild matrix` as cells, a terminal grid and Markdown."""

import pytest
from markdown_it import MarkdownIt

from envbuild.api import make
from envbuild.catalog.catalog import load_catalog
from envbuild.errors import Refusal
from envbuild.matrix.cells import View
from envbuild.matrix.grid import load_grid
from envbuild.stack.report import read_reports
from envbuild.stack.store import find_stack
from tests.support.cli import envbuild
from tests.support.demo_matrix import MIDDLE, NEW, OLD, write_matrix, write_report

CONTRACT = {"gpu", "engine", "cuda", "platform", "python", "stack", "min_driver", "level", "reason"}
HOSTILE = " <img src=x> | [link](x) *bold* `code`\n# heading"


@pytest.fixture(scope="module")
def overlay(tmp_path_factory):
    return write_matrix(tmp_path_factory.mktemp("demo"), remark=HOSTILE)


def cell(overlay, out, gpu, driver):
    view = View(load_catalog([overlay]), read_reports(out))
    [row] = view.rows([gpu], "demo")
    return view.cell(row, *view.columns(driver))


@pytest.mark.parametrize(
    ("gpu", "driver", "stack", "code", "reason"),
    [
        ("sm_120", 595, NEW, None, "that the index had on 20"),
        ("sm_120", 594, MIDDLE, None, "demo 3.0 needs driver 595"),
        ("RTX 5090", 570, OLD, None, "Driver 595 would give 3.0"),
        ("sm_120", 565, None, "driver-too-old", "below 570"),
        ("V100", 580, OLD, None, "no code for sm_70"),
        ("V100", 590, None, "driver-too-new", "580 is the last"),
        ("sm_61", 550, None, "no-kernel", "no code for sm_61"),
        ("sm_87", 550, None, "not-derived", "resolves it live"),
    ],
)
def test_any_driver_is_answered_exactly(overlay, tmp_path, gpu, driver, stack, code, reason):
    found = cell(overlay, tmp_path, gpu, driver)
    assert (found.stack, found.code, found.level) == (stack, code, stack and "inspected")
    assert reason in found.reason


def test_a_level_belongs_to_one_stack_and_one_gpu(overlay, tmp_path):
    record = find_stack(NEW, overlay.parent).record

    def levels():
        return [cell(overlay, tmp_path, gpu, 595).level for gpu in ("sm_80", "sm_120")]

    write_report(tmp_path, record, {"sm_80": "served"}, day=1, stand_in_base=True)
    write_report(tmp_path, record, {"sm_80": "served"}, day=2, stack_id="0" * 64)
    write_report(tmp_path, record, {"cpu": "served"}, day=3)
    assert levels() == ["inspected", "inspected"]
    write_report(tmp_path, record, {"sm_120": "served"}, day=4)
    assert levels() == ["inspected", "served"]
    assert cell(overlay, tmp_path, "sm_120", 595).verified_on == "Test card, driver 595.1"
    assert cell(overlay, tmp_path, "sm_120", 580).level == "inspected"
    write_report(tmp_path, record, {"sm_80": "loaded", "sm_120": "loaded"}, day=5)
    assert levels() == ["loaded", "served"]
    write_report(tmp_path, record, {"sm_120": "loaded"}, day=6, failed=True)
    assert levels() == ["loaded", "loaded"]


def test_a_toolkit_stack_is_never_built_until_a_report_exists(overlay, tmp_path):
    assert [cell(overlay, tmp_path, "sm_80", driver).never_built for driver in (550, 580)] == [True, False]
    write_report(tmp_path, find_stack(MIDDLE, overlay.parent).record, {"sm_120": "loaded"})
    assert not cell(overlay, tmp_path, "sm_80", 550).never_built


def test_the_grid_and_a_row_in_detail(overlay, tmp_path):
    write_report(tmp_path, find_stack(NEW, overlay.parent).record, {"sm_120": "served"})
    run = envbuild(
        "matrix", "--gpu", "RTX 5090", "--engine", "demo", "--matrices", overlay, "--out", tmp_path
    )
    assert run.stdout.splitlines()[1].split() == [
        "sm_120",
        "RTX",
        "5090",
        "driver",
        "driver",
        "1.0",
        "2.0!",
        "2.0!",
        "3.0++",
        "3.0++",
    ]
    assert f"driver 575 to 580: {MIDDLE} (inspected, never built)" in run.stdout
    assert "$ envbuild make --gpu 'RTX 5090' --engine demo --driver 575" in run.stdout


def test_a_cpu_row_stands_in_one_grid_with_gpu_rows(tmp_path):
    run = envbuild("matrix", "--engine", "transformers", "--gpu", "cpu", "--gpu", "H100", "--out", tmp_path)
    assert run.code == 0, run.stderr
    head, *rows = run.stdout.partition("\n\n")[0].splitlines()
    (cpu,) = (row for row in rows if row.startswith("cpu"))
    assert len(rows) == 2 and cpu.split() == ["cpu", "?"]
    assert cpu.index("?") == head.index("12.2/535")


def test_text_from_data_stays_text_in_markdown(overlay, tmp_path):
    run = envbuild(
        "matrix", "--format", "markdown", "--engine", "demo", "--matrices", overlay, "--out", tmp_path
    )
    html = MarkdownIt("commonmark").enable("table").render(run.stdout)
    assert "sm_61 &lt;img src=x&gt; | [link](x) *bold* `code` # heading." in html
    assert html.count("<tr>") == 5


def test_an_overlay_that_outdates_the_matrix_is_named(tmp_path):
    overlay = write_matrix(tmp_path)
    engine = overlay / "engines" / "demo.toml"
    engine.write_text(engine.read_text().replace('oldest = "1.0"', 'oldest = "2.0"'))
    run = envbuild("matrix", "--engine", "demo", "--matrices", overlay, "--out", tmp_path)
    assert "may answer otherwise: demo" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpu", "H10"], "Did you mean"),
        (["--engine", "vlm"], "Did you mean vllm"),
        (["--format", "csv"], "markdown"),
        (["--format", "html"], "not both"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    run = envbuild("matrix", *arguments, "--json", "--out", tmp_path)
    assert (run.code, run.json["cells"]) == (2, None)
    assert message in run.json["error"]["message"]


def test_the_shipped_matrix_is_whole(catalog, tmp_path):
    cells = envbuild("matrix", "--json", "--out", tmp_path).json["cells"]
    grid = load_grid(catalog)
    assert sorted((c["engine"], c["platform"], c["gpu"], c["cuda"]) for c in cells) == sorted(
        (engine.name, platform, arch, cuda)
        for engine in catalog.engines.values()
        for platform in grid.archs
        for arch in grid.rows(engine, platform)
        for cuda in ([None] if arch == "cpu" else grid.cuda)
    )
    assert all(set(c) >= CONTRACT and len(c["reason"]) > 20 for c in cells)
    assert max(map(len, envbuild("matrix", "--out", tmp_path).stdout.splitlines())) <= 110


def test_make_gives_what_the_shipped_cells_show(catalog, tmp_path):
    view = View(catalog)
    for row in view.rows():
        # One column for each of the row's different answers.
        for shown in {(c.stack, c.code): c for c in view.cells(row, view.columns())}.values():
            asked = {"driver": shown.driver, "engine": row.engine, "platform": row.platform}
            try:
                made = make(
                    [shown.gpu], **asked, out=tmp_path, offline=True, write=False
                ).stack.record.stack_id
            except Refusal:
                made = None
            assert made == shown.stack_id, shown
