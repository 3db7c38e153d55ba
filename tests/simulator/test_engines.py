"""The shipped engines, whole, in their real images. Each takes up to 25 GB of disk and half an hour."""

import subprocess

import pytest

from envbuild.image.volumes import remove_stale_volumes
from tests.support.cli import envbuild

pytestmark = [pytest.mark.large, pytest.mark.container]


@pytest.fixture
def rehearse(build_args, tmp_path):
    images = set()

    def run(gpu, make, *options):
        stack = envbuild("make", "--gpu", gpu, *make, "--out", tmp_path, "--json").json["stack"]
        words = ("--gpu", gpu, "--require", "rehearsed", *build_args, "--out", tmp_path, "--json", *options)
        done = envbuild("verify", stack, *words, timeout=7200)
        images.add(done.json["image_id"])
        return done

    yield run
    subprocess.run(["docker", "image", "rm", *filter(None, images)], capture_output=True)
    remove_stale_volumes()


@pytest.mark.parametrize(
    ("gpu", "make"),
    [
        ("H100", ["--engine", "vllm"]),
        ("A100", ["--engine", "vllm", "--driver", "535"]),
        ("RTX 5090", ["--engine", "lmdeploy"]),
        ("H100", ["--engine", "sglang"]),
        ("A100", ["--engine", "transformers"]),
    ],
)
def test_a_shipped_engine_is_rehearsed(rehearse, gpu, make):
    run = rehearse(gpu, make)
    assert (run.code, run.json["level"]) == (0, "rehearsed"), run.stderr
    (rehearsal,) = run.json["rehearsals"]
    assert "not seen" not in rehearsal["backends"].values()
    assert rehearsal["downloads"] == []


def test_flash_attentions_ptx_is_too_new_for_driver_580(rehearse):
    make = ["--engine", "vllm==0.35.0"]
    assert rehearse("RTX 5090", make).json["level"] == "rehearsed"
    run = rehearse("RTX 5090", make, "--driver", "580")
    assert run.code == 1 and "unsupported toolchain: vllm/vllm_flash_attn/_vllm_fa2_C" in run.stderr


def test_lmdeploy_0_12_has_no_kernel_for_blackwell(rehearse):
    run = rehearse("RTX 5090", ["--engine", "lmdeploy==0.12.2", "--allow", "no-kernel:lmdeploy"])
    assert run.code == 1 and "no kernel image" in run.stderr and "_turbomind" in run.stderr


def test_lmdeploy_0_9_ends_a_reply_one_token_late(rehearse):
    run = rehearse("A100", ["--engine", "lmdeploy==0.9.2.post1"])
    assert run.code and run.json["level"] != "rehearsed"
    assert "asked for 8 tokens, it gave 9" in run.stderr
