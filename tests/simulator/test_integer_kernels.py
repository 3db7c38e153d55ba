"""Small integer kernels are carried out from their PTX, whatever they are called and whatever they read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envbuild.simulator.stepping import Stepping
from tests.simulator import instructions
from tests.support.serving import install_wheels, needs_gcc

pytestmark = [pytest.mark.index, pytest.mark.xdist_group("toy-images"), needs_gcc]

HERE = Path(__file__).parent
PRELUDE = f"""
import struct, sys
sys.path.append({str(HERE)!r})
from instructions import *
"""
TRITON = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def offsets(numbers, count, WIDTH: tl.constexpr):
    row = numbers + tl.program_id(0) * 1024
    total = tl.zeros((), tl.int64)
    for start in range(0, count, WIDTH):
        at = start + tl.arange(0, WIDTH)
        lengths = tl.load(row + at, mask=at < count, other=0)
        tl.store(row + at, total + tl.cumsum(lengths, 0), mask=at < count)
        total += tl.sum(lengths)

types = dict(numbers="*i64", count="i32", WIDTH="constexpr")
source = triton.compiler.ASTSource(offsets, types, dict(WIDTH=256))
kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
before = struct.pack("<2048q", *range(2048))
after = launch(kernel.asm["cubin"], before, 2, "offsets", shared=kernel.metadata.shared, more=(1000, 0, 0))
print(list(struct.unpack("<2048q", after)))
"""


def python(there, folder, script, **env):
    (folder / "script.py").write_text(PRELUDE + script)
    env = {**os.environ, **there.env, **env}
    return subprocess.check_output([sys.executable, folder / "script.py"], env=env, text=True, timeout=300)


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def lanes(thread):
    return range(thread - thread % 32, thread - thread % 32 + 32)


INPUTS = instructions.INPUTS
DEFINITIONS = {
    "mul.hi.s32 %d32, %a32, %b32": lambda a, b, c, n: signed(a, 32) * signed(b, 32) >> 32,
    "mul.hi.u32 %d32, %a32, %b32": lambda a, b, c, n: (a % 2**32) * (b % 2**32) >> 32,
    "mad.lo.s32 %d32, %a32, %b32, %c32": lambda a, b, c, n: a * b + c,
    "min.s32 %d32, %a32, %b32": lambda a, b, c, n: min(signed(a, 32), signed(b, 32)),
    "shr.s32 %d32, %a32, %b32": lambda a, b, c, n: signed(a, 32) >> min(b % 2**32, 32),
    "shl.b32 %d32, %a32, %b32": lambda a, b, c, n: a << min(b % 2**32, 32),
    "div.s32 %d32, %a32, -7": lambda a, b, c, n: int(signed(a, 32) / -7),
    "cvt.s32.s8 %d32, %a16": lambda a, b, c, n: signed(a, 8),
    "bfe.s32 %d32, %a32, 4, 12": lambda a, b, c, n: signed(a >> 4, 12),
    "bfi.b32 %d32, %a32, %b32, 8, 8": lambda a, b, c, n: b & ~0xFF00 | a % 256 << 8,
    "prmt.b32 %d32, %a32, %b32, 0x5410": lambda a, b, c, n: a % 2**16 | b << 16,
    "lop3.b32 %d32, %a32, %b32, %c32, 0x6a": lambda a, b, c, n: a & b ^ c,
    "shf.r.wrap.b32 %d32, %a32, %b32, %c32": lambda a, b, c, n: (b << 32 | a % 2**32) >> c % 32,
    "clz.b64 %d32, %a64": lambda a, b, c, n: 64 - a.bit_length(),
    "ld.global.s8 %d32, [%own+1]": lambda a, b, c, n: signed(a >> 8, 8),
    "red.global.add.u32 [%own], %b32; ld.global.b32 %d32, [%own]": lambda a, b, c, n: a + b,
    "shfl.sync.down.b32 %d32, %i, 3, 31, -1": lambda a, b, c, n: n + 3 * (n % 32 < 29),
    "shfl.sync.idx.b32 %d32, %i, 2, 0x181F, -1": lambda a, b, c, n: n - n % 8 + 2,
    "redux.sync.add.s32 %d32, %c32, -1": lambda a, b, c, n: sum(INPUTS[m][2] for m in lanes(n)),
    "vote.sync.ballot.b32 %d32, %p, -1": lambda a, b, c, n: sum(
        (INPUTS[m][0] % 2**32 < INPUTS[m][2] % 2**32) << m % 32 for m in lanes(n)
    ),
    "and.b32 %c32, %c32, 1; table: .branchtargets even, odd; brx.idx %c32, table; "
    "odd: add.s32 %d32, %d32, 1; even: add.s32 %d32, %d32, 2": lambda a, b, c, n: 2 + c % 2,
}


