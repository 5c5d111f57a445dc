"""Progress of long work, on stderr: a live line on a terminal, and a line now and then in a log."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from kl.cli.terminal import output
from kl.core.durations import format_duration
from kl.core.progress import OnProgress

LOG_SECONDS = 10.0


class _Status:
    def __init__(self, title: str) -> None:
        self._title = self._text = title

    def update(self, noun: str, done: int, total: int | None) -> None:
        self._text = f"{self._title}: {done:,}{'' if total is None else f' of {total:,}'} {noun}"

    def __str__(self) -> str:
        return self._text


@contextmanager
def meter(title: str) -> Iterator[OnProgress]:
    """The time goes on even during a step that counts nothing."""
    status, console = _Status(title), output.console(stderr=True)
    if console.file.isatty():
        columns = SpinnerColumn(), TextColumn("{task.fields[status]}", markup=False), TimeElapsedColumn()
        # Stdout may be carrying a backup, so Rich must leave it alone.
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as line:
            line.add_task("", total=None, status=status)
            yield status.update
        return
    began, over = time.monotonic(), threading.Event()

    def log() -> None:
        while not over.wait(LOG_SECONDS):
            output.note(f"{status} ({format_duration(time.monotonic() - began)})")

    output.note(f"{title}...")
    logger = threading.Thread(target=log, daemon=True)
    logger.start()
    try:
        yield status.update
    finally:
        over.set()
        logger.join()
