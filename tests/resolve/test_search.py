"""The live search, with uv, on a local index."""

from pathlib import Path

import pytest

from tests.support.toy import TAG, pins, snapshot
from tests.support.wheel import container, shared_library


def test_steps_back_for_kernels_and_for_the_driver_and_says_why(toy):
    toy.torch()
    toy.engine("1.0", day=2)
    toy.engine("2.0", ["80"], {"80": "9.2"}, day=3)
    toy.engine("3.0", ["80", "90"], day=4)
    assert [toy.make()[key] for key in ("version", "min_driver")] == ["2.0", "595"]
    older = toy.make("--driver", "580")
    assert (older["stack"], older["min_driver"]) == ("toy-1.0-cu128-py312-x86_64", "570")
    reasons = [(step["version"], step["finding"]["code"]) for step in older["passed_over"]]
    assert reasons == [("3.0", "no-kernel"), ("2.0", "driver-too-old")]


def test_a_rejected_release_costs_no_other_download(toy):
    toy.torch()
    toy.engine("1.0", ["80", "90"])
    assert toy.make(code=1)["error"]["code"] == "no-kernel"
    assert {Path(request.path).name[:3] for request in toy.index.asked("file")} == {"toy"}
    assert not toy.out.exists()


def test_takes_the_newest_torch_of_the_engines_cuda(toy):
    for version, cuda in [("2.0", "12.8"), ("2.1", "12.8"), ("2.2", "13.0")]:
        toy.torch(version, cuda)
    toy.engine("1.0")
    result = toy.make()
    assert pins(result)["torch"] == "2.1"
    assert result["passed_over"][0]["finding"]["code"] == "cuda-mix"


def test_files_do_not_depend_on_the_gpu_asked_for(toy):
    toy.torch("2.0", cubins=["70", "80", "120"])
    toy.torch("2.1", cubins=["80", "120"])
    toy.engine("1.0", ["70", "80", "120"])
    first = toy.make(gpu="A100")
    before = snapshot(toy.out)
    assert toy.make("--gpu", "A100", "--upgrade")["stack_id"] == first["stack_id"]
    assert snapshot(toy.out) == before
    # An older torch for the same CUDA is another stack, so it must not take the same name.
    volta = toy.make("--gpu", "V100")
    assert pins(volta)["torch"] == "2.0"
    assert volta["stack"].startswith(first["stack"] + "-")


def test_an_unpinned_culprit_is_constrained(toy):
    toy.torch()
    for version, cubins in [("1.0", ["80", "120"]), ("2.0", ["80", "90"])]:
        library = shared_library(container(cubins), soname="libnccl.so.2")
        toy.add("nccl", version, files={"nccl/libnccl.so.2": library}, tag=TAG)
    toy.engine("1.0", requires=["torch", "nccl"], needs=["libnccl.so.2"])
    assert pins(toy.make(gpu="A100"))["nccl"] == "2.0"
    assert pins(toy.make())["nccl"] == "1.0"


def test_a_release_gets_the_dependencies_of_its_time_widened_only_where_needed(toy):
    toy.torch()
    toy.add("helper", "1.0", day=1)
    toy.engine("1.0", requires=["torch", "helper", "late"], day=2)
    toy.engine("2.0", day=5)
    toy.add("helper", "2.0", day=9)
    toy.add("late", "1.0", day=9)
    result = toy.make(engine="toy==1.0")
    assert (pins(result)["helper"], pins(result)["late"]) == ("1.0", "1.0")
    record = Path(result["record"]).read_text()
    assert 'cutoff = "2025-01-05T00:00:00Z"' in record
    assert '"late"' in record.partition("after_cutoff")[2].partition("]")[0]


def test_pins_move_only_with_upgrade_or_a_new_advisory(toy):
    toy.torch()
    toy.add("helper", "1.0")
    toy.add("other", "1.0")
    toy.engine("1.0", requires=["torch", "helper", "other"])
    first = toy.make()
    toy.add("helper", "2.0")
    toy.add("other", "2.0")
    toy.add("small", "1.0")
    assert toy.make()["stack_id"] == first["stack_id"]
    assert pins(toy.make("--with", "small")) == {**pins(first), "small": "1.0"}

    toy.write(
        "advisories.toml",
        'format = 1\n[[advisory]]\nid = "x"\nreason = "It leaks."\nremedy = "r"\nsource = "s"\n'
        'confidence = "likely"\nwhen.packages.helper = "==1.0"\nfix.constraints = ["helper!=1.0"]\n',
    )
    advised = toy.make()
    assert pins(advised) == {**pins(first), "helper": "2.0"}
    assert "It leaks." in Path(advised["lockfile"]).read_text()
    assert pins(toy.make("--upgrade"))["other"] == "2.0"


