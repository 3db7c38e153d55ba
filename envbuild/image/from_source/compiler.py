"""Stands before nvcc and g++ in a source build, since a setup.py may hard-code what the stack decides.

compiler.py REAL ARGUMENTS...
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys

_TARGET = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
_THREADS = ("-t", "--threads")
_STANDARD = ("-std", "--std")
_ONE_TARGET = {"-ptx", "--ptx", "-cubin", "--cubin", "-E", "--preprocess"}
_LINE_TABLES = ("-lineinfo", "--generate-line-info")
_FOR_THE_HOST = ("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker")


def _split(
    arguments: list[str], options: tuple[str, ...], switches: tuple[str, ...] = ()
) -> tuple[list[str], list[str]]:
    """The other arguments, and the values of these options. `switches` have no value."""
    rest, values, waiting = [], [], iter(arguments)
    for argument in waiting:
        option, is_joined, value = argument.partition("=")
        if argument in _FOR_THE_HOST:
            rest += [argument, next(waiting, "")]
        elif option in options:
            values.append(value if is_joined else next(waiting, ""))
        elif argument not in switches:
            rest.append(argument)
    return rest, values


def with_standard(arguments: list[str], standard: str | None) -> list[str]:
    """An older C++ standard is raised. A command that names none is left as it is."""
    rest, named = _split(arguments, _STANDARD)
    if not standard or not named or "++" not in named[-1]:
        return arguments
    year = named[-1][-2:]
    return [*rest, f"-std={standard}"] if year == "98" or year < standard[-2:] else arguments


def for_archs(arguments: list[str], archs: list[str]) -> list[str]:
    """nvcc's arguments with machine code for `archs` (such as 120) alone, and with one thread."""
    rest, values = _split(arguments, _TARGET)
    named = set(re.findall(r"(?:sm|compute)_(\d+[af]?)", " ".join(values)))
    special = sorted(name for name in named if name[-1] in "af")
    # Code for 90a uses instructions that plain 90 lacks, and that no other architecture has.
    is_only_for_others = named and len(special) == len(named) and not any(n[:-1] in archs for n in special)
    if is_only_for_others or _ONE_TARGET.intersection(arguments):
        return arguments
    targets = [name for arch in archs for name in [n for n in special if n[:-1] == arch] or [arch]]
    return [*_split(rest, _THREADS)[0], *(f"-gencode=arch=compute_{t},code=sm_{t}" for t in targets)]


def without_line_tables(arguments: list[str]) -> list[str]:
    """They serve only profilers, and hold the time at which each header was installed."""
    return _split(arguments, (), _LINE_TABLES)[0]


def main(real: str, arguments: list[str]) -> int:
    with open(os.path.join(os.path.dirname(__file__), "plan.json")) as file:
        plan = json.load(file)
    arguments = with_standard(arguments, plan["cxx_standard"])
    if not real.endswith("nvcc") or not any(not argument.startswith("-") for argument in arguments):
        os.execv(real, [real, *arguments])
    outputs = [path for path in _split(arguments, ("-o", "--output-file"))[1] if path.endswith(".o")]
    # nvcc names symbols at random, and after temporary files that have the number of its process.
    steady = ["--objdir-as-tempdir", f"--frandom-seed={outputs[0]}"] if outputs else []
    known = subprocess.check_output([real, "--help"], text=True)
    steady = [option for option in steady if option.partition("=")[0] in known]
    return subprocess.call([real, *for_archs(without_line_tables(arguments), plan["archs"]), *steady])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
