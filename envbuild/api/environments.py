"""`install`."""

from envbuild.api.keywords import Unpack, filled, spelled_out
from envbuild.api.options import Install
from envbuild.api.runs import AnyStack, FleetRun, Subject, on_fleet, on_stack
from envbuild.api.stacks import surroundings
from envbuild.errors import known_on_failure
from envbuild.image.venv import run
from envbuild.image.venv.run import Installation, InstallOptions, default_folder


@spelled_out
def install(stack: AnyStack, **options: Unpack[Install]) -> Installation:
    """Install the stack in a virtual environment: in `to`, or else in venvs/<stack> under `out`."""
    return on_stack(lambda subject: _install(subject, "", options), stack, options)


@spelled_out
def install_fleet(**options: Unpack[Install]) -> FleetRun[Installation]:
    """Each stack gets a folder of its name in `to`."""
    return on_fleet(lambda subject: _install(subject, subject.stack.record.name, options), options)


def _install(subject: Subject, subfolder: str, options: Install) -> Installation:
    out, catalog, progress = surroundings(options)
    folder = options["to"] / subfolder if options["to"] else default_folder(subject.stack, out)
    chosen = filled(InstallOptions, options, sources=subject.sources)
    with known_on_failure({"stack_id": subject.stack.record.stack_id}):
        done = run.install(subject.stack, folder, chosen, catalog, subject.archs, progress)
    progress.result(done)
    return done