def test_a_warnings_pin_gives_way_only_to_a_request_that_it_contradicts(toy):
    toy.torch()
    for version in ("1.0", "2.0", "3.0"):
        toy.add("helper", version)
    toy.engine("1.0", requires=["torch", "helper"])
    toy.write(
        "advisories.toml",
        'format = 1\n[[advisory]]\nid = "x"\nreason = "It leaks."\nremedy = "r"\nsource = "s"\n'
        'confidence = "likely"\nseverity = "warning"\nwhen.packages = { torch = "", helper = ">=3" }\n'
        'fix.constraints = ["helper<3"]\n',
    )
    assert pins(toy.make())["helper"] == pins(toy.make("--constraint", "helper>=2"))["helper"] == "2.0"
    insisted = toy.make("--constraint", "helper>=3")
    assert (pins(insisted)["helper"], insisted["advisories"]) == ("3.0", [])
    assert any("It leaks." in finding["message"] for finding in insisted["findings"])


def test_constraints_and_overrides_make_stacks_of_their_own(toy):
    toy.torch()
    for version in ("1.0", "2.0", "3.0"):
        toy.add("helper", version)
    toy.engine("1.0", requires=["torch", "helper<3"])
    results = [toy.make(), toy.make("--constraint", "helper<2"), toy.make("--override", "helper==3.0")]
    assert [pins(result)["helper"] for result in results] == ["2.0", "1.0", "3.0"]
    assert len({result["stack"] for result in results}) == 3
    refused = toy.make("--with", "absent", code=1)["error"]
    assert refused["code"] == "unresolvable" and "absent" in refused["message"]


def test_a_waiver_is_recorded_and_stays_visible(toy):
    toy.torch()
    toy.engine("1.0", ["80"])
    result = toy.make("--allow", "no-kernel:toy")
    assert [(f["code"], f["severity"]) for f in result["findings"]] == [("no-kernel", "warning")]
    assert "no-kernel:toy" in Path(result["record"]).read_text()


def test_a_system_library_becomes_a_package_and_an_unknown_one_a_refusal(toy):
    toy.torch()
    toy.engine("1.0", needs=["libnuma.so.1"])
    toy.engine("2.0", needs=["libnowhere.so.1"], day=2)
    result = toy.make()
    assert result["passed_over"][0]["finding"]["code"] == "missing-library"
    assert "libnuma1" in Path(result["dockerfile"]).read_text()


def test_a_renamed_library_is_never_taken_for_a_sound_one(toy):
    toy.torch()
    files = {"toy/_D.so": shared_library(container(["80"]))}
    toy.add("toy", "1.0", files=files, tag=TAG, requires=["torch"])
    assert "toy/_C.so" in toy.make(code=1)["error"]["message"]


def test_python_falls_back_to_the_newest_with_a_wheel(toy):
    toy.torch()
    toy.engine("1.0", requires_python="<3.12")
    toy.index.wheels[f"toy-1.0-{TAG}.whl"].requires_python = "<3.12"
    assert toy.make()["python"] == "3.11"
    assert "Python 3.13" in toy.make("--python", "3.13", code=1)["error"]["message"]


def test_a_yanked_release_is_taken_only_by_a_pin(toy):
    toy.torch()
    toy.engine("1.0")
    toy.engine("2.0", yanked=True, day=2)
    assert toy.make()["version"] == "1.0"
    assert toy.make(engine="toy==2.0")["version"] == "2.0"


@pytest.mark.parametrize("engine", ["toy==9", "toy>=9"])
def test_a_release_that_does_not_exist_is_bad_input(toy, engine):
    toy.engine("1.0")
    assert toy.make(engine=engine, code=2)["error"]["code"] == "unknown-release"
