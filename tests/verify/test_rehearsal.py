"""What is simulated, and how a run on the simulator is judged."""

import dataclasses

import msgspec
import pytest
from msgspec.structs import replace

from envbuild import api
from envbuild.catalog.catalog import load_catalog
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.hardware.arch import Arch
from envbuild.matrix.grid import load_grid
from envbuild.matrix.levels import standing_reports
from envbuild.probe.events import Finished, FoundGpu, SimulatorRan
from envbuild.publish.evidence import proof_of
from envbuild.simulator.choice import gpus_to_simulate, machine_for
from envbuild.simulator.trace import RUN_TIME, Fault, Launched, Trace
from envbuild.stack.record import Support
from envbuild.stack.report import Check
from envbuild.verify.options import parse_options
from envbuild.verify.rehearsal import judge
from envbuild.verify.reports import junit
from envbuild.verify.results import Results
from envbuild.verify.verdict import require_level
from tests.support.serving import fake_record

IMAGE = "sha256:" + "1" * 64
RECORD = replace(fake_record({"sm_90": Support(min_driver=580, libraries=("toy/_C.so",))}), engine="vllm")
RAN = [Launched("toy/_C.so", ["a", "b"], 0), Launched(RUN_TIME, ["c"], 0)]
NO_IMAGE = Fault("toy/_C.so", "_Z1k", "no kernel image is available", "it holds sm_80")
LIMIT = "cuGetExportTable, called by libcudnn.so.9"


@pytest.fixture
def rehearse(catalog):
    def report(*, stops_at=None, log="", driver=None, **trace):
        startup = None if stops_at == "health" else 1.0
        ran = SimulatorRan("sm_90", Trace(**{"launched": RAN, **trace}), log, startup, 2.0, timed_out=False)
        asked = [
            Check(stops_at or "alive", "failed" if stops_at else "passed", "", "sm_90", source="simulator")
        ]
        machine = machine_for(RECORD, catalog.gpus.parse("H100"), driver, catalog)
        judged = judge(ran, asked, machine, RECORD, catalog)
        results = Results(["sm_90"], catalog)
        results.add(Finished("loaded", ["sm_90"]))
        results.checks += judged.checks
        results.rehearsals.append(judged.rehearsal)
        results.add(Finished("rehearsed", ["sm_90"]))
        return replace(results.report(RECORD, IMAGE), required="rehearsed")

    return report


def warnings(report):
    return " ".join(cause.message for check in report.checks for cause in check.causes)


def test_a_pass_says_what_ran(rehearse):
    report = rehearse(log="Using FLASH_ATTN attention backend out of", faults=[NO_IMAGE], limits=[LIMIT])
    require_level(report)
    (rehearsal,) = report.rehearsals
    assert (report.level, warnings(report)) == ("rehearsed", "")
    assert (rehearsal.driver, rehearsal.limits) == ("580", (LIMIT,))
    assert rehearsal.backends["attention"] == "FLASH_ATTN"


@pytest.mark.parametrize(
    ("run", "says"),
    [
        ({"refused": [NO_IMAGE]}, "`launches`.*toy/_C.so, kernel _Z1k"),
        ({"stops_at": "health", "refused": [NO_IMAGE], "limits": [LIMIT]}, "toy/_C.so"),
        ({"stops_at": "health", "faults": [NO_IMAGE], "log": NO_IMAGE.error}, "toy/_C.so"),
        ({"stops_at": "health", "faults": [NO_IMAGE], "log": "RuntimeError: Error Internal"}, "toy/_C.so"),
        ({"stops_at": "health", "log": "ImportError: no module"}, "`health`"),
        ({"stops_at": "streaming", "log": "Could not find nvcc"}, "`streaming`"),
        ({"log": "Fallback to pytorch engine"}, "silent fall-back"),
        ({"launched": []}, "without launching a kernel"),
    ],
)
def test_the_stacks_own_faults_fail(rehearse, run, says):
    report = rehearse(**run)
    assert report.level == "loaded"
    with pytest.raises(Refusal, match=says):
        require_level(report)


