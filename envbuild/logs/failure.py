"""The exception or fatal line that ended a run, whether or not a signature knows it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from envbuild.logs.text import chunks

_FRAME = re.compile(
    r'(?:File "|^(?=/))([^"\n]{1,400})", line \d'
    r"|(?:File \[?|^│ |^\[?)([~/][^\s\]]{1,400}\.py)"
    r"(?::\d{1,6}(?:,|\]\(\S{1,400}\),)? in |(?:\]\(\S{1,400}\))? in \w)"
)
"""As Python prints one, perhaps with its start cut off, and as IPython and rich do."""
_EXCEPTION = re.compile(
    r"(?<![\w.])(?P<name>(?:[A-Za-z_]\w{0,40}\.){0,8}(?:[A-Z]\w{0,60}(?:Error|Exception)|Exception))"
    r"(?:(?P<message>: ?\S|\([\"'])|(?:\(\w{1,40}\))?:?$)"
)
_AFTER_FRAMES = re.compile(
    r"(?:^|[\])]:? )(?P<name>(?:[a-z_]\w{0,40}\.){1,8}[A-Z]\w{2,60}|StopIteration|KeyboardInterrupt)"
    r"(?:: |:?$)"
)
"""A class whose name does not end in Error is an exception only where a traceback ends."""
_QUALIFIED = re.compile(
    r"(?:^|[\])]:? )(?P<name>(?:[a-z_]\w{0,40}\.){1,8}(?!\w{0,60}Warning)[A-Z][a-z]\w{1,60}): \S+ [a-z]+ \S"
)
"""Or where it has its module before it and a sentence after it, as Python prints one."""
_FATAL = re.compile(
    r"\[TM\]\[(?:FATAL|ERROR)\]|what\(\): |Fatal Python error|\bCUDA (?:runtime )?error\b ?[:(]|panicked at "
    r"|LLVM ERROR|\bfatal error: |\b(?:nvcc|ptxas) fatal|Assertion .{1,200} failed|Check failed: "
    r"|(?:^|\.py: |serve: |vllm: |lmdeploy: |api_server: )error: |^ERROR: (?!pip's dependency)\w"
    r"|^Error: \w|^(?:Value error|Assertion failed), "
    r"|Error response from daemon|^Killed$|\d Killed |\(core dumped\)|CrashLoopBackOff|\bNVRM: Xid"
    r"|(?:[Ee]xit(?:ed with)? ?(?:[Cc]ode|status):?|Exited) \(?-?[1-9]\d{0,2}\b|\b(?:FATAL|CRITICAL)\b[:\] ]"
)
_LOGGED = re.compile(r"^[^A-Za-z]{0,40}ERROR\b(?!: pip's)|[-|\[] ?ERROR ?[-|\]]")
_TOLD = re.compile(
    r"\b(?:(?:fail|crash|die|stop|exit|end)(?:e?s|e?d|ing)? (?:\w{1,20} ){0,4}(?:with|on|in)"
    r"|get(?:s|ting)?|got|throws|threw|hit(?:s|ting)?) (?:an? |the |this )?`?"
    r"(?P<name>(?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception))\b"
)
"""A sentence that names an exception and shows no log: "it dies with a KeyError"."""
_DENIED = re.compile(r"(?i)(?:\b(?:no|not|never|without|used to|would|if)|n't)\b[^.,;]{0,40}$")
_CUE = re.compile(
    r'File ["~/[]|\.(?:py(?:"| in |\]\(|:\d{1,6}(?:,| in |\]\())|[A-Z]\w{2,60}: )'
    r"|CRITICAL|Error|Exception|exception"
    r"|error|ERROR|[Ff]atal|FATAL|what\(\)|panicked|failed|Killed|dumped"
    r"|Traceback|Interrupt|CrashLoop|Xid|[Ee]xit|startup complete|fired up|Uvicorn running|```|^\$ ",
    re.MULTILINE,
)
_CONSEQUENCE = re.compile(
    r"(?i)initialization failed|See root cause|failed to start|EngineDeadError|ChildFailedError|\bdied"
    r"|failed to be inspected|Error raised in subprocess|CalledProcessError|Ninja build failed|EOFError"
    r"|BrokenPipeError|Connection(?:Reset|Refused)?Error|Connection (?:closed|reset) by peer|NCCL error"
    r"|subprocess-exited-with-error|Failed (?:building wheel|to build)|PassManager::run failed"
    r"|Error building extension|Internal Triton PTX|Background loop|Task finished unexpectedly"
    r"|exit(?:ed with)? ?(?:code|status)|Exited \(|CrashLoopBackOff|core dumped|Capture cuda graph failed"
    r"|Got fatal signal"
)
"""What a process says when another has failed, or when a tool that it called has."""
_CLEANS_UP = ("resource_tracker.py", "weakref.py")
"""Python's own clean-up, which stumbles over what a dying process leaves."""
_HAS_DIED = re.compile(r"(?i)\b(?:died|crashed|failed to start|shutting down|watchdog timeout)\b")
_NO_FAILURE = ("KeyboardInterrupt", "CancelledError")
_QUIET = re.compile(r"\b(?:WARN(?:ING)?|DEBUG|[Ww]arning)\b|\w+Warning: |\[W\d{0,4} |^W\d{4} |(?i:\bignor)")
_SOURCE = re.compile(
    r"(?:\b|\\n)(?:except \(?(?:[\w.]{1,80}, ){0,9}$|(?:raise|class) [\w.]{1,80}\(|assert .{1,200}, f?[\"'])"
)
"""Python code, on a line of its own or inside a string."""
_NAMES_A_CLASS = re.compile(r"\b(?:raise|class|import|raises)[ (]")
_READY = re.compile(r"Application startup complete|server is fired up|Uvicorn running on")
_TRACEBACK = "Traceback (most recent call last)"
_ASKED_TO_STOP = re.compile(r"\b(?:KeyboardInterrupt|SystemExit|GeneratorExit)\b")
_FENCE = "```"
_SHELL_PROMPT = "$ "
_QUOTED = re.compile(r"""(?<=\s)(?:"[^"]*"|'[^']*')""")

