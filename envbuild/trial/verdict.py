"""Whether a trial's stop is the engine's own, which a real GPU would give too."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from envbuild.logs.failure import Failure, Weight, find_failure
from envbuild.logs.text import normalise
from envbuild.models.standin.folder import Dummy
from envbuild.probe.events import Checked, SimulatorRan
from envbuild.probe.session import some
from envbuild.probe.tasks import ROUTE_CHECKS
from envbuild.trial.data import Doubt, TrialData
from envbuild.trial.reading import downloads, real_fault

Verdict = tuple[Literal["started", "failed", "inconclusive"], str | None]

_LONGEST_SENTENCE = 1200
_READS_A_MODELS_FILES = re.compile(
    r"tokeniz|process(?:or|ing)|chat_|renderer|stand_in|dynamic_module|(?:reasoning|tool)_parser"
)
"""In the paths of a traceback."""
_TEMPLATE_FAULT = re.compile(r"(?i)jinja|template")
_ONLY_A_PLACE = re.compile(r": at \d+:\d+:$")
"""Triton goes on with the kernel's source, a caret, and then the cause."""
_ONLY_A_COUNT = re.compile(r"\d+ validation errors? for \w+$")
"""pydantic goes on with the cause, perhaps below a field's name, and then its details in brackets."""
_WRONG_GCC = re.compile(r"unsupported GNU version")
_LACK_IN_A_TOOLKIT = re.compile(r"fatal error: .*: No such file|cannot find -l|Unsupported gpu architecture")


def verdict(ran: SimulatorRan, checks: Sequence[Checked], dummy: Dummy, data: TrialData) -> Verdict:
    stop = next((check for check in checks if check.status == "failed"), None)
    if fault := real_fault(ran, stop is not None):
        return "failed", fault
    unquantized = data.engine.unquantized
    if dummy.whole.quantization and unquantized and re.search(unquantized, ran.log):
        return "inconclusive", "the engine overlooked the model's quantisation, and took plain weights."
    if stop is None:
        return ("started", None) if ran.trace.launched else ("inconclusive", "the server launched no kernel.")
    survived = any((check.name, check.status) == ("alive", "passed") for check in checks)
    if stop.name == "tokenizer" and survived:
        return "failed", stop.detail
    if stop.name in ROUTE_CHECKS and "HTTP 404" in stop.detail:
        return "failed", f"the server started, but has no route for the task: {stop.detail}"
    if "HTTP 4" in stop.detail:
        is_template = "chat template" not in dummy.supplied and _TEMPLATE_FAULT.search(stop.detail)
        return "failed" if is_template else "inconclusive", f"the server started, but {stop.detail}"
    log = normalise(ran.log)
    failure = find_failure(log)
    if failure is None or failure.weight > Weight.FATAL_LINE:
        limits = f"the simulator does not imitate {some(ran.trace.limits)}; " if ran.trace.limits else ""
        return "inconclusive", f"{limits}{stop.detail}."
    sentence = _sentence(failure, log)
    if reason := next(_reasons_to_doubt(sentence, failure, ran, dummy, data.doubts), None):
        return "inconclusive", f"{reason}. The engine said: {sentence}"
    return "failed", sentence


def hosts_fault(sentence: str, toolkit: Path | None) -> str | None:
    """Why a stop says nothing of the image, which has its own gcc, and its own in place of `toolkit`."""
    if _WRONG_GCC.search(sentence):
        return f"nvcc does not take this machine's gcc. The engine said: {sentence}"
    if toolkit and _LACK_IN_A_TOOLKIT.search(sentence):
        return f"CUDA_HOME must name a whole CUDA toolkit, as the image has. The engine said: {sentence}"
    return None


def _sentence(failure: Failure, log: str) -> str:
    """From the exception's name on, without what the logger put before it."""
    lines = log.splitlines()
    *earlier, line = lines[: failure.number]
    start = max(line.find(failure.exception), 0) if failure.exception else 0
    sentence = line[start:].strip()
    if sentence == failure.exception:  # With no message, only the code that raised it says what is wrong.
        own = (other[start:] for other in reversed(earlier) if other.startswith(line[:start]))
        if code := next((text for text in own if text.strip(" ^~")), "").strip():
            sentence += f" at `{code}`"
    elif _ONLY_A_PLACE.search(sentence):
        later = (other[start:].strip() for other in lines[failure.number :])
        sentence += next((f" {cause}" for caret, cause in pairwise(later) if caret == "^"), "")
    elif _ONLY_A_COUNT.search(sentence):
        causes = (other[start:].partition(" [type=") for other in lines[failure.number :])
        sentence += next((f": {cause.strip()}" for cause, details, _ in causes if details), "")
    return sentence[:_LONGEST_SENTENCE]


def _reasons_to_doubt(
    sentence: str, failure: Failure, ran: SimulatorRan, dummy: Dummy, doubts: Sequence[Doubt]
) -> Iterator[str]:
    if ran.trace.limits:
        yield f"the simulator does not imitate {some(ran.trace.limits)}"
    yield from (doubt.reason for doubt in doubts if re.search(doubt.error, sentence))
    if ran.trace.hosts:
        yield f"it had no network, and tried to download {some(downloads(ran.trace.hosts, ran.log))}"
    if dummy.supplied and any(map(_READS_A_MODELS_FILES.search, (*failure.paths, sentence))):
        yield f"the model came without its own {', '.join(dummy.supplied)}"
