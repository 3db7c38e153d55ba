"""`make --compat`: whom it is refused, which driver the search then assumes, and when it is offered."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.findings import Finding
from envbuild.make.outcome import NoSoundStack
from envbuild.matrix.ladder import Step
from envbuild.resolve.request import Request
from envbuild.stack.compat import CompatTable, compat_table
from envbuild.stack.serves import either


def _obstacle(request: Request, table: CompatTable) -> Finding | None:
    driver = request.target.driver
    for gpu in request.target.gpus:
        if not table.allows(gpu):
            cards = [card.label for card in table.catalog.gpus.cards if card.arch == gpu.arch]
            allowed = [name for name in cards if name in table.file.gpus and not gpu.name]
            remedy = f"Name the card if it is {either(allowed)}." if allowed else "Leave out --compat."
            message = (
                f"--compat is for the data-centre cards that CUDA {table.file.cuda} supports, not for {gpu}."
            )
            return Finding("driver-too-old", "error", message, remedy)
        if driver and driver < table.stands_for and driver not in table.drivers(gpu):
            message = f"NVIDIA's forward-compatibility libraries do not run {gpu} on driver {driver}."
            branches = either([*table.drivers(gpu), f"{table.stands_for} and newer"])
            return Finding(
                "driver-too-old", "error", message, f"Use driver {branches}, or leave out --compat."
            )
    return None


def as_searched(request: Request, catalog: Catalog) -> Request:
    """With --compat, the request for the driver that the libraries stand for. Raises if they cannot."""
    if not request.inputs.compat:
        return request
    table = compat_table(catalog)
    if finding := _obstacle(request, table):
        raise NoSoundStack(finding.message, request.engine.name, None, [finding], finding.remedy)
    driver = max(request.target.driver or 0, table.stands_for)
    return replace(request, target=replace(request.target, driver=driver))


def compat_hint(
    request: Request, passed_over: Sequence[Step], chosen: str | None, catalog: Catalog
) -> str | None:
    """An offer, if a release newer than the `chosen` one was passed over for a driver that they bridge."""
    driver = request.target.driver
    held_back = [step for step in passed_over if step.min_driver and step.version != chosen]
    if driver is None or request.inputs.compat or not held_back:
        return None
    table = compat_table(catalog)
    step = next((step for step in held_back if driver < (step.min_driver or 0) <= table.stands_for), None)
    if step is None or _obstacle(request, table):
        return None
    return (
        f"--compat could run {request.engine.name} {step.version} on driver {driver}, through NVIDIA's "
        "forward-compatibility libraries. It is unproven: no GPU has run such an image."
    )
