"""From a stack to an environment that is ready to serve."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError, SurroundingsError
from envbuild.hardware.arch import Arch
from envbuild.hardware.detect import detect
from envbuild.image import wheelhouse
from envbuild.image.venv import host, installer
from envbuild.image.venv.activation import write_activation
from envbuild.image.venv.damage import damaged_files
from envbuild.image.venv.folder import check_ours, held, mark_as_ours, mend, move_in, scratch, write_receipt
from envbuild.image.venv.users_files import edited, place_to_keep, rival_files, set_aside
from envbuild.progress import SILENT, Progress
from envbuild.resolve.supply import Sources
from envbuild.service.lines import example_lines, shell_line
from envbuild.stack.context import TEMPLATES
from envbuild.stack.installed import OWN_FOLDER, RECEIPT_FORMAT, Installed, Receipt, receipt_file
from envbuild.stack.quoting import checked
from envbuild.stack.record import Record, Stack
from envbuild.stack.store import load_sealed

_WITH_BYTECODE = 1.05
_ACTIVATION = ("bin/activate", "bin/activate.*", "bin/activate_this.py", "bin/deactivate.*")
"""What `write_activation` replaces."""


class InstallOptions(Struct, frozen=True):
    """With `wheels`, no network is used. `force` installs again what is there already."""

    python: str | None = None
    wheels: Path | None = None
    sources: Sources = Sources()
    force: bool = False
    no_disk_check: bool = False
    bytecode: bool = True


class Installation(Struct, frozen=True):
    """`serve` has each distinct line with its architectures. `notes` say what is missing or unchecked."""

    installed: Installed
    changed: bool
    serve: dict[str, list[Arch]]
    notes: tuple[str, ...]


def default_folder(stack: Stack, out: Path) -> Path:
    return out / "venvs" / stack.record.name


def install(
    stack: Stack,
    folder: Path,
    options: InstallOptions,
    catalog: Catalog,
    archs: Sequence[Arch] = (),
    progress: Progress = SILENT,
) -> Installation:
    """Check this machine, then install. `archs` narrows the serve lines; by default, the GPUs here do."""
    record = load_sealed(stack).record
    done = provide(record, folder, options, progress)
    installed, cards = done.installed, detect(catalog.gpus)
    here = sorted({card.gpu.arch for card in cards if str(card.gpu.arch) in record.archs})
    notes = (*host.missing_packages(record, catalog), *host.unserved_gpus(record, cards), *_notes(installed))
    lines = example_lines(
        record, archs or here, catalog, lambda launch: shell_line(launch, installed.activate)
    )
    return replace(done, serve=lines, notes=(*done.notes, *notes))


def provide(record: Record, folder: Path, options: InstallOptions, progress: Progress) -> Installation:
    """Make the folder hold the record's wheels, whole and unchanged."""
    folder = folder.expanduser().resolve()
    check_ours(folder)
    host.check_platform(record)
    host.check_glibc(record)
    host.check_compilers(record)
    installed = Installed(folder, record, host.host_toolkit(record))

    kept = place_to_keep(folder)
    with held(folder, progress) as previous:
        anew = options.force or options.python is not None or not _holds(previous, installed)
        entries, packages = previous.entries, previous.packages
        rivals = [] if anew else rival_files(installed, packages)
        damaged = [] if anew else [*damaged_files(installed, packages), *rivals]
        if anew:
            with _assembled(installed, options, progress) as new:
                entries = move_in(new, folder, previous, kept)
            packages = _packages(installed)
        elif damaged:
            progress.say(f"Mending {len(damaged)} missing or changed files, such as {damaged[0]}")
            with _assembled(installed, options, progress) as new:
                set_aside([*rivals, *edited(folder, "pyvenv.cfg", *_ACTIVATION)], folder, kept)
                mend(new, folder, damaged, kept)
        else:
            set_aside(edited(folder, *_ACTIVATION), folder, kept)
        write_activation(installed)
        toolkit = str(installed.host_toolkit) if installed.host_toolkit else None
        write_receipt(folder, Receipt(RECEIPT_FORMAT, entries, record, toolkit, packages))
        # Or else each run would read again the files that were touched and are sound.
        receipt_file(folder).touch()

    moved = [f"Files that you had added or changed were in the way, and are now in {kept}"] * kept.exists()
    return Installation(installed, anew or bool(damaged), {}, tuple(moved))


