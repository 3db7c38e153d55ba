"""What real wheels teach about judging device code."""

from msgspec.structs import replace

from envbuild.rules.conflicts import conflict_findings
from envbuild.wheels.read import read_wheel
from tests.support.wheel import build_wheel, container, shared_library


def cublas(tmp_path, fatbin):
    files = {"nvidia/lib/libcublas.so.12": shared_library(fatbin)}
    return read_wheel(build_wheel(tmp_path, "blas", files=files))


def test_one_container_with_ptx_does_not_cover_a_library(found):
    assert any(
        "_C.abi3.so in vllm" in f.message for f in found("vllm==0.8.5", gpu="sm_120") if f.code == "no-kernel"
    )


def test_the_most_frequent_set_is_not_the_general_one(found):
    assert not found("vllm==0.20.0", gpu="A100")


def test_the_engines_wheel_alone_proves_nothing(found):
    assert not found("vllm==0.9.2", gpu="sm_120")
    assert [(f.code, f.package) for f in found("vllm==0.9.2", "torch==2.7.0", gpu="sm_120")] == [
        ("no-kernel", "torch")
    ]


def test_ptx_in_specialised_kernels_only_warns(found):
    assert not found("vllm==0.35.0", gpu="H100", driver=580)
    [warning] = found("vllm==0.35.0", gpu="H100", driver=580, severity="warning")
    assert warning.code == "driver-too-old" and "9 of 118" in warning.message
    assert not found("vllm==0.35.0", gpu="H100", driver=595, severity="warning")


def test_an_optional_library_gives_a_note(found):
    [note] = found("vllm==0.35.0", gpu="A100", severity="note")
    assert "_vllm_fa3_C" in note.message


def test_ptx_beside_a_cubin_raises_no_floor(found, tmp_path):
    assert not found(cublas(tmp_path, container(["80", "90"], {"80": "9.3"})), gpu="A100", driver=525)


def test_a_cpu_only_torch(found, real):
    assert [f.code for f in found(real("torch==2.10.0", "aarch64"), gpu="GH200")] == ["cpu-only-torch"]


def test_unreadable_code_is_unknown_not_compatible(found, tmp_path):
    [finding] = found(cublas(tmp_path, container(["80"]) + b"rubbish!" * 4), gpu="A100")
    assert finding.code == "no-kernel" and "unknown" in finding.message


def test_jetson_cubins(found, tmp_path):
    ampere, orin = cublas(tmp_path / "a", container(["80"])), cublas(tmp_path / "b", container(["87"]))

    def sound(wheel, gpu, cuda):
        return not found(wheel, gpu=gpu, other_versions={"nvidia-cuda-runtime": cuda})

    assert not sound(ampere, "Orin", "13.0.1") and sound(ampere, "Orin", "13.2.1")
    assert sound(orin, "Orin", "13.0.1") and not sound(orin, "L4", "13.2.1")


def test_conflicts_are_judged_by_bytes_and_place(real):
    def severities(first, second):
        base = real("triton==3.6.0")
        wheels = {"a": replace(base, name="a", files=first), "b": replace(base, name="b", files=second)}
        return [finding.severity for finding in conflict_findings(wheels)]

    assert severities({"nvidia/__init__.py": 0}, {"nvidia/__init__.py": 0}) == []
    assert severities({"build_backend.py": 1}, {"build_backend.py": 2}) == ["note"]
    assert severities({"cv2/__init__.py": 1}, {"cv2/__init__.py": 2}) == ["error"]
