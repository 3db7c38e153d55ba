"""`does-not-fit` and `tensor-parallel`: how many GPUs a model takes, and the context that they hold.

The cache has 16 bits a number. Grouped heads are shared out but never split, and a latent cache is copied
to each GPU. A sliding layer holds its window, a linear one its state, and one that reads another's cache
nothing. The fullest card of the layout counts.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.model_data import Serving
from envbuild.findings import Finding, Severity, errors
from envbuild.hardware.gpus import Gpu
from envbuild.models.description import ModelDescription
from envbuild.rules.models.budget import Budget
from envbuild.rules.models.case import Remark
from envbuild.rules.models.layout import MOST_GPUS, Layout
from envbuild.rules.models.splitting import Splitter

SHORTEST_CONTEXT = 2048
"""A model fits if one sequence of this length does."""

_MOST_GPUS = 128
_CONTEXT_STEP = 256
_SEQUENCE_STEP = 8
_DOUBT = 0.05
"""The part of a card by which the estimate may be wrong."""


class Placement(Struct, frozen=True):
    """The model on one kind of card. A figure that could not be worked out is None."""

    layout: Layout = Layout()
    gpus_needed: int | None = None
    max_context: int | None = None
    remarks: tuple[Remark, ...] = ()
    serve_args: tuple[str, ...] = ()
    """Flags without which it does not fit."""
    context: int | str | None = None
    sequences: int | None = None
    """What to tell the engine, where its own default would not fit."""

    @property
    def gpus_used(self) -> int:
        return self.layout.gpus

    @property
    def fits(self) -> bool:
        return not errors(remark for remark in self.remarks if isinstance(remark, Finding))


class MemoryRule(Struct, frozen=True):
    budget: Budget
    splitter: Splitter
    package: str
    host_share: float = 0

    @property
    def model(self) -> ModelDescription:
        return self.budget.model

    @property
    def serving(self) -> Serving:
        return self.budget.serving

    def place(self, gpu: Gpu) -> Placement:
        """With no count of cards, on the fewest that hold the model."""
        if gpu.arch.is_cpu:
            return Placement(remarks=("Whether the model fits in the machine's memory.",))
        count = self.splitter.own.gpus or gpu.count
        if self.splitter.usual_up_to(count) is None:
            return self._as_told(count)
        if gpu.memory_mib is None or self.model.weights is None:
            return self._unweighed(gpu, count)
        needed = self._fewest(self.splitter.without_own_split(), SHORTEST_CONTEXT)
        layout = self._widest(count) if count else self._fewest(self.splitter, SHORTEST_CONTEXT)
        if layout is None or (count is None and layout.nodes > (self.splitter.own.nodes or 1)):
            return self._refused(gpu, count, needed.gpus if needed else None)
        return self._on(gpu, layout, min(layout.gpus, needed.gpus if needed else layout.gpus))

    def _as_told(self, count: int | None) -> Placement:
        """No layout agrees with the user's own flags."""
        layout, obstacle = self.splitter.refusal(count)
        return Placement(layout, remarks=(self._cannot(f"{obstacle}.", "error", layout.gpus),))

    def _unweighed(self, gpu: Gpu, count: int | None) -> Placement:
        layout = self.splitter.usual_up_to(count) or Layout()
        why = "its size is unknown" if gpu.memory_mib else f"name a card or a size, as in '{gpu.label} 80GB'"
        return Placement(layout, remarks=(*self._of_layout(gpu, layout), f"Whether the model fits: {why}."))

    def _refused(self, gpu: Gpu, count: int | None, needed: int | None) -> Placement:
        layout = self.splitter.usual_up_to(count) or Layout()
        if count and not self.splitter.layouts(count) and self._holds(Layout(count), SHORTEST_CONTEXT):
            cause = f"{self.splitter.refusal(count)[1]}, and it does not fit on {layout.gpus}."
            return Placement(layout, needed, remarks=(self._cannot(cause, "error", count),))
        return Placement(layout, needed, remarks=(self._too_large(gpu, count or 1, needed, "error"),))

    def _on(self, gpu: Gpu, layout: Layout, needed: int) -> Placement:
        model, context = self.model, self._longest_context(layout)
        found: list[Remark] = [*self._of_layout(gpu, layout), *self._doubts()]
        if (self.splitter.own.gpus or gpu.count) is None and needed > 1:
            found.append(self._too_large(gpu, 1, needed, "warning"))
        if context and model.context and context < model.context:
            cards = f"{layout.gpus}x {_card(gpu)}"
            message = f"{cards} holds about {context:,} of the model's {model.context:,} tokens."
            whole = self._fewest(self.splitter.without_own_split(), model.context)
            remedy = f"All of it fits on {whole.gpus} such cards." if whole else ""
            found.append(Finding("does-not-fit", "note", message, remedy + _other_sizes(gpu), self.package))
        passed, sequences = self._context_to_pass(layout, context), self._sequences_to_pass(layout)
        return Placement(layout, needed, context, tuple(found), context=passed, sequences=sequences)

    def place_tightly(self, gpu: Gpu, flags: tuple[str, ...]) -> Placement | None:
        """The budget is that with these flags."""
        placed = self.place(gpu)
        if not placed.fits:
            return None
        message = f"The model barely fits on {placed.gpus_used}x {_card(gpu)}, and may run out of memory."
        remedy = f"It needs {' '.join(flags)}, which is slower, or else more memory."
        barely = Finding("does-not-fit", "warning", message, remedy, self.package)
        return replace(placed, remarks=(barely, *placed.remarks), serve_args=flags)

    def _fewest(self, splitter: Splitter, context: int) -> Layout | None:
        layouts = filter(None, map(splitter.usual, range(1, _MOST_GPUS + 1)))
        return next((layout for layout in layouts if self._holds(layout, context)), None)

    def _widest(self, most: int) -> Layout | None:
        """On as many of the cards as can be used. Of copies and stages, those with the longer context."""
        for count in range(min(most, MOST_GPUS), 0, -1):
            if fitting := [
                each for each in self.splitter.layouts(count) if self._holds(each, SHORTEST_CONTEXT)
            ]:
                alike = (layout for layout in fitting if layout.tensor == fitting[0].tensor)
                return max(alike, key=lambda layout: self._longest_context(layout) or 0)
        return None

    def _spare(self, layout: Layout, context: int) -> float:
        """The bytes left on each GPU beside one sequence's cache."""
        return self.budget.cache(layout) - self.budget.sequence(context, layout)

    def _holds(self, layout: Layout, context: int) -> bool:
        return self._spare(layout, min(context, self.model.context or context)) >= 0

    def _longest_context(self, layout: Layout) -> int | None:
        whole = self.model.context
        if self.model.shape is None or whole is None:
            return None
        if self._spare(layout, whole) >= 0:
            return whole
        steps = range(0, whole, _CONTEXT_STEP)
        return steps[bisect_left(steps, True, key=lambda context: self._spare(layout, context) < 0) - 1]

    def _context_to_pass(self, layout: Layout, longest: int | None) -> int | str | None:
        """The engine's own choice wherever the whole context is in doubt, since it measures what we guess."""
        model = self.model
        is_sure = (
            longest is not None
            and longest == model.context
            and not (model.weights and model.weights.basis == "lower-bound")
            and self._spare(layout, longest) > _DOUBT * self.budget.total
        )
        if is_sure:
            return None
        return self.serving.auto_context or (None if longest == model.context else longest)

    def _sequences_to_pass(self, layout: Layout) -> int | None:
        """Each running sequence holds a state, and an engine may refuse a batch that has no room."""
        state = self.budget.state(layout)
        if not state or (held := int(self.budget.cache(layout) // state)) >= self.serving.sequences:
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

    def _too_large(self, gpu: Gpu, count: int, needed: int | None, severity: Severity) -> Finding:
        at_least = "at least " if self.model.weights and self.model.weights.basis == "lower-bound" else ""
        message = (
            f"The model's weights take {at_least}{(self.model.weight_bytes or 0) / 2**30:.1f} GiB, "
            f"and with the cache and the engine's reserve do not fit on {count}x {_card(gpu)}."
        )
        if self.host_share and self.serving.memory_share == 1 - self.host_share:
            message += f" {self.host_share:.0%} of its memory is left to the host, which has no other."
        smaller = "" if self.model.quantization else ", a quantised checkpoint"
        if severity == "warning":
            remedy = (
                f"The serve arguments are for {needed} such cards; say how many there are with --gpu-count."
            )
        elif needed:
            remedy = f"It needs {needed} such cards (--gpu-count {needed}){smaller} or larger cards."
        elif not self.splitter.spans_machines:
            remedy = f"No one machine's cards hold it: it needs larger cards{smaller} or another engine."
        else:
            remedy = f"No number of such cards holds it: it needs larger cards{smaller} or a smaller model."
        return Finding("does-not-fit", severity, message, remedy + _other_sizes(gpu), self.package)

    def _of_layout(self, gpu: Gpu, layout: Layout) -> Iterator[Remark]:
        splitter, used, named = self.splitter, layout.gpus, gpu.count or layout.gpus
        if self.model.shape is None and layout.tensor > 1 and self.serving.split != "layers":
            yield f"Whether the model splits over {layout.tensor} GPUs: its config does not state its heads."
        if used > splitter.per_machine * layout.nodes and not splitter.own.nodes:
            yield f"How {used} GPUs are joined: the serve arguments are for one machine that has them all."
        if used > named:
            message = f"Your own flags call for {used} GPUs, and {named} were named."
            yield Finding("tensor-parallel", "warning", message, "Change one or the other.", self.package)
        elif used < named and not splitter.own.gpus:
            yield self._cannot(f"{splitter.refusal(named)[1]}, and it runs on {used}.", "warning", named)
        elif (first := next(splitter.candidates(used))) != layout and (obstacle := splitter.obstacle(first)):
            message = f"{self.package} cannot split {obstacle}."
            remedy = f"The line uses all {used} with {layout}."
            yield Finding("tensor-parallel", "note", message, remedy, self.package)

    def _cannot(self, cause: str, severity: Severity, count: int) -> Finding:
        splitter = self.splitter.without_own_split()
        counts = range(1, min(2 * max(count, splitter.per_machine), _MOST_GPUS) + 1)
        sizes = sorted({layout.tensor for layout in map(splitter.usual, counts) if layout})
        remedy = f"It splits over {', '.join(map(str, sizes))}." if sizes else "Change your own flags."
        if splitter.spans_machines and count > splitter.per_machine and not splitter.own.nodes:
            remedy += f" For machines of another size, pass {splitter.options.flag('nodes')}."
        return Finding(
            "tensor-parallel", severity, f"{self.package} cannot split {cause}", remedy, self.package
        )


def _card(gpu: Gpu) -> str:
    return f"{gpu.label} ({(gpu.memory_mib or 0) / 1024:.0f} GiB)"


def _other_sizes(gpu: Gpu) -> str:
    if not gpu.larger_gb:
        return ""
    return f" That is for the smallest {gpu.label}; for another, write '{gpu.label} {gpu.larger_gb[-1]}GB'."
