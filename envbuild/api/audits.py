"""`audit`."""

from msgspec.structs import replace

from envbuild.api import options as asked
from envbuild.api.keywords import Unpack, spelled_out
from envbuild.api.runs import AnyStack, FleetRun, Step, Subject, on_fleet, on_stack
from envbuild.api.stacks import surroundings
from envbuild.audit import run
from envbuild.audit.run import Audit, AuditOptions, open_database, targets_for
from envbuild.errors import Refusal
from envbuild.make.run import MakeOptions
from envbuild.stack.serves import lowest_driver


@spelled_out
def audit(stack: AnyStack, *, strict: bool = False, **options: Unpack[asked.Audit]) -> Audit:
    """The known vulnerabilities of the stack's wheels. Finding some raises Refusal only if `strict`.

    Raises SurroundingsError if the database gives no whole answer.
    """
    return on_stack(_audit(options, strict), stack, options)


@spelled_out
def audit_fleet(*, strict: bool = False, **options: Unpack[asked.Audit]) -> FleetRun[Audit]:
    """Unless `gpus` or `driver` name others, a fix is judged on the fleet's own machines."""
    return on_fleet(_audit(options, strict), options)


def _audit(options: asked.Audit, strict: bool) -> Step[Audit]:
    out, catalog, progress = surroundings(options)
    database = open_database(options["osv"], progress)
    gpus, driver = options["gpus"], None if options["driver"] is None else str(options["driver"])

    def step(subject: Subject) -> Audit:
        record = subject.stack.record
        targets = targets_for(record, subject.gpus(gpus), driver, catalog)
        if subject.demands and not (gpus or driver):
            machines = (demand.target for demand in subject.demands)
            targets = tuple(replace(m, driver=m.driver or lowest_driver(record, m)) for m in machines)
        resolving = MakeOptions(sources=subject.sources, write=False) if options["resolve"] else None
        chosen = AuditOptions(tuple(dict.fromkeys(targets)), tuple(options["ignore"]), resolving)
        result = run.audit(record, database, chosen, out, catalog, progress)
        progress.result(result)
        if strict and (count := len(result.vulnerabilities)):
            noun = "vulnerability" if count == 1 else "vulnerabilities"
            raise Refusal("vulnerable", f"{record.name} has {count} known {noun}. --ignore ID accepts one.")
        return result

    return step
