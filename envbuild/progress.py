"""How the library tells its caller what it is doing. Only the command line prints."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Reports nothing. Subclass it to show progress; methods may be called from several threads."""

    def say(self, message: str) -> None:
        """One line on the step that starts now, or one line of a tool's output."""

    @contextmanager
    def transfer(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A download of `total` bytes. Yields a function to call with each chunk's length."""
        yield lambda _count: None

    @contextmanager
    def work(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Other work on `total` bytes, such as assembling or pushing layers. Yields the same function."""
        yield lambda _count: None

    @contextmanager
    def turn(self, heading: str) -> Iterator[None]:
        """The work on one stack of a fleet. Its error passes through here before the next one's turn."""
        yield

    def result(self, result: object) -> None:
        """A step's result as soon as it is known, even if the call goes on to other steps or raises."""


SILENT = Progress()