def _holds(receipt: Receipt, installed: Installed) -> bool:
    """Whether the folder has these wheels from a finished install."""
    if receipt.record is None or not installed.python.exists():
        return False
    return [pin.sha256 for pin in receipt.record.wheels] == [pin.sha256 for pin in installed.record.wheels]


def _packages(installed: Installed) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in installed.site_packages.glob("*.dist-info")))


@contextlib.contextmanager
def _assembled(installed: Installed, options: InstallOptions, progress: Progress) -> Iterator[Path]:
    """A whole new environment in the folder's scratch space."""
    record, folder = installed.record, installed.folder
    # It outlives a failure, so that the next run fetches only what is missing.
    downloads = folder / OWN_FOLDER / "wheels"
    with scratch(folder) as place:
        new = replace(installed, folder=place / "new")
        interpreter = installer.create(new.folder, record, options.python, offline=bool(options.wheels))
        mark_as_ours(new.folder)
        host.check_headers(record, Path(interpreter.include))
        if not options.no_disk_check:
            _check_disk(record, folder, None if options.wheels else downloads)
        if options.wheels:
            wheels = _wheels_in(options.wheels, record)
        else:
            progress.say(f"Fetching {len(record.wheels)} wheels")
            paths = wheelhouse.download_pins(record.wheels, downloads, options.sources.settings(), progress)
            wheels = {path.name: path for path in paths}
        installer.fill(new.folder, record, interpreter, wheels, options.bytecode, progress)
        if record.runtime.cuda_home:
            _make_toolkit(new.site_packages / checked(record.runtime.cuda_home, "relative path"))
        yield new.folder
    shutil.rmtree(downloads, ignore_errors=True)


def _wheels_in(folder: Path, record: Record) -> dict[str, Path]:
    paths = {pin.filename: folder / pin.filename for pin in record.wheels}
    if missing := [name for name, path in paths.items() if not path.is_file()]:
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise InputError(
            "wheel-missing",
            f"{folder} lacks {missing[0]}{more}. Fill it with `envbuild download {record.name} --to DIR`.",
        )
    return paths


def _check_disk(record: Record, folder: Path, downloads: Path | None) -> None:
    needed = sum(pin.unpacked for pin in record.wheels) * _WITH_BYTECODE
    if downloads:
        needed += sum(pin.size for pin in record.wheels if not (downloads / pin.filename).exists())
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise SurroundingsError(
            "disk-full",
            f"Installing {record.name} takes about {needed / 1e9:.1f} GB, and {folder} has "
            f"{free / 1e9:.1f} GB free. Make room, or choose another disk with --to.",
        )


def _make_toolkit(home: Path) -> None:
    """The script that the image runs, so that both have the same CUDA_HOME."""
    command = [sys.executable, "-IB", str(TEMPLATES / "cuda_home.py"), str(home)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise SurroundingsError("install-failed", f"Cannot set up CUDA_HOME from the wheels: {reason}")


def _notes(installed: Installed) -> Iterator[str]:
    inputs = installed.record.inputs
    only_in_images = {"--copy": inputs.copies, "--entrypoint": inputs.entrypoint, "--compat": inputs.compat}
    if flags := [flag for flag, given in only_in_images.items() if given]:
        yield f"What the stack has from {' and '.join(flags)} goes into its image alone."
    if installed.cuda_home and " " in str(installed.cuda_home):
        yield "CUDA_HOME has a space in it, and an engine's kernel builds may not quote it."
