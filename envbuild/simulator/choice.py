"""Which card and driver are simulated for a target."""

from __future__ import annotations

from collections.abc import Sequence

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Occasion, Rehearsing, Switch
from envbuild.errors import InputError
from envbuild.hardware.arch import Arch
from envbuild.hardware.cards import Card
from envbuild.hardware.gpus import Gpu
from envbuild.models.description import ModelDescription
from envbuild.models.standin.folder import Dummy
from envbuild.simulator.machine import HostKernel, Machine
from envbuild.stack.record import Record
from envbuild.stack.serves import through_compat

_MEDIA: tuple[Occasion, ...] = ("image", "audio")
_WITHOUT_CUDNN = Switch(
    env={"ENVBUILD_WITHOUT_CUDNN": "1"},
    reason="cuDNN cannot be simulated, so the audio encoder's convolutions took torch's own kernels",
)


def rehearsing(record: Record, catalog: Catalog) -> Rehearsing:
    """From today's data and not from the record, since it describes today's simulator."""
    engine = catalog.engines.get(record.engine)
    return engine.rehearsal if engine else Rehearsing()


def switches_for(
    record: Record, machine: Machine, catalog: Catalog, occasions: Sequence[Occasion] = ()
) -> list[Switch]:
    if machine.count > 1:
        occasions = [*occasions, "several-gpus"]
    switches = rehearsing(record, catalog).switches(record.version, Arch(machine.arch), occasions)
    return [*switches, _WITHOUT_CUDNN] if "audio" in occasions else switches


def occasions_of(dummy: Dummy | None) -> list[Occasion]:
    if dummy is None:
        return []
    occasions: list[Occasion] = ["own-model", "cut-model"] if dummy.is_cut else ["own-model"]
    return [*occasions, *occasions_of_input(dummy.whole)]


def occasions_of_input(model: ModelDescription) -> list[Occasion]:
    return [kind for kind in _MEDIA if kind in model.modalities]


def gpus_to_simulate(archs: Sequence[str], asked: Sequence[str], catalog: Catalog) -> dict[str, Gpu]:
    """For each architecture the card that was named, or else the architecture as a whole."""
    gpus = {arch: catalog.gpus.of_arch(Arch.named(arch)) for arch in archs if arch != "cpu"}
    for card in catalog.gpus.parse_all(asked):
        other = gpus.get(str(card.arch))
        if other is None or (card.name is None and other.name):
            continue
        if other.name not in (None, card.name):
            raise InputError(
                "usage",
                f"{other.name} and {card.name} are both {card.arch}, and a report has one level for an "
                "architecture. Rehearse them in two runs.",
            )
        gpus[str(card.arch)] = card
    return gpus


def machine_for(
    record: Record, gpu: Gpu, driver: int | None, catalog: Catalog, count: int = 1
) -> Machine | None:
    """Under `driver`, by default the stack's minimum. None if the data has no card of that architecture."""
    card, multiprocessor = catalog.cards.nearest(gpu), catalog.cards.multiprocessor(gpu.arch)
    if card is None or multiprocessor is None:
        return None
    oldest = catalog.cuda.driver_for_cuda(catalog.gpus.first_cuda.get(gpu.arch, "0.0"))
    if driver is None:
        driver = max(record.archs[str(gpu.arch)].min_driver or 0, gpu.first_driver or 0, oldest)
    elif driver < oldest:
        raise InputError("bad-driver", f"No machine has {gpu} with driver {driver}: the first is {oldest}.")
    elif gpu.last_driver and driver > gpu.last_driver:
        raise InputError(
            "bad-driver", f"No machine has {gpu} with driver {driver}: the last is {gpu.last_driver}."
        )
    bridged = through_compat(record, gpu, driver)
    release = next(r for r in reversed(catalog.cuda.releases) if r.driver <= bridged)
    kernels = [k for k in rehearsing(record, catalog).kernel if k.holds(record.version, gpu.arch)]
    # An overlay may have a copy of the entries for torch's kernels, whose work operators.py does now.
    kernels = [kernel for kernel in kernels if "sim_torch_" not in kernel.code]
    memory_mib = _memory_mib(gpu, card, catalog)
    return Machine(
        name=card.reported,
        arch=gpu.arch.number,
        memory=memory_mib << 20,
        cuda_memory=card.cuda_memory_of(memory_mib) << 20,
        multiprocessors=card.multiprocessors,
        nccl_buffers=card.nccl_mib << 20,
        l2_cache=card.l2_kib << 10,
        shared_per_multiprocessor=multiprocessor.shared_kib << 10,
        shared_per_block=multiprocessor.shared_kib_per_block << 10,
        threads_per_multiprocessor=multiprocessor.threads,
        blocks_per_multiprocessor=multiprocessor.blocks,
        driver=driver,
        cuda=release.version,
        ptx=release.ptx,
        driver_api=catalog.driver_api,
        host_kernels=[HostKernel(kernel.pattern, kernel.code) for kernel in kernels],
        count=count,
        bridged=bridged != driver,
    )


def _memory_mib(gpu: Gpu, card: Card, catalog: Catalog) -> int:
    """The size that was named with the card, if one was. A card with no entry keeps its own size."""
    plain = catalog.gpus.parse(gpu.label)
    is_named = (gpu.memory_mib, gpu.larger_gb) != (plain.memory_mib, plain.larger_gb)
    return gpu.memory_mib if gpu.memory_mib and (is_named or card.name != gpu.label) else card.memory_mib
