import io
import tarfile

import pytest

from envbuild.warm.layer import Layer

SAMPLER = ".cache/flashinfer/0.7/90a/cached_ops/sampling"
INDUCTOR = ".cache/vllm/torch_compile_cache/torch_aot_compile/1/inductor_cache"
CODE = {
    *(f"{SAMPLER}/{name}" for name in ("build.ninja", ".ninja_log", "sampling.so")),
    ".cache/flashinfer/0.7/90a/generated/attention/kernel.cu",
    ".cache/vllm/deep_gemm/cache/kernel.1/kernel.cubin",
    ".triton/cache/KEY/kernel.cubin",
    f"{INDUCTOR}/triton/0/KEY/__grp__kernel.json",
}
MAY_HOLD_TIMINGS = {
    ".triton/cache/KEY/kernel.autotune.json",
    ".cache/flashinfer/0.7/90a/generated/autotune/gemm.json",
    f"{INDUCTOR}/ab/kernel.best_config",
    f"{INDUCTOR}/aotautograd/a/b",
    ".cache/vllm/torch_compile_cache/torch_aot_compile/1/rank_0_0/model",
    ".cache/unknown/choices.json",
}
NEVER = {".cache/huggingface/token", "../../etc/passwd"}


@pytest.mark.parametrize(("simulated", "kept"), [(True, CODE), (False, CODE | MAY_HOLD_TIMINGS)])
def test_what_is_kept_and_that_any_user_can_use_it(tmp_path, simulated, kept):
    home = io.BytesIO()
    with tarfile.open(fileobj=home, mode="w") as archive:
        for name in CODE | MAY_HOLD_TIMINGS | NEVER:
            entry = tarfile.TarInfo(f"envbuild/{name}")
            entry.mode, entry.uid, entry.mtime, entry.size = 0o600, 54321, 1234, len(name)
            archive.addfile(entry, io.BytesIO(name.encode()))
    home.seek(0)
    layer = Layer(tmp_path)
    with tarfile.open(fileobj=home, mode="r|") as archive:
        layer.add(archive, simulated)
    assert layer.write(tmp_path / "layer.tar") == len(kept)
    with tarfile.open(tmp_path / "layer.tar") as written:
        files = {
            entry.name: written.extractfile(entry).read().decode() for entry in written if entry.isfile()
        }
        assert files == {f"home/envbuild/{name}": name for name in kept}
        assert {(entry.mode, entry.mtime) for entry in written if entry.isfile()} == {(0o666, 1234)}
        assert [entry.name for entry in written if entry.isdir() and entry.mode != 0o777] == ["home"]
