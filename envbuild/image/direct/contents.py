"""What each layer of a stack's image holds, and the inputs from which its bytes follow."""

from __future__ import annotations

import hashlib
import io
import posixpath
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from envbuild.image.direct.delivery import Advance
from envbuild.image.direct.installation import RULES
from envbuild.image.direct.plan import wheel_groups
from envbuild.image.direct.ready import ReadyBase
from envbuild.image.direct.stdlib import add_compiled, uncompiled_modules
from envbuild.image.direct.store import key_of
from envbuild.image.direct.wheel_layers import WheelInstaller
from envbuild.oci.layer import DATA, PROGRAM, LayerWriter, Permissions
from envbuild.stack.context import Sealed
from envbuild.stack.recipe import OWN_FOLDER, RECIPE_WITH_STDLIB_BYTECODE
from envbuild.stack.spec import COMPAT_FOLDER, ImageSpec, Wheel
from envbuild.stack.templates.compat_unpack import libraries
from envbuild.wheels.archive import Archive, damaged

_FOR_ALL = Permissions(0o777)
_NAMES_SHOWN = 6


class PlannedLayer(Struct, frozen=True):
    """Layers with one `key` have the same bytes. `write` gets the files of `wheels`, checked."""

    title: str
    key: str
    wheels: tuple[Wheel, ...]
    write: Callable[[LayerWriter, Sequence[Path], Advance], None]