@pytest.mark.parametrize(
    ("run", "says"),
    [
        ({"stops_at": "health", "limits": [LIMIT], "log": "driver version is insufficient"}, "libcudnn.so.9"),
        ({"stops_at": "health", "limits": [LIMIT], "faults": [NO_IMAGE]}, "cuGetExportTable"),
        ({"stops_at": "whole-request", "log": "IndexError\nEngineDeadError"}, "compute nothing"),
    ],
)
def test_the_simulators_limits_are_neither_pass_nor_failure(rehearse, run, says):
    report = rehearse(**run)
    assert (report.level, warnings(report)) == ("loaded", "")
    assert 'failures="0"' in junit("x", report.created, report.checks, {})
    with pytest.raises(SurroundingsError, match=says) as raised:
        require_level(report)
    assert raised.value.code == "inconclusive"


def test_other_libraries_and_downloads_are_warned_of(rehearse):
    log = "GET https://user:secret@cubins.example/a/b.cubin?token=1: failed. See https://docs.example/x"
    report = rehearse(
        launched=[Launched("toy/_fa.so", ["a"], 0)], hosts=["cubins.example", "hub.example"], log=log
    )
    assert report.level == "rehearsed"
    assert report.rehearsals[0].downloads == ("https://cubins.example/a/b.cubin", "hub.example")
    assert "toy/_fa.so ran" in warnings(report) and "requires toy/_C.so" in warnings(report)


def test_a_library_that_only_has_to_load_is_no_difference(catalog):
    libraries = ("vllm/_C.abi3.so", "vllm/_C_stable_libtorch.abi3.so")
    ran = SimulatorRan("sm_90", Trace([Launched(libraries[0], ["a"], 0)]), "", 1.0, 2.0, timed_out=False)
    for version, differs in (("0.19.1", False), ("0.24.0", True)):
        record = replace(RECORD, version=version, archs={"sm_90": Support(libraries=libraries)})
        machine = machine_for(record, catalog.gpus.parse("H100"), None, catalog)
        assert bool(warnings(judge(ran, [], machine, record, catalog))) == differs


def test_served_needs_a_real_gpu_and_rehearsed_a_rehearsal(catalog):
    results = Results(["sm_90"], catalog)
    for level in ("loaded", "rehearsed", "served"):
        results.add(Finished(level, ["sm_90"]))
    assert results.levels == {"sm_90": "loaded"}
    results.add(FoundGpu("sm_90", "NVIDIA H100", "580.1"))
    results.add(Finished("served", ["sm_90"]))
    assert results.levels == {"sm_90": "served"}


def test_publish_takes_a_rehearsal_only_when_told_to(rehearse):
    report = rehearse()
    assert proof_of(RECORD, IMAGE, ["sm_90"], "rehearsed", [report]) == {"sm_90": report}
    with pytest.raises(Refusal, match="sm_90 is only rehearsed"):
        proof_of(RECORD, IMAGE, ["sm_90"], "served", [report])


def test_what_a_later_rehearsal_takes_away(rehearse):
    passed = replace(rehearse(), created="1")
    served = replace(passed, levels={"sm_90": "served"})
    failed = rehearse(refused=[NO_IMAGE])
    assert standing_reports([passed, failed])["sm_90"] == failed
    assert standing_reports([served, failed])["sm_90"] == served
    for harmless in (rehearse(refused=[NO_IMAGE], driver=575), rehearse(stops_at="health", limits=[LIMIT])):
        assert standing_reports([passed, harmless])["sm_90"] == passed


def test_the_machine_is_the_named_card_or_its_architectures_first(catalog):
    def simulated(name):
        return machine_for(RECORD, catalog.gpus.parse(name), 580, catalog)

    assert (simulated("H20").multiprocessors, simulated("H20").cuda, simulated("H20").ptx) == (
        78,
        "13.0",
        "9.0",
    )
    assert simulated("H800") == simulated("sm_90") == simulated("H100")
    assert [simulated(name).memory >> 30 for name in ("H100", "H100 40GB")] == [79, 40]
    assert [simulated(name).memory >> 30 for name in ("A10", "A40", "H100 NVL")] == [22, 44, 93]
    editions = ("H100 80GB PCIe", "H100 NVL PCIe", "A100 PCIe", "RTX PRO 6000 Blackwell Server")
    assert [simulated(name).multiprocessors for name in editions] == [114, 132, 108, 188]
    assert simulated("L4").cuda_memory == 22518 << 20


