"""Runs under the base image's Python, so that what it writes depends on that Python and not on the host's.

    in_base.py describe VENV      prints what decides the bytecode, and the activation scripts
    in_base.py compile WHEEL      compiles the members that stdin lists, and prints a zip file

No code of a wheel runs.
"""

import importlib.util
import json
import marshal
import os
import shutil
import sys
import zipfile
import zlib

CHECKED_HASH = (0b11).to_bytes(4, "little")


def describe(root: str) -> None:
    import venv

    shutil.copymode = shutil.copystat = lambda *_, **__: None  # The sandbox may allow no chmod.
    builder = venv.EnvBuilder()
    context = builder.ensure_directories(os.path.basename(root))
    context.env_dir, context.env_exe = root, f"{root}/bin/python"
    builder.setup_scripts(context)
    scripts = {}
    for name in sorted(os.listdir(context.bin_path)):
        with open(os.path.join(context.bin_path, name), encoding="utf-8", newline="") as script:
            scripts[name] = script.read()
    json.dump({"identity": f"{sys.version} {zlib.ZLIB_RUNTIME_VERSION}", "scripts": scripts}, sys.stdout)


def compile_members(wheel: str) -> None:
    """Hash-checked bytecode outlives a reset of file times."""
    with (
        zipfile.ZipFile(wheel) as sources,
        zipfile.ZipFile(sys.stdout.buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as compiled,
    ):
        for member, path in json.load(sys.stdin):
            source = sources.read(member)
            try:
                code = marshal.dumps(compile(source, path, "exec", dont_inherit=True))
            except (SyntaxError, ValueError, RecursionError):
                continue  # Templates and test data, which pip skips too.
            header = importlib.util.MAGIC_NUMBER + CHECKED_HASH + importlib.util.source_hash(source)
            name = os.path.basename(importlib.util.cache_from_source(path))
            compiled.writestr(f"{os.path.dirname(path)[1:]}/__pycache__/{name}", header + code)


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe(sys.argv[2])
    else:
        compile_members(sys.argv[2])