_REACH = 300
_BELOW_A_FRAME = 12
"""How many lines of source may stand between a traceback's last frame and its exception."""
_MOST = 2000
"""The root cause comes early. What follows this many failures is a log that repeats them."""


class Weight(IntEnum):
    """How much a line says of the cause: the lowest says most."""

    TRACEBACK = 0
    EXCEPTION = 1
    FATAL_LINE = 2
    CONSEQUENCE = 3
    CUT_OFF = 4
    """The last frame of a traceback that does not reach its exception."""
    TOLD = 5
    """A sentence that names the exception."""
    LOGGED = 6
    """A line at the level ERROR, which need not have ended anything."""


class Failure(Struct, frozen=True):
    """`paths` are the traceback's files, outermost first. They are the log's text: never act on them."""

    number: int
    weight: Weight
    first_line: int
    """Where its traceback, or its chain of tracebacks, begins."""
    exception: str | None = None
    paths: tuple[str, ...] = ()
    survived: bool = False
    """The server became ready afterwards."""
    is_reply: bool = False
    """It is a server's answer to a request."""


def find_failure(text: str, own_until: int | None = None) -> Failure | None:
    """The likeliest root cause in normalised text: the first of those that say most.

    From the line `own_until` on, the text is other people's, and counts only if the rest shows no failure.
    """

    def likelihood(failure: Failure) -> tuple[bool, bool, Weight, int]:
        is_others = own_until is not None and failure.number >= own_until
        return failure.survived or failure.weight is Weight.LOGGED, is_others, failure.weight, failure.number

    return min(islice(_failures(text), _MOST), key=likelihood, default=None)


def _failures(text: str) -> Iterator[Failure]:
    scan = _Scan()
    number = 0
    for chunk in chunks(text):
        if scan.is_below_a_frame(number) or _CUE.search(chunk):
            for offset, line in enumerate(chunk.split("\n"), start=1):
                if line:
                    yield from scan.read(number + offset, line)
        number += chunk.count("\n")
    yield from scan.end_of_run(survived=False)