def test_instructions_give_what_their_definitions_say(on, tmp_path):
    script = f"""
layout = "<" + "16xI12x" * len(INPUTS)
print(json.dumps({{code: struct.unpack(layout, results(code)) for code in {list(DEFINITIONS)}}}))
"""
    found = json.loads(python(on("H200", 580), tmp_path, script))
    for code, definition in DEFINITIONS.items():
        assert found[code] == [definition(*values, n) % 2**32 for n, values in enumerate(INPUTS)], code


def test_each_piece_for_a_real_card_is_carried_out_and_matches_any_recording(on):
    there = on("H200", 580)
    ours = subprocess.check_output([sys.executable, instructions.__file__], env={**os.environ, **there.env})
    assert there.simulator.trace.read_text().count("on-host") == len(instructions.CODE)
    for file in HERE.glob("recorded/instructions/*.json"):
        assert json.loads(ours) == json.loads(file.read_text())


def test_a_kernel_of_triton_is_carried_out_from_its_cubin(on, tmp_path):
    site, there = install_wheels(tmp_path / "site", "triton==3.6.0"), on("H200", 580)
    found = json.loads(python(there, tmp_path, TRITON, PYTHONPATH=str(site), TRITON_HOME=str(tmp_path)))
    sums = [sum(range(n - n % 1024, n + 1)) if n % 1024 < 1000 else n for n in range(2048)]
    assert found == sums and there.trace.on_host == ["offsets"]


@pytest.mark.parametrize(
    "code",
    [
        "mov.b64 %own, 0",
        "add.s64 %own, %own, 0x10000000",
        "st.shared.b32 [%cell+4096], %a32",
        "ld.param.b64 %d64, [memory+8192]",
        "again: bra again",
        "again: bar.sync 0; bra again",
        "trap",
        "add.f32 %d32, %a32, %b32",
        "mov.u32 %d32, %clusterid.x",
        "add.sat.s32 %d32, %a32, %b32",
        "unheard.of.b32 %d32, %a32",
        "mov.b32 %d32, {",
    ],
)
def test_a_kernel_that_strays_loops_or_is_not_understood_is_left(on, tmp_path, code):
    there = on("H200", 580)
    assert python(there, tmp_path, f"print(results({code!r})[8:24].hex())") == "0" * 32 + "\n"
    assert there.trace.on_host == [] and len(there.trace.launched) == 1


def test_a_division_by_zero_does_no_harm(on, tmp_path):
    there = on("H200", 580)
    python(there, tmp_path, 'results("div.s64 %d64, %a64, %b64; rem.s32 %d32, %a32, %b32")')
    assert there.trace.on_host == ["work"]


def test_an_engine_that_only_repeats_its_steps_is_noticed(on):
    there = on("H200", 580)
    stepping = Stepping(there.simulator.trace, seconds=0)
    patient = Stepping(there.simulator.trace, seconds=3600)
    there.run("sm_90 steps 300")
    assert stepping.in_vain() is None
    # Many launches are one long step, and many reads with no launch between them are none.
    there.run("sm_90 copy 5000")
    there.run("sm_90 reads 5000")
    assert stepping.in_vain() is None and not stepping.noticed
    there.run("sm_90 steps 1000")
    assert "without producing the tokens" in stepping.in_vain() and stepping.noticed
    assert patient.in_vain() is None and stepping.in_vain(has_started=False) is None
    there.run("driver launch old.ptx")  # A kernel that it had not launched.
    assert stepping.in_vain() is None
