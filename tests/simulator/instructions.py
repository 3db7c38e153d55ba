"""PTX that a real GPU and the simulator must compute the same from. To record a GPU, run there:

python tests/simulator/instructions.py >tests/simulator/recorded/instructions/CARD-DRIVER.json
"""

import ctypes
import hashlib
import itertools
import json
import struct
import sys

EDGES = [0, 1, 2, 5, 31, 32, 33, 255, 0x8123, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 7, 2**64 - 1]
INPUTS = list(itertools.product([*EDGES, 0x0123456789ABCDEF], repeat=3))
THREADS = 128

# Each thread has its inputs in registers of each width: %a64, %b32, %c16. It leaves results in %d64, %d32,
# %d16 and %p. %own is its results' address, and %cell its 16 bytes of shared memory.
KERNEL = """.version 7.8\n.target sm_90\n.address_size 64
.visible .entry work(.param .u64 memory) {
    .reg .b64 %a64, %b64, %c64, %d64, %own; .reg .b32 %a32, %b32, %c32, %d32, %i, %t, %cell;
    .reg .b16 %a16, %b16, %c16, %d16; .reg .pred %p, %q;
    .shared .align 16 .b8 cells[2048];
    mov.u32 %t, %tid.x; mov.u32 %i, %ctaid.x; mad.lo.u32 %i, %i, 128, %t;
    ld.param.u64 %own, [memory]; mad.wide.u32 %own, %i, 32, %own;
    mov.u32 %cell, cells; mad.lo.u32 %cell, %t, 16, %cell;
    ld.global.v2.b64 {%a64, %b64}, [%own]; ld.global.b64 %c64, [%own+16];
    cvt.u32.u64 %a32, %a64; cvt.u32.u64 %b32, %b64; cvt.u32.u64 %c32, %c64;
    cvt.u16.u64 %a16, %a64; cvt.u16.u64 %b16, %b64; cvt.u16.u64 %c16, %c64;
    mov.b64 %d64, 0; mov.b32 %d32, 0; mov.b16 %d16, 0; setp.lt.u32 %p, %a32, %c32;
    CODE;
    st.global.b64 [%own+8], %d64; st.global.b32 [%own+16], %d32; st.global.b16 [%own+20], %d16;
    selp.b16 %d16, 1, 0, %p; st.global.b16 [%own+22], %d16;
    ret;
}"""
_TYPES = ("s16", "u16", "s32", "u32", "s64", "u64")
_FILLED = "st.shared.v4.b32 [%cell], {%a32, %b32, %c32, %i}; bar.sync 0"
_FOUR = "{%a32, %b32, %c32, %d32}"
_MIXED = "mov.b64 %d64, {%a32, %b32}; xor.b32 %d32, %d32, %c32"


def _each(template, types=_TYPES):
    return [template.replace("T", each).replace("N", each[1:]) for each in types]


