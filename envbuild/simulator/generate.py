"""The mechanical part of the stand-ins: constants, functions that only succeed or refuse, exports."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from envbuild.simulator.machine import HostKernel, Machine

HARMLESS = {
    "libcuda": r"""cu(
        Ctx(Synchronize|SetLimit|SetCacheConfig) | DevicePrimaryCtx(Release|SetFlags)
        | (Stream|Event)(Destroy|Query) | EventSynchronize | (Module|Library)Unload | FuncLoad
        | (Func|Kernel)SetCacheConfig | Mem(Map|Unmap|SetAccess) | TensorMap(Encode\w+|ReplaceAddress)
        | GraphDestroy | Profiler(Start|Stop) | Logs(Register|Unregister)Callback
    )(_v\d)?""",
    "libcudart": r"""__cuda(Register(FatBinaryEnd|Var|HostVar|UnifiedTable)|UnregisterFatBinary) | cuda(
        Device(Synchronize|SetLimit|SetCacheConfig|SetMemPool) | (Stream|Event)(Destroy|Query)
        | SetDeviceFlags | EventSynchronize | StreamSetAttribute | ThreadExchangeStreamCaptureMode
        | FuncSetCacheConfig | Graph(Destroy|Upload)
        | MemPool(Destroy|SetAttribute|SetAccess|TrimTo) | MemcpyToSymbol(Async)? | LibraryUnload
        | Profiler(Start|Stop)
    )""",
    "libnvidia-ml": r"nvml(Init(_v2|WithFlags)?|Shutdown)",
    "libcublas": r"cublasSet\w+",
    "libcublasLt": r"cublasLt(\w*Destroy|\w+SetAttribute)",
    "libnccl": r"nccl(Group(Start|End)|Comm(Destroy|Abort|Finalize|(Window)?Deregister))",
}
"""Functions that answer nothing, so that success is all there is to imitate. Any other is refused."""
_WORK = re.compile(r"cublas([SDCZH][a-z]\w+|Gemm\w+|DotEx|LtMatmul)|nccl(Reduce|Broadcast|Bcast|Send|Recv)")
"""But for these, which would launch a kernel. They succeed too, and count in a graph's size."""

_FIRST_WITH_PER_THREAD_STREAMS = 7000
_REFUSE = "int refuse(const char *call, const void *caller);\n"
_PER_THREAD = re.compile(r"_pt(sz|ds)$")


def version_number(cuda: str) -> int:
    """12.8 as the headers number it: 12080."""
    major, minor = cuda.split(".")
    return int(major) * 1000 + int(minor) * 10


def card_header(machine: Machine, trace: Path) -> str:
    ptx_major, ptx_minor = machine.ptx.split(".")
    constants = {
        "CARD_NAME": json.dumps(machine.name),
        "CARD_COUNT": machine.count,
        "CARD_ARCH": machine.arch,
        "CARD_INSTALLED_MEMORY": f"{machine.memory}LL",
        "CARD_MEMORY": f"{machine.cuda_memory}LL",
        "CARD_NCCL_BYTES": f"{machine.nccl_buffers}LL",
        "CARD_MULTIPROCESSORS": machine.multiprocessors,
        "CARD_L2_CACHE": machine.l2_cache,
        "CARD_SHARED_PER_MULTIPROCESSOR": machine.shared_per_multiprocessor,
        "CARD_SHARED_PER_BLOCK": machine.shared_per_block,
        "CARD_THREADS_PER_MULTIPROCESSOR": machine.threads_per_multiprocessor,
        "CARD_BLOCKS_PER_MULTIPROCESSOR": machine.blocks_per_multiprocessor,
        "DRIVER_VERSION": f'"{machine.driver}.99.99"',  # The branch's last release, whichever that is.
        "DRIVER_CUDA": version_number(machine.cuda),
        "DRIVER_PTX": int(ptx_major) * 100 + int(ptx_minor),
        "TRACE_FILE": json.dumps(str(trace)),
    }
    return "".join(f"#define {name} {value}\n" for name, value in constants.items())


def kernels_header(kernels: Iterable[HostKernel]) -> str:
    functions, entries = "", ""
    for number, kernel in enumerate(kernels):
        functions += f"static void engine_{number}(const struct launch *launch)\n{{\n{kernel.code}\n}}\n"
        entries += f"{{{json.dumps(kernel.pattern)}, engine_{number}}},"
    return f"{functions}#define ENGINE_KERNELS {entries}\n"


