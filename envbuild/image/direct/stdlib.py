"""The bytecode that the base's standard library lacks.

The official Python images have none, and the server's user cannot write any, so each start would compile
it again.
"""

from __future__ import annotations

import tempfile
import zipfile
from pathlib import Path

from envbuild.image.direct.interpreter import Interpreter
from envbuild.image.direct.ready import ReadyBase
from envbuild.image.direct.wheel_layers import add_bytecode
from envbuild.oci.layer import LayerWriter
from envbuild.stack.templates.install import lacking_bytecode


def uncompiled_modules(base: ReadyBase, version: str) -> dict[str, Path]:
    """Their paths in the image, with their unpacked files."""
    rootfs = base.rootfs
    stdlib = rootfs.on_host(f"{base.python.prefix}/lib/python{version}")
    files = lacking_bytecode(stdlib, f"cpython-{version.replace('.', '')}")
    return {f"/{file.relative_to(rootfs.folder).as_posix()}": file for file in files}


def add_compiled(modules: dict[str, Path], interpreter: Interpreter, writer: LayerWriter) -> None:
    """The sources go in an archive, since the interpreter may be that of the base's twin."""
    with tempfile.TemporaryDirectory(dir=interpreter.scratch) as folder:
        sources, compiled = Path(folder, "sources.zip"), Path(folder, "compiled.zip")
        with zipfile.ZipFile(sources, "w") as archive:
            for path, file in modules.items():
                archive.writestr(path[1:], file.read_bytes())
        interpreter.compile(sources, [(path[1:], path) for path in modules], compiled)
        add_bytecode(compiled, writer)