def test_a_guess_at_cudas_total_errs_on_the_safe_side(catalog):
    cards = [
        card for gpu in catalog.gpus.cards if (card := catalog.cards.nearest(gpu)) and card.cuda_memory_mib
    ]
    assert cards
    for card in cards:
        guess = msgspec.structs.replace(card, cuda_memory_mib=None).cuda_memory_of(card.memory_mib)
        assert 0.98 * card.cuda_memory_mib < guess <= card.cuda_memory_mib, card.name


def test_every_gpu_of_the_matrix_can_be_simulated(catalog):
    for name in {name for names in load_grid(catalog).archs.values() for name in names} - {"cpu"}:
        arch = Arch.named(name)
        card = catalog.cards.nearest(catalog.gpus.of_arch(arch))
        assert catalog.gpus.parse(card.name).arch == catalog.gpus.parse(card.reported).arch == arch
        assert catalog.cards.multiprocessor(arch)


def test_an_overlays_rules_for_torchs_kernels_are_passed_over(catalog, tmp_path):
    rules = "".join(
        f'[[rehearsal.kernel]]\npattern = "{name}"\ncode = "{code}"\n'
        for name, code in (("scan", "sim_torch_cumsum(launch);"), ("own", "ARG(int *, 0)[0]++;"))
    )
    engine = (
        f'format = 1\nname = "{RECORD.engine}"\npackage = "p"\noldest = "0"\n[[serve]]\ncommand = ["p"]\n'
    )
    (tmp_path / "engines").mkdir()
    (tmp_path / f"engines/{RECORD.engine}.toml").write_text(engine + rules)
    own = load_catalog([tmp_path])
    assert [k.pattern for k in machine_for(RECORD, own.gpus.parse("H100"), None, own).host_kernels] == ["own"]


def test_an_overlay_describes_a_card(catalog, tmp_path):
    fields = (
        'name = "H800", arch = "sm_90", reported = "H800", memory_mib = 1, multiprocessors = 7, l2_kib = 1'
    )
    (tmp_path / "cards.toml").write_text(f"format = 1\ncard = [{{ {fields} }}]")
    own = load_catalog([tmp_path])
    machine = machine_for(RECORD, own.gpus.parse("H800"), None, own)
    assert dataclasses.astuple(machine)[:4] == ("H800", 90, 1 << 20, 7)


@pytest.mark.parametrize(
    ("card", "driver", "says"), [("RTX 5090", 550, "first is 570"), ("V100", 595, "last is 580")]
)
def test_a_machine_that_cannot_exist_is_refused(catalog, card, driver, says):
    with pytest.raises(InputError, match=says):
        machine_for(RECORD, catalog.gpus.parse(card), driver, catalog)


def test_bad_requests_are_refused(catalog):
    with pytest.raises(InputError, match="needs --require rehearsed"):
        parse_options(driver="580")
    with pytest.raises(InputError, match="two runs"):
        gpus_to_simulate(["sm_90"], ["H100", "H20"], catalog)


@pytest.mark.parametrize("gpu", ["B200", "B300"])
@pytest.mark.parametrize(
    ("engine", "flag"), [("vllm", "use_trtllm_attention"), ("sglang", "--attention-backend")]
)
def test_no_shipped_stack_defaults_to_kernels_that_it_would_have_to_fetch(tmp_path, gpu, engine, flag):
    record = api.make(gpus=[gpu], engine=engine, out=tmp_path, offline=True).stack.record
    arch = "sm_100" if gpu == "B200" else "sm_103"
    assert "flashinfer-cubin" in record.versions or flag in " ".join(record.archs[arch].serve_args)
