"""The Markdown of --summary and --comment. It is rewritten as more is known, and last tells how the run ended."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kl.cli.run.comment import Comment
from kl.errors import UsageError
from kl.plan.markdown import MAX_BYTES, approval_note, failure_note, markdown
from kl.run import saving
from kl.run.results import Outcome
from kl.run.summaries import notes_on


def emptied_file(name: str | None, plan_file: str | None) -> Path | None:
    """Empty the --summary file first: if this plan fails, an older summary would be posted as its own."""
    if name is None:
        return None
    summary = Path(name)
    saving.check_writable(summary, "--summary")
    if plan_file and os.path.realpath(summary) == os.path.realpath(plan_file):
        raise UsageError(f"--summary {summary} is the plan file too.", "Give each its own name.")
    if summary.is_file():
        summary.write_bytes(b"")
    return summary


class Published(ABC):
    def __init__(self, path: Path | None = None, comment: Comment | None = None) -> None:
        self._path, self._comment = path, comment
        self._failure = ""

    @abstractmethod
    def _text(self, max_bytes: int) -> str: ...

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around the whole command."""
        try:
            yield
        except BaseException as error:
            self._failure = failure_note(error)
            with suppress(OSError):  # The error that led here is the one to show.
                self._write_file()
            raise
        else:
            self._write_file()
        finally:
            if self._comment:
                self._comment.finish(self._text)

    def _update(self, *, comment: bool = False) -> None:
        """A job may be killed while it waits or applies. A pipe cannot be rewritten, so it gets only the last text."""
        if self._path and (self._path.is_file() or not self._path.exists()):
            self._write_file()
        if comment and self._comment:
            self._comment.update(self._text)

    def _write_file(self) -> None:
        if self._path:
            self._path.write_text(self._text(MAX_BYTES), encoding="utf-8")


class Summary(Published):
    """Of one stack's run."""

    _outcome: Outcome | None = None
    _status = ""

    def judged(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._update()

    def needs_approval(self, review_id: str, page: str, *, waits: bool) -> None:
        self._status = approval_note("This plan needs", review_id, page)
        self._update(comment=waits)

    def applied(self) -> None:
        self._status = "**Applied.**"

    def _text(self, max_bytes: int) -> str:
        outcome = self._outcome
        if outcome is None:
            return f"### Plan\n\n{self._failure or self._status}\n"
        notes = [self._status, *notes_on(outcome)]
        return markdown(outcome.summary, outcome.state_name, notes=notes, failure=self._failure, max_bytes=max_bytes)