class Contents:
    """Slow-changing layers go first: Docker's classic store reuses a layer only above the same ones."""

    def __init__(self, spec: ImageSpec, sealed: Sealed, base: ReadyBase, installer: WheelInstaller) -> None:
        self._spec, self._sealed, self._base, self._installer = spec, sealed, base, installer
        self._compiled_by = base.compiler.description.identity if base.compiler else None
        home = spec.user.home
        caches = ("", "/.cache", "/.cache/huggingface", "/.cache/huggingface/hub")
        self._home = {home + folder: _FOR_ALL for folder in caches}

    @property
    def folders(self) -> dict[str, Permissions]:
        """The folders that a layer must not give the usual permissions."""
        return {**self._base.rootfs.permissions, **self._home}

    def layers(self) -> list[PlannedLayer]:
        spec = self._spec
        layers = [*self._stdlib(), *self._removals()]
        layers += [self._environment(), self._installer_layer(), *map(self._wheels, wheel_groups(spec))]
        if spec.compat:
            layers.append(self._compat(spec.compat))
        layers.append(self._context())
        if self._sealed.archive is not None:
            layers.append(self._copied(self._sealed.archive))
        return layers

    def _key(self, *inputs: object) -> str:
        spec = self._spec
        return key_of(spec.recipe, spec.venv, spec.python, self.folders.get("/opt"), *inputs)

    def _wheels(self, wheels: tuple[Wheel, ...]) -> PlannedLayer:
        spec = self._spec
        names = [f"{wheel.name} {wheel.version}" for wheel in wheels]
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        key = self._key(
            RULES, [wheel.sha256 for wheel in wheels], self._compiled_by, spec.wheel_toolkit, spec.platform
        )

        def write(writer: LayerWriter, files: Sequence[Path], advance: Advance) -> None:
            self._installer.install(files, writer, advance)

        return PlannedLayer(", ".join(names[:_NAMES_SHOWN]) + more, key, wheels, write)

    def _stdlib(self) -> list[PlannedLayer]:
        """All stacks on one base share it."""
        spec, base, compiler = self._spec, self._base, self._base.compiler
        modules = uncompiled_modules(base, spec.python) if spec.recipe >= RECIPE_WITH_STDLIB_BYTECODE else {}
        if compiler is None or not modules:
            return []

        def write(writer: LayerWriter, _files: Sequence[Path], _advance: Advance) -> None:
            add_compiled(modules, compiler.interpreter, writer)

        key = self._key("stdlib", base.source.image.image_id, self._compiled_by)
        return [PlannedLayer("the standard library's bytecode", key, (), write)]

    def _removals(self) -> list[PlannedLayer]:
        """A layer of its own, since tools disagree on one that both hides and adds a path."""
        dropped = sorted(self._base.rootfs.dropped)

        def write(writer: LayerWriter, _files: Sequence[Path], _advance: Advance) -> None:
            for path in dropped:
                writer.remove(path)

        title = f"without the base's {' and '.join(dropped)}"
        return [PlannedLayer(title, self._key("removals", dropped), (), write)] if dropped else []

    def _environment(self) -> PlannedLayer:
        """The user, and the venv with the base's pip."""
        spec, base = self._spec, self._base
        locked = {wheel.name for wheels in wheel_groups(spec) for wheel in wheels}
        seeds = [wheel for wheel in base.python.wheels if wheel.name.split("-")[0] not in locked]
        inputs = spec.user, self._compiled_by, base.python.command, [seed.name for seed in seeds]
        key = self._key(base.source.image.image_id, *inputs)

        def write(writer: LayerWriter, _files: Sequence[Path], _advance: Advance) -> None:
            self._add_user(writer)
            self._add_venv(writer)
            self._installer.install(seeds, writer, lambda _count: None)

        return PlannedLayer(f"the user, and {spec.venv}", key, (), write)

    def _add_user(self, writer: LayerWriter) -> None:
        user, rootfs = self._spec.user, self._base.rootfs
        lines = {
            "/etc/passwd": f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:/bin/sh\n",
            "/etc/group": f"{user.name}:x:{user.gid}:\n",
        }
        for path, line in lines.items():
            before = rootfs.read(path)
            if line.encode() not in before.splitlines(keepends=True):
                writer.add_file(path, before + line.encode(), rootfs.permissions.get(path, DATA))
        for folder in self._home:
            writer.add_folder(folder)

    def _add_venv(self, writer: LayerWriter) -> None:
        venv, version, python = self._spec.venv, self._spec.python, self._base.python
        settings = {
            "home": posixpath.dirname(python.command),
            "include-system-site-packages": "false",
            "version": python.version,
            "executable": python.executable,
            "command": f"{python.command} -m venv {venv}",
        }
        writer.add_file(f"{venv}/pyvenv.cfg", "".join(f"{k} = {v}\n" for k, v in settings.items()).encode())
        writer.add_link(f"{venv}/bin/python{version}", python.command)
        for name in ("python", "python3"):
            writer.add_link(f"{venv}/bin/{name}", f"python{version}")
        writer.add_link(f"{venv}/lib64", "lib")
        writer.add_folder(f"{venv}/include/python{version}")
        writer.add_folder(f"{venv}/lib/python{version}/site-packages")
        scripts = self._base.compiler.description.scripts if self._base.compiler else {}
        for name, text in scripts.items():
            writer.add_file(f"{venv}/bin/{name}", text.encode())

    def _installer_layer(self) -> PlannedLayer:
        wheel = self._spec.installer

        def write(writer: LayerWriter, files: Sequence[Path], advance: Advance) -> None:
            with files[0].open("rb") as stream:
                archive = Archive(stream, wheel.filename)
                program = next((m for m in archive.members if m.filename.endswith("/scripts/uv")), None)
                if program is None:
                    raise damaged(wheel.filename, "it has no uv")
                writer.add_member(f"{OWN_FOLDER}/uv", archive, program, PROGRAM)
            advance(wheel.size)

        return PlannedLayer(f"uv {wheel.version}", self._key("installer", wheel.sha256), (wheel,), write)

    def _compat(self, archive: Wheel) -> PlannedLayer:
        def write(writer: LayerWriter, files: Sequence[Path], _advance: Advance) -> None:
            for name, content in libraries(files[0].read_bytes()):
                if isinstance(content, str):
                    writer.add_link(f"{COMPAT_FOLDER}/{name}", content)
                else:
                    writer.add_file(f"{COMPAT_FOLDER}/{name}", content, PROGRAM)

        key = self._key("compat", archive.sha256)
        return PlannedLayer(f"{archive.name} {archive.version}", key, (archive,), write)

    def _context(self) -> PlannedLayer:
        """The files that the Dockerfile copies in: the lock by layer, and the scripts."""
        prefix = f"dockerfiles/{self._sealed.record.name}/"
        context = {path.removeprefix(prefix): text for path, text in self._sealed.files.items()}
        places = {"system.sh": f"{OWN_FOLDER}-system.sh", "install.py": f"{OWN_FOLDER}/install.py"}
        if self._spec.wheel_toolkit:
            places["cuda_home.py"] = f"{OWN_FOLDER}/cuda_home.py"
        for name in ("installer", *(layer.name for layer in self._spec.layers)):
            places[f"layers/{name}/requirements.txt"] = f"{OWN_FOLDER}/{name}.txt"
        files = [(path, context[name], DATA) for name, path in places.items()]
        files += [(file.path, context[file.template], Permissions(file.mode)) for file in self._spec.files]

        def write(writer: LayerWriter, _files: Sequence[Path], _advance: Advance) -> None:
            for path, text, permissions in files:
                writer.add_file(path, text.encode(), permissions)

        return PlannedLayer(OWN_FOLDER, self._key(files), (), write)

    def _copied(self, archive: bytes) -> PlannedLayer:
        """A folder entry would replace a link of the base, so each path goes where those links lead."""
        rootfs = self._base.rootfs

        def write(writer: LayerWriter, _files: Sequence[Path], _advance: Advance) -> None:
            with tarfile.open(fileobj=io.BytesIO(archive)) as copied:
                for member in copied:
                    parent, name = posixpath.split(posixpath.normpath(f"/{member.name}"))
                    path = posixpath.join(rootfs.resolve(parent), name)
                    if member.isdir():
                        writer.add_folder(rootfs.resolve(path), Permissions(member.mode))
                    elif member.issym():
                        writer.add_link(path, member.linkname)
                    elif content := copied.extractfile(member):
                        writer.add_file(path, content.read(), Permissions(member.mode))

        key = self._key(self._base.source.image.image_id, self._home, hashlib.sha256(archive).hexdigest())
        return PlannedLayer("--copy", key, (), write)
