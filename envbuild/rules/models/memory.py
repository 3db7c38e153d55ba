"""`does-not-fit` and `tensor-parallel`: how many GPUs a model takes, and the context that they hold."""

from __future__ import annotations

from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.model_data import Serving
from envbuild.findings import Finding, Severity, errors
from envbuild.hardware.gpus import Gpu
from envbuild.models.description import ModelDescription
from envbuild.rules.models.budget import Budget
from envbuild.rules.models.case import Remark

SHORTEST_CONTEXT = 2048
"""A model fits if one sequence of this length does."""
GPUS_IN_A_MACHINE = 8

_MOST_GPUS = 128
_CONTEXT_STEP = 256
_SEQUENCE_STEP = 8
_FP8_BLOCK = 128
_DOUBT = 0.05
"""The part of a card by which the estimate may be wrong."""


class Placement(Struct, frozen=True):
    """The model on one kind of card. A figure that could not be worked out is None."""

    gpus_used: int = 1
    gpus_needed: int | None = None
    max_context: int | None = None
    remarks: tuple[Remark, ...] = ()
    serve_args: tuple[str, ...] = ()
    """Flags without which it does not fit."""
    context: int | str | None = None
    sequences: int | None = None
    """What to tell the engine, where its own default would not fit."""

    @property
    def fits(self) -> bool:
        return not errors(remark for remark in self.remarks if isinstance(remark, Finding))


class MemoryRule(Struct, frozen=True):
    budget: Budget
    package: str

    @property
    def model(self) -> ModelDescription:
        return self.budget.model

    @property
    def serving(self) -> Serving:
        return self.budget.serving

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

        needed = next((count for count in counts if self._fits(count)), None)
        if needed is None or needed > (gpu.count or GPUS_IN_A_MACHINE):
            if gpu.count and usable < gpu.count and self._fits(gpu.count):
                return Placement(usable, needed, None, self._uneven(gpu, usable, counts, "error"))
            return Placement(usable, needed, None, (self._too_large(gpu, needed, "error"),))
        used = max(usable, needed)
        context = self._longest_context(used)
        found: list[Remark] = [*self._uneven(gpu, used, counts, "warning"), *self._doubts()]
        if used > GPUS_IN_A_MACHINE:
            found.append(
                f"How {used} GPUs are joined: the serve arguments are for one machine that has them all."
            )
        if gpu.count is None and needed > 1:
            found.append(self._too_large(gpu, needed, "warning"))
        if context and model.context and context < model.context:
            message = f"{used}x {_card(gpu)} holds about {context:,} of the model's {model.context:,} tokens."
            whole = next((n for n in counts if self._spare(n, model.context) >= 0), None)
            remedy = f"All of it fits on {whole} such cards." if whole else ""
            found.append(Finding("does-not-fit", "note", message, remedy + _other_sizes(gpu), self.package))
        passed, sequences = self._context_to_pass(used, context), self._sequences_to_pass(used)
        return Placement(used, needed, context, tuple(found), context=passed, sequences=sequences)

    def place_tightly(self, gpu: Gpu, flags: tuple[str, ...]) -> Placement | None:
        """The budget is that with these flags."""
        placed = self.place(gpu)
        if not placed.fits:
            return None
        message = f"The model barely fits on {placed.gpus_used}x {_card(gpu)}, and may run out of memory."
        remedy = f"It needs {' '.join(flags)}, which is slower, or else more memory."
        barely = Finding("does-not-fit", "warning", message, remedy, self.package)
        return replace(placed, remarks=(barely, *placed.remarks), serve_args=flags)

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
        block = _FP8_BLOCK if is_blocked else 1
        expert_unit = 1 if quantization and quantization.expert_bits else block
        dense_unit = (quantization and quantization.group_size) or block
        widths = [(shape.dense_width, dense_unit), (shape.expert_width, expert_unit)]
        pads = split == "heads-by-two"
        whole = pads or all(not width or width % unit or width // unit % count == 0 for width, unit in widths)
        return shape.splits_over(count) and whole

    def _spare(self, count: int, context: int) -> float:
        """The bytes left on each GPU beside one sequence's cache."""
        return self.budget.cache(count) - self.budget.sequence(context, count)

    def _fits(self, count: int) -> bool:
        return self._spare(count, min(SHORTEST_CONTEXT, self.model.context or SHORTEST_CONTEXT)) >= 0

    def _longest_context(self, count: int) -> int | None:
        whole = self.model.context
        if self.model.shape is None or whole is None:
            return None
        if self._spare(count, whole) >= 0:
            return whole
        steps = range(0, whole, _CONTEXT_STEP)
        return steps[bisect_left(steps, True, key=lambda context: self._spare(count, context) < 0) - 1]

    def _context_to_pass(self, count: int, longest: int | None) -> int | str | None:
        """The engine's own choice wherever the whole context is in doubt, since it measures what we guess."""
        model = self.model
        is_sure = (
            longest is not None
            and longest == model.context
            and not (model.weights and model.weights.basis == "lower-bound")
            and self._spare(count, longest) > _DOUBT * self.budget.total
        )
        if is_sure:
            return None
        return self.serving.auto_context or (None if longest == model.context else longest)

    def _sequences_to_pass(self, count: int) -> int | None:
        """Each running sequence holds a state, and an engine may refuse a batch that has no room."""
        state = self.model.shape.state_bytes(count) if self.model.shape else 0
        if not state or (held := int(self.budget.cache(count) // state)) >= self.serving.sequences:
            return None
        return max(held - held % _SEQUENCE_STEP or held, 1)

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
        if shape and shape.has("linear") and not shape.state:
            doubts.append(
                "The memory for the state of the linear-attention layers, which grows with the batch."
            )
        if len(model.modalities) > 1:
            doubts.append("The memory that the image or audio encoder takes for its input.")
        return doubts

    def _too_large(self, gpu: Gpu, needed: int | None, severity: Severity) -> Finding:
        at_least = "at least " if self.model.weights and self.model.weights.basis == "lower-bound" else ""
        message = (
            f"The model's weights take {at_least}{(self.model.weight_bytes or 0) / 2**30:.1f} GiB, "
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
