"""A stack's environment in the cache, which all its trials share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from envbuild.errors import SurroundingsError
from envbuild.image.direct.store import open_store
from envbuild.image.venv.run import InstallOptions, provide
from envbuild.progress import Progress
from envbuild.stack.installed import Installed, receipt_file
from envbuild.stack.record import Record
from envbuild.trial.result import digest


@contextmanager
def cached_environment(
    record: Record, options: InstallOptions, offline: bool, progress: Progress
) -> Iterator[Installed]:
    """It is not evicted during the block. Its folder's parent may hold what the trials compile."""
    with open_store() as store:
        entry = store.root / "environments" / digest(record.hashes, record.python)
        if offline and not receipt_file(entry / "venv").exists():
            raise SurroundingsError(
                "offline", f"A trial must first install {record.name}. Run without --offline."
            )
        entry.mkdir(parents=True, exist_ok=True)
        entry.touch()
        # Compiling every module takes longer than all the rest. A trial compiles the few that it imports.
        yield provide(record, entry / "venv", replace(options, bytecode=False), progress).installed
