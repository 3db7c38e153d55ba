"""Results on stdout, progress on stderr, and the one place where errors become exit codes."""

from __future__ import annotations

import io
import os
import re
import shutil
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

import typer

from envbuild.errors import EnvbuildError, InputError, SurroundingsError
from envbuild.findings import Finding
from envbuild.formats import to_json
from envbuild.hardware.arch import Arch
from envbuild.progress import Progress

if TYPE_CHECKING:
    import rich.progress

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_INTERRUPTED = 130
_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SECONDS_BETWEEN_LINES = 15
_SHARE_FOR_ESTIMATE = 0.1
"""Until then the time has gone into downloads and set-up, and says nothing of the rest."""


def styled(text: str, colour: str | None = None, bold: bool = False) -> str:
    """Text with colour, unless NO_COLOR is set. `typer.echo` drops it where no terminal listens."""
    return text if os.environ.get("NO_COLOR") else typer.style(text, fg=colour, bold=bold or None)


def size(count: int) -> str:
    """A byte count for a person."""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f} MB"


def line(text: str, hang: int = 0, err: bool = False) -> None:
    """Prose, wrapped if a terminal shows it. Words and `commands` stay whole; later lines get `hang` spaces.

    What is meant to be pasted goes to `typer.echo` instead.
    """
    if (sys.stderr if err else sys.stdout).isatty():
        wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, subsequent_indent=" " * hang)
        wrapper.break_long_words = wrapper.break_on_hyphens = False
        whole = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
        text = "\n".join(map(wrapper.fill, whole.split("\n"))).replace("\0", " ")
    typer.echo(text, err=err)


def print_json(value: object) -> None:
    """As UTF-8, whatever the locale. It is flushed, so that a full disk shows while it can be reported."""
    typer.echo(to_json(value).encode(), nl=False)


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        label = styled(f"{finding.severity} [{finding.code}]", _COLOURS[finding.severity])
        line(f"{label} {finding.message}", 4)
        if finding.remedy:
            line(f"    {finding.remedy}", 4)


def to_act_on(findings: Iterable[Finding]) -> list[Finding]:
    """A note that has no remedy asks nothing of the user, and is left to --json."""
    return [finding for finding in findings if finding.severity != "note" or finding.remedy]


def print_run_lines(lines: Mapping[str, Sequence[Arch]]) -> None:
    for command, archs in lines.items():
        typer.echo(f"Serve on {', '.join(map(str, archs))}:\n  {command}")


def run_lines_object(lines: Mapping[str, Sequence[Arch]]) -> dict[str, str]:
    return {str(arch): command for command, archs in lines.items() for arch in archs}


def _to_stderr(text: str) -> None:
    """A closed terminal must stop neither the work nor the cleaning up."""
    try:
        typer.echo(text, err=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would try the failed write once more as it ends, and then exit with a code of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class TerminalProgress(Progress):
    """Lines on stderr, with bars for downloads when it is a terminal."""

    def __init__(self) -> None:
        self._bars: rich.progress.Progress | None = None
        self._lock = threading.Lock()

    def say(self, message: str) -> None:
        with self._lock:
            if self._bars:
                with suppress(OSError):
                    self._bars.console.out(message, highlight=False)
            else:
                _to_stderr(message)

    @contextmanager
    def transfer(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty():
            if total and total > 50e6:
                self.say(f"Downloading {label} ({size(total)})")
            yield lambda _count: None
            return
        with self._bar(label, total) as advance:
            yield advance

    @contextmanager
    def work(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty():
            yield _Lines(label, total, self.say).advance
            return
        with self._bar(label, total) as advance:
            yield advance

    @contextmanager
    def _bar(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(label, total=total)
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


class _Lines:
    """A bar's stand-in for logs: now and then, the bytes done and the time left."""

    def __init__(self, label: str, total: int, say: Callable[[str], None]) -> None:
        self._label, self._total, self._say = label, total, say
        self._done = 0
        self._started = self._said = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            now = time.monotonic()
            if now - self._said < _SECONDS_BETWEEN_LINES or self._done <= 0:
                return
            self._said = now
            left = (now - self._started) * max(self._total / self._done - 1, 0)
            estimate = f", about {left:.0f} s left" if self._done >= self._total * _SHARE_FOR_ESTIMATE else ""
            self._say(f"{self._label}: {size(self._done)} of {size(self._total)}{estimate}")


def _start_bars() -> rich.progress.Progress:
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description:.50}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )
    bars.start()
    return bars


def failure_object(
    error: EnvbuildError, keys: Sequence[str], known: Mapping[str, object]
) -> dict[str, object]:
    """A failure in JSON: the command's keys, null where unknown, and `error`."""
    cause = {"code": error.code, "message": error.message}
    return {**dict.fromkeys(keys), **known, **error.partial, "error": cause}


def print_error(error: EnvbuildError) -> None:
    _to_stderr(f"{styled('envbuild:', 'red', bold=True)} {error.message}")


def _interrupt(*_: object) -> None:
    """As Ctrl-C, but once: a closing terminal and its shell both send a signal, and cleaning up is slow."""
    for number in _ENDINGS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def guard(run: Callable[[], object], keys: Sequence[str], as_json: bool) -> int:
    """Run a command and return its exit code."""
    if threading.current_thread() is threading.main_thread():
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    error: EnvbuildError
    try:
        result = run()
        return result if isinstance(result, int) else 0
    except EnvbuildError as caught:
        error = caught
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except OSError as caught:
        error = SurroundingsError("os-error", str(caught))
    except Exception as caught:
        # typer does not export the base class of its usage errors.
        if not hasattr(caught, "format_message"):
            raise
        if type(caught).__name__ == "NoArgsIsHelpError":
            typer.echo(caught.format_message(), err=True)
            return InputError.exit_code
        error = InputError("usage", f"{caught.format_message()} See --help.")
    print_error(error)
    try:
        if as_json:
            print_json(failure_object(error, keys, {}))
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
    return error.exit_code
