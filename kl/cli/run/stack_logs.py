"""Showing several stacks at work: live progress on a terminal, and each stack's log in one piece."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from rich.console import Group
from rich.live import Live
from rich.text import Text

from kl.cli.terminal import output
from kl.core.durations import format_duration
from kl.core.text import one_line
from kl.stacks.model import Stack
from kl.terraform import streams
from kl.terraform.diagnostics import without_colour

_ROWS = 12


@dataclass
class Log:
    """What one stack has to show for its present step. `entries` print it."""

    activity: str
    started_at: float = field(default_factory=time.monotonic)
    entries: list[Callable[[], None]] = field(default_factory=list)
    last_line: bytes = b""

    def write(self, descriptor: int, line: bytes) -> None:
        self.entries.append(partial(streams.emit, descriptor, line))
        self.last_line = line if line.strip() else self.last_line


class StackLogs:
    """A log's heading goes with Terraform's own output, which is on stdout unless that has a JSON document."""

    def __init__(self, *, stdout_to_stderr: bool) -> None:
        self._stdout_to_stderr = stdout_to_stderr
        self._logs: dict[Stack, Log] = {}
        self._live: Live | None = None
        self._printing = threading.RLock()
        self._stacks = 0

    def found(self, stacks: Sequence[Stack]) -> None:
        self._stacks = len(stacks)

    def started(self, stack: Stack, activity: str) -> None:
        self._logs[stack] = Log(activity)
        if output.console(stderr=True).is_terminal:
            with self._printing:
                self._resume()
        elif self._stacks > 1:
            self.note(f"{stack.label}: {activity}", "dim")

    def log_of(self, stack: Stack) -> Log:
        """A step that was not announced has nothing to show."""
        return self._logs.get(stack) or Log("")

    def finished(self, stack: Stack) -> None:
        log = self._logs.pop(stack, None)
        if log is None or not log.entries:
            return
        with self.paused():
            took = format_duration(time.monotonic() - log.started_at)
            output.show(stderr=self._stdout_to_stderr)
            output.show(
                output.text(f"==> {stack.label}: {log.activity}, {took}", "bold cyan"), stderr=self._stdout_to_stderr
            )
            sys.stdout.flush()
            for entry in log.entries:
                entry()
            if self._logs:
                self._resume()

    def note(self, message: str, style: str = "") -> None:
        with self._printing:
            output.note(message, style)

    def warn(self, message: str) -> None:
        with self._printing:
            output.warn(message)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._printing:
            self.close()
            yield

    def close(self) -> None:
        """Clears the live display. It comes back when another stack starts."""
        if self._live:
            self._live.stop()
            self._live = None

    def _resume(self) -> None:
        console = output.console(stderr=True)
        if console.is_terminal and self._live is None:
            self._live = Live(
                console=console, transient=True, get_renderable=self._rows, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()

    def _rows(self) -> Group:
        rows = []
        for stack, log in list(self._logs.items())[:_ROWS]:
            line = one_line(without_colour(log.last_line).decode(errors="replace"))
            took = format_duration(time.monotonic() - log.started_at)
            parts = output.text(stack.label, "bold"), (f"  {log.activity}, {took}  ", "cyan"), output.text(line, "dim")
            rows.append(Text.assemble(*parts, no_wrap=True, overflow="ellipsis"))
        return Group(*rows)
