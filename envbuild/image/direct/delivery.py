"""Brings an image's layers to its destinations, making or fetching only those that one of them lacks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

from msgspec import Struct

from envbuild.image.built import LayerOutcome
from envbuild.image.direct.base import SourceImage
from envbuild.image.direct.destinations import Destination, KnownLayer
from envbuild.image.direct.store import Store
from envbuild.index.parallel import in_parallel
from envbuild.oci.manifest import Descriptor
from envbuild.progress import Progress

Advance = Callable[[float], None]

_SHARE_OF_MAKING = 0.8
"""Of a layer's weight, this much counts as it is made, and the rest as it is sent."""


class Parcel(Struct, frozen=True):
    """One layer to deliver. `obtain` puts its blob in the store, and counts `weight` bytes as it does."""

    known: KnownLayer | None
    weight: int
    obtain: Callable[[Advance, Progress], Descriptor]


def parcels_of(source: SourceImage) -> list[Parcel]:
    """The layers of an image that exists."""

    def parcel(blob: Descriptor, diff_id: str) -> Parcel:
        def obtain(advance: Advance, _progress: Progress) -> Descriptor:
            source.fetch(blob)
            advance(blob.size)
            return blob

        return Parcel(KnownLayer(blob, diff_id, source.repository), blob.size, obtain)

    return list(map(parcel, source.image.layers, source.image.diff_ids))


class Delivery:
    def __init__(self, parcels: Sequence[Parcel], destinations: Sequence[Destination], store: Store) -> None:
        self._parcels, self._store = parcels, store
        answers = [(each, each.lacks([parcel.known for parcel in parcels])) for each in destinations]
        self._wanted_by = [[each for each, lacks in answers if lacks[n]] for n in range(len(parcels))]
        self.needed = [n for n, parcel in enumerate(parcels) if self._wanted_by[n] or parcel.known is None]
        """The numbers of the layers that are made, fetched or taken from the store."""

    def run(self, progress: Progress) -> list[LayerOutcome]:
        """Each layer is sent as soon as it is made.

        Large and small ones start in turn: the large keep the network busy, and the small the compiler.
        """
        parcels = self._parcels
        by_weight = sorted(self.needed, key=lambda number: parcels[number].weight)
        order = [by_weight.pop(0 if turn % 2 else -1) for turn in range(len(by_weight))]
        stopped = threading.Event()
        with progress.work("Layers", sum(parcels[number].weight for number in order)) as shown:

            def advance(count: float) -> None:
                if stopped.is_set():
                    raise CancelledError
                shown(round(count))

            try:
                sent = in_parallel(lambda number, own: self._deliver(number, advance, own), order, progress)
            finally:
                stopped.set()
        outcomes = dict(zip(order, sent, strict=True))
        for number, parcel in enumerate(parcels):
            if parcel.known and number not in outcomes:
                outcomes[number] = LayerOutcome(parcel.known.blob.digest, parcel.known.blob.size, reused=True)
        return [outcomes[number] for number in range(len(parcels))]

    def _deliver(self, number: int, advance: Advance, progress: Progress) -> LayerOutcome:
        parcel, destinations = self._parcels[number], self._wanted_by[number]
        counted = 0.0

        def count(size: float) -> None:
            nonlocal counted
            counted += size
            advance(size)

        blob = parcel.obtain(lambda size: count(size * _SHARE_OF_MAKING), progress)
        share = (parcel.weight - counted) / max(blob.size * len(destinations), 1)
        file = self._store.path(blob.digest)
        taken = [each.take(blob, file, lambda size: count(size * share)) for each in destinations]
        advance(parcel.weight - counted)
        return LayerOutcome(blob.digest, blob.size, reused=bool(destinations) and not any(taken))