class _Scan:
    """Reads lines in order, and holds a run's failures until it is known whether the server came up."""

    def __init__(self) -> None:
        self._paths: deque[str] = deque(maxlen=60)
        self._first_frame = 0
        self._last_frame = 0
        self._pending: list[Failure] = []
        self._was_handled = False
        self._ignored_from = -_REACH
        self._open_from: int | None = None
        """The heading of a traceback whose exception has not come yet."""

    def is_below_a_frame(self, number: int) -> bool:
        return bool(self._paths) and number - self._last_frame <= _BELOW_A_FRAME

    def end_of_run(self, survived: bool) -> list[Failure]:
        ended, self._pending = self._pending, []
        if self._open_from is not None and self._last_frame >= self._open_from:
            ended.append(
                Failure(self._last_frame, Weight.CUT_OFF, self._first_frame, None, tuple(self._paths))
            )
        self._open_from = None
        # An engine that said it was dead did not come up: that is a second try.
        if survived and all(failure.weight is not Weight.CONSEQUENCE for failure in ended):
            return [
                replace(failure, survived=True) for failure in ended if failure.weight is not Weight.LOGGED
            ]
        return ended

    def read(self, number: int, line: str) -> list[Failure]:
        """The failures of the run that this line ends, if it ends one."""
        if not line.startswith(_FENCE):
            return self._read_plain(number, line.strip("`"))
        # People also put the error on the fence's own line.
        return self.end_of_run(survived=False) + self._read_plain(number, line.strip("` "))

    def _read_plain(self, number: int, line: str) -> list[Failure]:
        cue = _CUE.search(line)
        if cue is None and not self.is_below_a_frame(number):
            return []
        at = cue.start() if cue else 0
        line, end = line[max(at - _REACH, 0) : at + 2 * _REACH], line[-2 * _REACH :]
        self._follow_traceback(number, line)
        if frame := _FRAME.search(line):
            self._add_frame(number, frame[1] or frame[2])
            self._end_of_joined_lines(number, end)
        elif "Value error, " in line and _CONSEQUENCE.search(line) and self._pending:
            # pydantic puts the message on the line below the exception.
            self._pending.append(replace(self._pending.pop(), weight=Weight.CONSEQUENCE))
        elif _READY.search(line):
            return self.end_of_run(survived=True)
        elif line.startswith(_SHELL_PROMPT):
            return self._read_command(number, line)
        elif len(self._pending) >= _MOST:
            return self.end_of_run(survived=False)
        elif "Exception ignored" in line:
            self._ignored_from = number
        elif "During handling of the above exception" in line:
            self._was_handled = True
        elif failure := self._exception(number, line) or _fatal_line(number, line) or _told(number, line):
            self._add(failure)
        return []

    def _read_command(self, number: int, line: str) -> list[Failure]:
        """A command begins a new run. Markdown joins its output to its line; what it quotes is no output."""
        ended = self.end_of_run(survived=False)
        unquoted = _QUOTED.sub("''", line)
        self._end_of_joined_lines(number, unquoted)
        if not self._pending and _FATAL.search(unquoted) and (failure := _fatal_line(number, unquoted)):
            self._add(failure)
        return ended

    def _follow_traceback(self, number: int, line: str) -> None:
        before, heading, _ = line.partition(_TRACEBACK)
        if heading:
            is_quiet = _is_harmless(before) or number - self._ignored_from <= 1
            self._open_from = None if is_quiet else number
        elif _ASKED_TO_STOP.search(line):
            self._open_from = None

    def _add_frame(self, number: int, path: str) -> None:
        if not self.is_below_a_frame(number):
            self._paths.clear()
            self._first_frame = number
        self._paths.append(path)
        self._last_frame = number

    def _end_of_joined_lines(self, number: int, end: str) -> None:
        """Outside a code block, Markdown puts a whole traceback on one line."""
        last = deque((found for found in _EXCEPTION.finditer(end) if found["message"]), maxlen=1)
        if last and not _QUIET.search(end) and (failure := self._exception(number, end[last[0].start() :])):
            self._add(failure)

    def _exception(self, number: int, line: str) -> Failure | None:
        paths = tuple(self._paths) if self.is_below_a_frame(number) else ()
        named = _EXCEPTION.search(line)
        found = named or (_AFTER_FRAMES if paths else _QUALIFIED).search(line)
        if found is None or _SOURCE.search(before := line[: found.start("name")]):
            return None
        if named and not (named["message"] or "").startswith(":") and _NAMES_A_CLASS.search(before):
            return None
        if named and not named["message"] and not paths and before and not before.endswith(("] ", ") ")):
            return None
        self._paths.clear()
        self._open_from = None
        first_line = self._first_frame if paths else number
        is_ignored = first_line - self._ignored_from <= 2
        is_quiet = _QUIET.search(before) or ("INFO" in before and not paths)
        if is_ignored or is_quiet or found["name"].endswith(_NO_FAILURE):
            return None
        weight = Weight.TRACEBACK if paths else Weight.EXCEPTION
        if _CONSEQUENCE.search(line, found.start("name")) or (paths and paths[-1].endswith(_CLEANS_UP)):
            weight = Weight.CONSEQUENCE
        return Failure(number, weight, first_line, found["name"], paths)

    def _add(self, failure: Failure) -> None:
        # Python prints first the exception that was being handled. The one that got away comes after it.
        if self._was_handled and self._pending and failure.weight is Weight.TRACEBACK:
            failure = replace(failure, first_line=self._pending.pop().first_line)
        if failure.exception:
            self._was_handled = False
        # Engines log every line of a traceback at the level ERROR, so only a run's first such line is kept.
        if failure.weight is not Weight.LOGGED or not self._pending:
            self._pending.append(failure)


def _is_harmless(before: str) -> bool:
    """Whether the start of a line puts what follows below the level of an error."""
    return bool(_QUIET.search(before)) or "INFO" in before


def _fatal_line(number: int, line: str) -> Failure | None:
    found = _FATAL.search(line)
    if found is None:
        if not _LOGGED.search(line):
            return None
        return Failure(number, Weight.CONSEQUENCE if _HAS_DIED.search(line) else Weight.LOGGED, number)
    before = line[: found.start()]
    if _is_harmless(before) or _SOURCE.search(before):
        return None
    return Failure(number, Weight.CONSEQUENCE if _CONSEQUENCE.search(line) else Weight.FATAL_LINE, number)


def _told(number: int, line: str) -> Failure | None:
    found = _TOLD.search(line)
    if found is None or found["name"].endswith(_NO_FAILURE):
        return None
    before = line[: found.start("name")]
    if _DENIED.search(before) or _is_harmless(before):
        return None
    return Failure(number, Weight.TOLD, number, found["name"])