CODE = [
    *(
        line
        for name in ("add", "sub", "min", "max", "mul.lo", "mul.hi")
        for line in _each(f"{name}.T %dN, %aN, %bN")
    ),
    # What a division by zero gives is not specified, and the least number has no opposite.
    *(
        line
        for name in ("div", "rem")
        for line in _each(f"setp.ne.T %q, %bN, 0; shr.T %aN, %aN, 1; @%q {name}.T %dN, %aN, %bN")
    ),
    *(line for name in ("eq", "ne", "lt", "le", "gt", "ge") for line in _each(f"setp.{name}.T %p, %aN, %bN")),
    *(f"setp.{name}.u32 %p, %a32, %b32" for name in ("lo", "ls", "hi", "hs")),
    *(f"{name}.b32 %d32, %a32, %b32" for name in ("and", "or", "xor")),
    *(f"setp.eq.b32 %q, %a32, %b32; {name}.pred %p, %p, %q" for name in ("and", "or", "xor")),
    *("not.pred %p, %p", "mov.pred %p, -1", "not.b64 %d64, %a64", "@!%p mov.b32 %d32, 0f3F800000"),
    *_each("mad.lo.T %dN, %aN, %bN, %cN"),
    *_each("mad.hi.T %dN, %aN, %bN, %cN"),
    *_each("mad.wide.T %d64, %a32, %b32, %c64", ("s32", "u32")),
    *_each("mul.wide.T %d32, %a16, -3", ("s16", "u16")),
    *_each("abs.T %dN, %aN", ("s32", "s64")),
    *_each("neg.T %dN, %aN", ("s16", "s32", "s64")),
    *_each("shr.T %dN, %aN, %b32"),
    *_each("shl.T %dN, %aN, %b32", ("b16", "b32", "b64")),
    *_each("selp.T %dN, %aN, %bN, %p"),
    *_each("cvt.s64.T %d64, %aN", _TYPES[:4]),
    *_each("cvt.T.s64 %dN, %a64", _TYPES[:4]),
    *("cvt.s32.s8 %d32, %a16", "cvt.u32.u8 %d32, %a32", "cvt.s8.s32 %d16, %a32"),
    *_each("and.b32 %b32, %b32, 255; and.b32 %c32, %c32, 255; bfe.T %dN, %aN, %b32, %c32", _TYPES[2:]),
    *_each("and.b32 %c32, %c32, 255; bfi.T %dN, %aN, %bN, %c32, 9", ("b32", "b64")),
    *(line for name in ("clz", "popc") for line in _each(f"{name}.T %d32, %aN", ("b32", "b64"))),
    *_each("brev.T %dN, %aN", ("b32", "b64")),
    *("prmt.b32 %d32, %a32, %b32, %c32", "prmt.b32 %d32, %a32, %b32, 0x7740U"),
    *("lop3.b32 %d32, %a32, %b32, %c32, 0x6a", "mov.b64 %d64, {%a32, %b32}", "mov.b32 {_, %d16}, %a32"),
    *(f"shf.{side}.wrap.b32 %d32, %a32, %b32, %c32" for side in "lr"),
    *("ld.global.s8 %d32, [%own+1]", "ld.global.nc.L1::evict_last.u16 %d64, [ %own + 0 ]"),
    *(
        f"atom.global.gpu.relaxed.{name} %d32, [%own], %b32"
        for name in ("add.s32", "min.s32", "max.u32", "or.b32", "exch.b32")
    ),
    *("atom.global.cas.b64 %d64, [%own], %b64, %c64", "red.global.add.u64 [%own], %b64"),
    *(
        f"shfl.sync.{mode}.b32 %d32|%p, %i, %b32, {clamp}, -1"
        for mode in ("up", "down", "bfly", "idx")
        for clamp in (0, 31, 0x181F)
    ),
    *(f"redux.sync.{name} %d32, %c32, -1" for name in ("add.s32", "min.s32", "max.u32", "xor.b32")),
    *(f"vote.sync.{name}.pred %p, %p, -1" for name in ("all", "any")),
    "vote.sync.ballot.b32 %d32, %p, -1",
    f"{_FILLED}; xor.b32 %t, %t, 97; mov.u32 %cell, cells; mad.lo.u32 %cell, %t, 16, %cell; "
    "ld.shared.b64 %d64, [%cell+8]",
    f"{_FILLED}; cvt.u64.u32 %c64, %cell; cvta.shared.u64 %c64, %c64; ld.b64 %d64, [%c64]",
    *(
        code
        for turn in ("", ".trans")
        for code in (
            f"{_FILLED}; ldmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 {_FOUR}, [%cell]; {_MIXED}",
            f"stmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 [%cell], {{%a32, %b32, %c32, %i}}; bar.sync 0; "
            f"ld.shared.v4.b32 {_FOUR}, [%cell]; {_MIXED}",
        )
    ),
    "and.b32 %c32, %c32, 7; again: add.s32 %d32, %d32, %b32; sub.s32 %c32, %c32, 1; setp.gt.s32 %q, %c32, 0; "
    "@%q bra again; bar.warp.sync -1; shfl.sync.bfly.b32 %d32, %d32, 1, 31, -1",
    "mov.u32 %a32, %nctaid.x; mov.u32 %b32, %ntid.x; mov.u32 %c32, %laneid; "
    "mad.lo.u32 %d32, %a32, %b32, %c32",
    "and.b32 %c32, %c32, 1; table: .branchtargets even, odd; brx.idx %c32, table; "
    "odd: add.s32 %d32, %d32, 1; even: add.s32 %d32, %d32, 2",
    "@%p ret",
]


def launch(image, contents, blocks, name="work", threads=THREADS, shared=0, more=()):
    """The contents of a buffer after a kernel has had it as its first argument."""
    cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(len(contents))

    def made(function, *arguments):
        handle = ctypes.c_void_p()
        assert function(ctypes.byref(handle), *arguments) == 0, image
        return handle

    assert cuda.cuInit(0) == cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0)) == 0
    function = made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoadData, image), name.encode())
    # Host memory, which the simulator never takes for a stale result.
    memory = made(cuda.cuMemHostAlloc, size, 2)
    ctypes.memmove(memory, contents, size.value)
    values = [memory, *map(ctypes.c_uint64, more)]
    arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    assert cuda.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, None, arguments, None) == 0
    assert cuda.cuCtxSynchronize() == 0
    return ctypes.string_at(memory, size.value)


def results(code):
    contents = b"".join(struct.pack("<3Q8x", *values) for values in INPUTS)
    return launch(KERNEL.replace("CODE", code).encode(), contents, len(INPUTS) // THREADS)


if __name__ == "__main__":
    digests = {code: hashlib.sha256(results(code)).hexdigest()[:12] for code in sys.argv[1:] or CODE}
    print(json.dumps(digests, indent=1))
