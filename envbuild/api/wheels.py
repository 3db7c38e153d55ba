"""`download`."""

from pathlib import Path

from msgspec import Struct

from envbuild.api.keywords import Unpack, spelled_out
from envbuild.api.options import Download
from envbuild.api.runs import AnyStack, FleetRun, Subject, on_fleet, on_stack
from envbuild.image import wheelhouse
from envbuild.progress import Progress


class Downloaded(Struct, frozen=True):
    stack: str
    folder: Path
    wheels: tuple[Path, ...]


@spelled_out
def download(stack: AnyStack, *, to: Path, **options: Unpack[Download]) -> Downloaded:
    """Fill the folder `to` with every wheel that the stack's build needs."""
    return on_stack(lambda subject: _download(subject, Path(to), options["progress"]), stack, options)


@spelled_out
def download_fleet(*, to: Path, **options: Unpack[Download]) -> FleetRun[Downloaded]:
    return on_fleet(lambda subject: _download(subject, Path(to), options["progress"]), options)


def _download(subject: Subject, to: Path, progress: Progress) -> Downloaded:
    record = subject.stack.record
    paths = wheelhouse.download(record, to, subject.sources.settings(), progress)
    done = Downloaded(record.name, to, tuple(sorted(paths)))
    progress.result(done)
    return done
