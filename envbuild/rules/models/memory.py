"""`does-not-fit` and `tensor-parallel`: how many GPUs a model takes, and the context that they hold."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace

import msgspec

from envbuild.catalog.model_data import Serving
from envbuild.findings import Finding, Severity, errors
from envbuild.hardware.gpus import Gpu
from envbuild.models.description import ModelDescription
from envbuild.rules.models.case import Remark

SHORTEST_CONTEXT = 2048
"""A model fits if one sequence of this length does."""
GPUS_IN_A_MACHINE = 8

_MOST_GPUS = 128
_CONTEXT_STEP = 256
_FP8_BLOCK = 128


@dataclass(frozen=True)
class Placement:
    """The model on one kind of card. A figure that could not be worked out is None."""

    gpus_used: int = 1
    gpus_needed: int | None = None
    max_context: int | None = None
    remarks: tuple[Remark, ...] = ()
    serve_args: tuple[str, ...] = ()
    """Flags without which it does not fit."""


@dataclass(frozen=True)
class MemoryRule:
    model: ModelDescription
    serving: Serving
    package: str

    def place(self, gpu: Gpu) -> Placement:
        """With no count of cards, on the fewest that hold the model."""
        model = self.model
        if gpu.arch.is_cpu:
            return Placement(remarks=("Whether the model fits in the machine's memory.",))
        counts = [count for count in range(1, _MOST_GPUS + 1) if self._splits(count)]
        usable = max(count for count in counts if count <= (gpu.count or 1))
        if gpu.memory_mib is None or model.weights is None:
            why = (
                "its size is unknown"
                if gpu.memory_mib
                else f"name a card or a size, as in '{gpu.label} 80GB'"
            )
            uneven = self._uneven(gpu, usable, counts, "warning")
            return Placement(usable, remarks=(*uneven, f"Whether the model fits: {why}."))

        memory = gpu.memory_mib << 20
        needed = next((count for count in counts if self._fits(memory, count)), None)
        if needed is None or needed > (gpu.count or GPUS_IN_A_MACHINE):
            if tightly := self._place_tightly(gpu):
                return tightly
            if gpu.count and usable < gpu.count and self._fits(memory, gpu.count):
                return Placement(usable, needed, None, self._uneven(gpu, usable, counts, "error"))
            return Placement(usable, needed, None, (self._too_large(gpu, needed, "error"),))
        used = max(usable, needed)
        context = self._longest_context(memory, used)
        found: list[Remark] = [*self._uneven(gpu, used, counts, "warning"), *self._doubts()]
        if used > GPUS_IN_A_MACHINE:
            found.append(
                f"How {used} GPUs are joined: the serve arguments are for one machine that has them all."
            )
        if gpu.count is None and needed > 1:
            found.append(self._too_large(gpu, needed, "warning"))
        if context and model.context and context < model.context:
            message = f"{used}x {_card(gpu)} holds {context:,} of the model's {model.context:,} tokens."
            whole = next((n for n in counts if self._spare(memory, n, model.context) >= 0), None)
            remedy = f"All of it fits on {whole} such cards." if whole else ""
            found.append(Finding("does-not-fit", "note", message, remedy + _other_sizes(gpu), self.package))
        return Placement(used, needed, context, tuple(found))

    def _place_tightly(self, gpu: Gpu) -> Placement | None:
        tight = self.serving.tight
        if tight is None:
            return None
        serving = msgspec.structs.replace(
            self.serving, memory_share=tight.memory_share, reserve_mib=tight.reserve_mib, tight=None
        )
        placed = replace(self, serving=serving).place(gpu)
        if errors(remark for remark in placed.remarks if isinstance(remark, Finding)):
            return None
        message = f"The model barely fits on {placed.gpus_used}x {_card(gpu)}, and may run out of memory."
        remedy = f"It needs {' '.join(tight.serve_args)}, which is slower, or else more memory."
        barely = Finding("does-not-fit", "warning", message, remedy, self.package)
        return replace(placed, remarks=(barely, *placed.remarks), serve_args=tight.serve_args)

    def _splits(self, count: int) -> bool:
        split, shape, quantization = self.serving.split, self.model.shape, self.model.quantization
        if count == 1 or split in ("none", "layers"):
            return count == 1 or split == "layers"
        if (split == "heads-by-two" or shape is None) and count.bit_count() != 1:
            return False
        if shape is None:
            return True
        # A block of weights that shares a scale cannot be cut in two. Experts are regrouped, but for FP8.
        is_blocked = quantization is not None and quantization.scheme == "fp8-block"
        expert_unit = _FP8_BLOCK if is_blocked else 1
        dense_unit = (quantization and quantization.group_size) or expert_unit
        widths = [(shape.dense_width, dense_unit), (shape.expert_width, expert_unit)]
        pads = split == "heads-by-two"
        whole = pads or all(not width or width % unit or width // unit % count == 0 for width, unit in widths)
        return shape.splits_over(count) and whole

    def _spare(self, memory: int, count: int, context: int) -> float:
        """The bytes left on each GPU beside its share of the weights and of one sequence's cache."""
        serving, shape = self.serving, self.model.shape
        if shape is None:
            cache = 0.0
        elif serving.split == "layers":
            cache = shape.kv_bytes(context) / count
        else:
            cache = shape.kv_bytes(context, count)
        free = memory * serving.memory_share - (serving.reserve_mib << 20) - self._weight_bytes / count
        return free * serving.cache_share - cache * self.model.widening

    @property
    def _weight_bytes(self) -> int:
        return self.model.weight_bytes or 0

    def _fits(self, memory: int, count: int) -> bool:
        return self._spare(memory, count, min(SHORTEST_CONTEXT, self.model.context or SHORTEST_CONTEXT)) >= 0

    def _longest_context(self, memory: int, count: int) -> int | None:
        whole = self.model.context
        if self.model.shape is None or whole is None:
            return None
        if self._spare(memory, count, whole) >= 0:
            return whole
        steps = range(0, whole, _CONTEXT_STEP)
        return steps[
            bisect_left(steps, True, key=lambda context: self._spare(memory, count, context) < 0) - 1
        ]

    def _doubts(self) -> list[str]:
        model, shape = self.model, self.model.shape
        doubts = []
        if model.weights and model.weights.basis == "lower-bound":
            doubts.append(
                "The weights' whole size: the config describes only a part, so the figure is a lower bound."
            )
        if shape is None or model.context is None:
            doubts.append(
                "The longest context that fits: the config leaves out dimensions or the model's length."
            )
        elif shape.has("unknown"):
            doubts.append(
                "Which layers cache less than the whole context: the longest context is a lower bound."
            )
        if shape and shape.has("linear"):
            doubts.append(
                "The memory for the state of the linear-attention layers, which grows with the batch."
            )
        if len(model.modalities) > 1:
            doubts.append("The memory that the image or audio encoder takes for its input.")
        return doubts

    def _too_large(self, gpu: Gpu, needed: int | None, severity: Severity) -> Finding:
        at_least = "at least " if self.model.weights and self.model.weights.basis == "lower-bound" else ""
        message = (
            f"The model's weights take {at_least}{self._weight_bytes / 2**30:.1f} GiB, "
            f"and with the cache and the engine's reserve do not fit on {gpu.count or 1}x {_card(gpu)}."
        )
        smaller = "" if self.model.quantization else ", a quantised checkpoint"
        if severity == "warning":
            remedy = (
                f"The serve arguments are for {needed} such cards; say how many there are with --gpu-count."
            )
        elif needed:
            remedy = f"It needs {needed} such cards (--gpu-count {needed}){smaller} or larger cards."
        else:
            remedy = f"No number of such cards holds it: it needs larger cards{smaller} or a smaller model."
        return Finding("does-not-fit", severity, message, remedy + _other_sizes(gpu), self.package)

    def _uneven(self, gpu: Gpu, used: int, counts: list[int], severity: Severity) -> tuple[Remark, ...]:
        if self.model.shape is None and used > 1 and self.serving.split != "layers":
            return (f"Whether the model splits over {used} GPUs: its config does not state its heads.",)
        if gpu.count is None or used == gpu.count:
            return ()
        shape = self.model.shape
        heads = f"the model's {shape.heads} heads ({shape.kv_heads} for the cache)" if shape else "the model"
        outcome = f"it runs on {used}" if severity == "warning" else f"it does not fit on {used}"
        message = f"{self.package} cannot split {heads} and its layers over {gpu.count} GPUs, and {outcome}."
        sizes = ", ".join(str(count) for count in counts if count <= 2 * max(gpu.count, GPUS_IN_A_MACHINE))
        return (Finding("tensor-parallel", severity, message, f"It splits over {sizes}.", self.package),)


def _card(gpu: Gpu) -> str:
    return f"{gpu.label} ({(gpu.memory_mib or 0) / 1024:.0f} GiB)"


def _other_sizes(gpu: Gpu) -> str:
    if not gpu.larger_gb:
        return ""
    return f" That is for the smallest {gpu.label}; for another, write '{gpu.label} {gpu.larger_gb[-1]}GB'."