def replaced_header(stand_ins: Iterable[Path]) -> str:
    entries = (f"{{{json.dumps(path.name)}, {json.dumps(str(path))}}}," for path in stand_ins)
    return f"#define REPLACED {''.join(entries)}\n"


def driver_entry_points(typedefs: str, machine: Machine) -> dict[str, tuple[str, int]]:
    """Each symbol that this driver exports, with its function's name and the CUDA version that added it.

    cudaTypedefs.h has a PFN_<name>_v<version> for each revision, and revision n is exported as _v<n>.
    The table of the driver API adds what is newer than that header.
    """
    revisions = defaultdict(set)
    suffixes = {}
    for name, version, suffix in re.findall(r"\*\s*PFN_(cu\w+?)_v(\d{4,5})(_pt\w\w)?\s*\)", typedefs):
        if suffix:
            suffixes[name] = suffix
        else:
            revisions[name].add(int(version))
    symbols = {symbol: version_number(cuda) for symbol, cuda in machine.driver_api.items()}
    for name, versions in revisions.items():
        for number, version in enumerate(sorted(versions), 1):
            symbols.setdefault(name if number == 1 else f"{name}_v{number}", version)

    exported = {}
    for symbol, version in symbols.items():
        name = re.sub(r"_v\d$", "", symbol)
        if version > version_number(machine.cuda):
            continue
        exported[symbol] = (name, version)
        outdated = any(version < later < _FIRST_WITH_PER_THREAD_STREAMS for later in revisions[name])
        if name in suffixes and not outdated:
            exported[symbol + suffixes[name]] = ("", version)
    return exported


def entry_point_table(entry_points: Mapping[str, tuple[str, int]]) -> str:
    """What cuGetProcAddress answers from. Per-thread variants have no name of their own there."""
    rows = sorted((name, version, symbol) for symbol, (name, version) in entry_points.items() if name)
    declared = "".join(f"int {symbol}(void);\n" for _, _, symbol in rows)
    entries = "".join(f'{{"{name}", {version}, {symbol}}},\n' for name, version, symbol in rows)
    element = "struct { const char *name; int version; int (*function)(void); }"
    return f"{declared}const {element} entry_points[] = {{\n{entries}{{0, 0, 0}}}};\n"


def remaining_functions(library: str, exports: Collection[str], written: Collection[str]) -> tuple[str, str]:
    """C for each export that `written` lacks, and a linker script for those that are another's alias."""
    harmless = re.compile(HARMLESS[library], re.VERBOSE)
    source, aliases = [_REFUSE, "int sim_library_work(void);\n"], []
    for symbol in sorted(set(exports) - set(written)):
        plain = _PER_THREAD.sub("", symbol)
        if plain != symbol and plain in exports:
            aliases.append(f"{symbol} = {plain};\n")
        elif harmless.fullmatch(symbol):
            source.append(f"int {symbol}(void) {{ return 0; }}\n")
        elif _WORK.fullmatch(symbol):
            source.append(f"int {symbol}(void) {{ return sim_library_work(); }}\n")
        else:
            source.append(_refusing(symbol))
    return "".join(source), "".join(aliases)


def forwarding_functions(exports: Iterable[str], available: Collection[str]) -> str:
    """C that makes each export, such as _cudaMalloc, another name for the stand-in's function."""
    source = []
    for symbol in exports:
        # The runtime's own cudaLaunchKernelEx is a C++ template, and a few functions have revisions.
        names = [symbol[1:] + suffix for suffix in ("C", "_v2", "")]
        if target := next((name for name in names if name in available), None):
            source.append(
                f"int {target}(void);\nstatic int (*find{symbol}(void))(void) {{ return {target}; }}\n"
                f'int {symbol}(void) __attribute__((ifunc("find{symbol}")));\n'
            )
        else:
            source.append(_refusing(symbol))
    return _REFUSE + "".join(source)


def _refusing(symbol: str) -> str:
    return f'int {symbol}(void) {{ return refuse("{symbol}", __builtin_return_address(0)); }}\n'


def version_script(exports: Mapping[str, str]) -> str:
    """Exports each symbol under its version ("" for none), and hides all others."""
    by_version = defaultdict(list)
    for symbol, version in exports.items():
        by_version[version].append(f"{symbol};")
    return "".join(
        f"{version} {{ global: {' '.join(symbols)} local: *; }};\n" for version, symbols in by_version.items()
    )
