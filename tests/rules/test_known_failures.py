"""Public failures that the wheels alone must explain. No advisory is loaded."""

import pytest

from envbuild.wheels.read import read_wheel
from tests.support.wheel import build_wheel, container, shared_library


def culprits(findings):
    return {(finding.code, finding.package) for finding in findings}


@pytest.mark.parametrize("version", ["0.12.2", "0.12.3"])
def test_turbomind_stops_at_hopper(found, version):
    [finding] = found(f"lmdeploy=={version}", "torch==2.10.0", gpu="RTX 5090")
    assert finding.code == "no-kernel"
    assert all(part in finding.message for part in ("_turbomind", version, "sm_90a and no PTX"))
    assert not found("lmdeploy==0.13.0", "torch==2.10.0", gpu="RTX 5090")


@pytest.mark.parametrize(("pin", "gpu"), [("vllm==0.9.1", "GTX 1080 Ti"), ("lmdeploy==0.5.0", "TITAN Xp")])
def test_pascal_has_no_kernels(found, pin, gpu):
    assert culprits(found(pin, gpu=gpu)) == {("no-kernel", pin.split("==")[0])}


def test_attention_by_jit_needs_the_driver_of_its_ptx(found):
    [finding] = [f for f in found("vllm==0.11.0", gpu="sm_120", driver=565) if f.package]
    assert (finding.code, finding.needs_driver) == ("driver-too-old", 570)
    assert "_vllm_fa2_C" in finding.message
    assert not found("vllm==0.11.0", gpu="A100", driver=535)


def test_a_cuda_13_torch_on_driver_570(found):
    assert culprits(found("torch==2.11.0", gpu="RTX 4090", driver=570)) == {("driver-too-old", "torch")}
    assert not found("torch==2.10.0", gpu="RTX 4090", driver=570)


def test_a_driver_call_newer_than_the_driver(found):
    [finding] = [f for f in found("vllm==0.6.3.post1", gpu="A100", driver=470) if f.code == "missing-symbol"]
    assert "cuTensorMapEncodeTiled" in finding.message and finding.needs_driver == 525
    assert not found("vllm==0.6.3.post1", gpu="A100", driver=525)


def test_a_cuda_12_engine_on_a_cuda_13_torch(found):
    [finding] = [f for f in found("vllm==0.13.0", "torch==2.11.0", gpu="H100") if f.code == "cuda-mix"]
    assert "libcudart.so.12" in finding.message


@pytest.mark.parametrize(
    ("pin", "engine", "wrong", "right"),
    [("vllm==0.3.2", "vllm", "2.2.1", "2.1.2"), ("sgl-kernel==0.1.4", "sglang", "2.7.0", "2.6.0")],
)
def test_torchs_abi(found, real, pin, engine, wrong, right):
    def with_torch(version):
        return found(
            real(pin, symbols=True), real(f"torch=={version}", symbols=True), gpu="A100", engine=engine
        )

    assert culprits(with_torch(wrong)) == {("missing-symbol", "torch")}
    assert not with_torch(right)


def test_without_symbols_the_pin_stands_in(found):
    [finding] = found("vllm==0.3.2", "torch==2.2.1", gpu="A100")
    assert (finding.code, finding.remedy) == ("missing-symbol", "Use torch==2.1.2.")


def test_glibc_is_read_from_symbols_not_from_the_tag(found, tmp_path):
    # The real vllm 0.20.0+cu129 is on its vendor's index only.
    files = {"vllm/_C.abi3.so": shared_library(container(["80", "90"]), glibc="2.34")}
    wheel = read_wheel(
        build_wheel(tmp_path, "vllm", "0.20.0+cu129", files, tag="cp38-abi3-manylinux_2_31_x86_64")
    )
    assert culprits(found(wheel, gpu="A100", glibc="2.31")) == {("glibc-too-old", "vllm")}
    assert not found(wheel, gpu="A100", glibc="2.34")


def test_libnuma_on_a_slim_base(found):
    def on(*libraries):
        return found("sgl-kernel==0.3.21", gpu="A100", engine="sglang", system_libraries=frozenset(libraries))

    assert [(f.code, f.remedy) for f in on()] == [("missing-library", "Install the Debian package libnuma1.")]
    assert not on("libnuma.so.1")


def test_two_nccl_wheels(found):
    findings = found("nvidia-nccl-cu11==2.14.3", "nvidia-nccl-cu12==2.26.2", gpu="A100")
    assert any(f.code == "file-conflict" and "libnccl.so.2" in f.message for f in findings)


@pytest.mark.parametrize("gpu", ["B300", "GB10"])
def test_tritons_ptxas_must_know_the_gpu(found, gpu):
    assert culprits(found("triton==3.5.0", gpu=gpu)) == {("no-compiler", "triton")}
    assert not found("triton==3.6.0", gpu=gpu)


def test_nccl_that_stops_at_hopper(found):
    assert culprits(found("nvidia-nccl-cu12==2.26.2", gpu="RTX 5090")) == {("no-kernel", "nvidia-nccl-cu12")}
    assert not found("nvidia-nccl-cu12==2.26.5", gpu="RTX 5090")


def test_nvcc_of_another_minor_than_the_headers(found):
    def with_nvcc(version):
        versions = {"nvidia-cuda-runtime": "13.0.96", "nvidia-cuda-nvcc": version}
        return found("torch==2.11.0", gpu="H100", other_versions=versions)

    assert culprits(with_nvcc("13.3.33")) == {("no-compiler", "nvidia-cuda-nvcc")}
    assert not with_nvcc("13.0.88")
