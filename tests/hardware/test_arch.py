import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from envbuild.hardware.arch import Arch, cubin_runs, ptx_runs

archs = st.builds(Arch, st.integers(50, 139))
suffixes = st.sampled_from(["", "a", "f"])


@pytest.mark.parametrize(
    ("target", "gpu", "cubin", "ptx"),
    [
        ("80", 86, True, True),
        ("80", 89, True, True),
        ("86", 80, False, False),
        ("70", 75, True, True),
        ("80", 120, False, True),
        ("90a", 90, True, True),
        ("90a", 100, False, False),
        ("100a", 103, False, False),
        ("120a", 121, False, False),
        ("100f", 103, True, True),
        ("100f", 110, False, False),
        ("103f", 100, False, False),
        ("120f", 121, True, True),
    ],
)
def test_which_code_runs_where(target, gpu, cubin, ptx):
    assert (cubin_runs(target, Arch(gpu)), ptx_runs(target, Arch(gpu))) == (cubin, ptx)


@seed(1)
@given(archs, suffixes)
def test_code_runs_on_the_gpu_it_was_built_for(arch, suffix):
    assert cubin_runs(f"{arch.number}{suffix}", arch)


@seed(2)
@given(archs, suffixes, archs)
def test_nothing_runs_backwards_and_only_plain_ptx_crosses_majors(built, suffix, gpu):
    target = f"{built.number}{suffix}"
    if cubin_runs(target, gpu):
        assert ptx_runs(target, gpu) and built.major == gpu.major
    if ptx_runs(target, gpu):
        assert built <= gpu
        assert built.major == gpu.major or not suffix


@seed(3)
@given(archs, archs)
def test_a_suffix_only_narrows(built, gpu):
    exact, family, plain = (ptx_runs(f"{built.number}{suffix}", gpu) for suffix in ("a", "f", ""))
    assert exact <= family <= plain


@seed(4)
@given(archs)
def test_every_spelling_reads_back(arch):
    spellings = [str(arch), str(arch).upper().replace("_", ""), arch.capability, str(arch.number)]
    assert {Arch.parse(text) for text in spellings} == {arch}
