"""`make` on the shipped matrix, and on the real index where a request leaves it."""

import re
import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from envbuild import api
from envbuild.cli.make import KEYS
from envbuild.findings import errors
from envbuild.hardware.arch import Arch
from envbuild.hardware.target import Target
from envbuild.matrix.select import Matrix, choose
from envbuild.paths import shipped_root
from envbuild.stack.context import Sealed, seal
from envbuild.stack.record import FORMAT_WITHOUT_COPIES
from envbuild.stack.serves import findings_on, serves
from envbuild.stack.store import read_stack, stacks_in, write_stack
from tests.support.cli import envbuild
from tests.support.demo_matrix import write_matrix
from tests.support.drafts import pin
from tests.support.index import LocalIndex
from tests.support.toy import pins, snapshot


def shipped(gpu, **options):
    return api.make([gpu], offline=True, write=False, **options)


def refusal(gpu, **options):
    with pytest.raises(api.NoSoundStack) as raised:
        shipped(gpu, **options)
    return raised.value


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Options that ask a matrix which no refresh moves."""
    return {"engine": "demo", "matrices": [write_matrix(tmp_path_factory.mktemp("demo"))]}


@pytest.mark.parametrize(
    ("gpu", "driver", "version", "min_driver"),
    [
        ("sm_120", None, "3.0", 595),
        ("RTX 5090", "590", "2.0", 575),
        ("RTX 5090", "575", "2.0", 575),
        ("RTX 5090", "570", "1.0", 570),
        ("A100", "580", "3.0", 580),
        ("A100", "575", "2.0", 525),
        ("V100", None, "1.0", 525),
        ("A100,V100", None, "1.0", 525),
        ("A100/RTX 5090", "590", "2.0", 575),
    ],
)
def test_the_choice(demo, gpu, driver, version, min_driver):
    outcome = shipped(gpu, driver=driver, **demo)
    assert (outcome.stack.record.version, outcome.min_driver) == (version, min_driver)
    assert not errors(outcome.findings)


@pytest.mark.parametrize(
    ("gpu", "driver", "code", "named"),
    [
        ("P40", None, "no-kernel", "No release from 1.0 to 3.0"),
        ("A100", "520", "driver-too-old", "demo 2.0 needs driver 525"),
        ("RTX 5090", "550", "driver-too-old", "driver 570"),
        ("V100", "595", "no-kernel", "580 is the last"),
    ],
)
def test_a_refusal_names_the_cause_and_what_works(demo, gpu, driver, code, named):
    refused = refusal(gpu, driver=driver, **demo)
    assert refused.code == code and named in refused.message


@pytest.mark.parametrize("engine", ["vllm", "sglang", "lmdeploy", "transformers"])
@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_each_shipped_stack_is_the_choice_at_its_lowest_driver(catalog, engine, arch):
    steps = [step for step in Matrix(catalog).ladders(engine, "x86_64").archs[arch] if step.stack]
    assert shipped(arch, engine=engine).stack.record.name == steps[0].stack
    for step in steps:
        outcome = shipped(arch, engine=engine, driver=str(step.min_driver))
        assert (outcome.stack.record.name, outcome.min_driver) == (step.stack, step.min_driver)
        assert not errors(outcome.findings)


def test_a_gpu_with_no_stack_is_sent_to_the_engines_that_have_one(catalog, demo):
    ladders = [ladders for ladders in Matrix(catalog).all_ladders() if ladders.platform == "x86_64"]
    able = {each.engine for each in ladders if choose(each.archs.get("sm_61", ()), None)}
    assert set(re.findall(r"--engine (\w+)", refusal("P40", **demo).nearest)) == able


def test_no_shipped_stack_has_two_nccl_wheels():
    for path in stacks_in(shipped_root()):
        nccl = [name for name in read_stack(path).record.versions if name.startswith("nvidia-nccl-")]
        assert len(nccl) <= 1, path.name


def test_every_shipped_step_is_a_sound_stack_or_a_reason(catalog):
    matrix = Matrix(catalog)
    for ladders in matrix.all_ladders():
        records = {name: matrix.stack(name).record for name in ladders.stacks}
        for arch, steps in ladders.archs.items():
            assert steps and all(step.stack or step.finding.severity == "error" for step in steps)
            for step in (step for step in steps if step.stack):
                target = Target((catalog.gpus.of_arch(Arch.named(arch)),), step.min_driver, ladders.platform)
                record = records[step.stack]
                assert serves(record, target) and not errors(findings_on(record, target))
                assert arch == "cpu" or "torch/lib/libtorch_cuda.so" in record.archs[arch].libraries


def test_a_shipped_cell_needs_no_network_and_no_cache(tmp_path):
    with LocalIndex() as index:
        run = envbuild("make", "--gpu", "sm_120", "--out", tmp_path / "my out", env=index.env(tmp_path))
        assert run.code == 0 and not index.requests
    outcome = shipped("sm_120")
    older = [f"--driver {step.min_driver}  {step.stack}" for step in outcome.for_older_drivers]
    for part in (f"{outcome.min_driver} or newer", " GB in ", "derived 20", *older):
        assert part in run.stdout
    next_command = shlex.split(next(line for line in run.stdout.splitlines() if "envbuild verify" in line))
    assert next_command[-1] == str(tmp_path / "my out")
    for path, content in snapshot(tmp_path / "my out").items():
        assert (
            path.name.startswith(".")
            or content == (shipped_root() / path.relative_to(tmp_path / "my out")).read_bytes()
        )


def test_another_base_is_another_stack_with_the_same_pins():
    plain, based = (
        shipped("A100").stack.record,
        shipped("A100", base_image="ubuntu:24.04", apt=["git"]).stack.record,
    )
    assert based.name.startswith(plain.name + "-") and based.stack_id != plain.stack_id
    assert based.wheels == plain.wheels


def test_a_format_1_record_keeps_pins_that_are_not_the_shipped_ones(tmp_path):
    record = shipped("cpu").stack.record
    own = replace(record, wheels=(*record.wheels, pin("zz-own")))
    sealed = seal(own)
    write_stack(Sealed(replace(sealed.record, format=1, stack_id="1" * 64), sealed.files), tmp_path)
    rewritten = read_stack(api.make(["cpu"], offline=True, out=tmp_path).stack.record_file).record
    assert (rewritten.format, rewritten.stack_id) == (FORMAT_WITHOUT_COPIES, sealed.record.stack_id)
    assert rewritten.wheels == own.wheels


def test_an_edited_lock_is_kept(tmp_path):
    lockfile = api.make(["cpu"], out=tmp_path).stack.lockfile
    lockfile.write_text("mine\n")
    assert envbuild("make", "--gpu", "cpu", "--out", tmp_path).code == 2
    assert lockfile.read_text() == "mine\n"
    assert envbuild("make", "--gpu", "cpu", "--out", tmp_path, "--force").code == 0
    assert "mlx-lm==" in lockfile.read_text()


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--gpu", "RTX 5091"], "Did you mean RTX 5090"),
        (["--gpu", "A100", "--engine", "vlm"], "Did you mean vllm"),
        (["--gpu", "A100", "--engine", "vllm=0.1"], "vllm==1.2.3"),
        (["--gpu", "A100", "--gpu", "cpu"], "not both"),
        (["--gpu", "A100", "--with", "x\nRUN id"], "--with"),
        (["--gpu", "A100", "--apt", "git; id"], "--apt"),
        (["--gpu", "A100", "--base-image", "x\nRUN id"], "--base-image"),
        (["--gpu", "A100", "--allow", "no-kernal:torch"], "Did you mean no-kernel"),
        (["--gpu", "A100", "--nope"], "--nope"),
    ],
)
def test_bad_input_exits_2_with_the_keys_and_writes_nothing(tmp_path, args, named):
    run = envbuild("make", *args, "--json", "--out", tmp_path)
    assert run.code == 2 and named in run.json["error"]["message"]
    assert all(run.json[key] is None for key in KEYS)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def faulty_cublas(toy):
    """An engine whose torch pins the cuBLAS that the shipped advisory for the H20 names."""
    for version in ("12.1.3.1", "12.4.5.8", "12.9.1.4"):
        toy.add("nvidia-cublas-cu12", version)
    toy.torch(requires=["nvidia-cublas-cu12==12.1.3.1"])
    toy.engine("1.0")
    return toy


def test_an_advisory_overrides_torchs_pin_whichever_gpu_asks(faulty_cublas):
    result = faulty_cublas.make(gpu="H20")
    assert pins(result)["nvidia-cublas-cu12"] == "12.4.5.8"
    assert [entry["id"] for entry in result["advisories"]] == ["h20-cublas"]
    assert "divides by zero" in Path(result["lockfile"]).read_text()
    assert not [finding for finding in result["findings"] if finding["severity"] == "error"]
    layers = Path(result["dockerfile"]).parent.glob("layers/*/requirements.txt")
    assert "nvidia-cublas-cu12==12.4.5.8 " in "".join(path.read_text() for path in layers)
    assert faulty_cublas.make("--upgrade", gpu="A100")["stack_id"] == result["stack_id"]


def test_the_users_override_wins_over_an_advisorys(faulty_cublas):
    result = faulty_cublas.make("--override", "nvidia-cublas-cu12==12.9.1.4", gpu="H20")
    assert (pins(result)["nvidia-cublas-cu12"], result["advisories"]) == ("12.9.1.4", [])


@pytest.mark.index
def test_the_founding_failure_is_refused(tmp_path):
    asked = ("--gpu", "sm_120", "--engine", "lmdeploy==0.12.2", "--python", "3.11")
    run = envbuild("make", *asked, "--json", "--out", tmp_path)
    assert (run.code, run.json["stack"], run.json["findings"][0]["code"]) == (1, None, "no-kernel")
    assert "lmdeploy==0.13.0" in run.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.index
def test_a_name_that_now_holds_only_source_is_never_installed(tmp_path):
    run = envbuild("make", "--gpu", "A100", "--engine", "vllm==0.5.4", "--json", "--out", tmp_path)
    assert (run.code, run.json["error"]["code"]) == (1, "unresolvable")
    assert "pyairports" in run.stderr


@pytest.mark.index
@pytest.mark.large
def test_an_advisory_overrides_the_real_torchs_pin(tmp_path):
    asked = ("--gpu", "H20", "--driver", "535", "--engine", "lmdeploy==0.6.0")
    result = envbuild("make", *asked, "--json", "--out", tmp_path).json
    assert pins(result)["nvidia-cublas-cu12"] == "12.4.5.8"
    assert "divides by zero" in Path(result["lockfile"]).read_text()


@pytest.mark.index
@pytest.mark.large
def test_an_old_vllm_gets_the_transformers_of_its_time(tmp_path):
    result = envbuild("make", "--gpu", "A100", "--engine", "vllm==0.10.2", "--json", "--out", tmp_path).json
    assert pins(result)["transformers"].startswith("4.")
    assert "vllm-transformers-5" in [entry["id"] for entry in result["advisories"]]
