"""The --summary file. It is written again whenever more is known, so that it always tells how the command ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kl.errors import KlError, QuotaExceededError, RuleError
from kl.plan.markdown import code, markdown
from kl.run import unfinished_text
from kl.run.results import Outcome

_MOST_UNFINISHED = 3


class SummaryFile:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._outcome: Outcome | None = None
        self._approval = ""

    def judged(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._update()

    def needs_approval(self, review_id: str, page: str) -> None:
        self._approval = f"**This plan needs approval:** `kl review approve {review_id}`, or <{page}>"
        self._update()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around the whole command."""
        try:
            yield
        except BaseException as error:
            with suppress(OSError):  # The error that led here is the one to show.
                self._write(_failure(error))
            raise
        self._write()

    def _update(self) -> None:
        """A job may be killed while it waits or applies. A pipe cannot be rewritten, so it gets only the last text."""
        if self._path and (self._path.is_file() or not self._path.exists()):
            self._write()

    def _write(self, failure: str = "") -> None:
        if self._path is None:
            return
        outcome = self._outcome
        if outcome is None:
            text = f"### Plan\n\n{failure or self._approval}\n"
        else:
            unfinished = outcome.head.unfinished_applies[-_MOST_UNFINISHED:] if outcome.head else []
            notes = [self._approval, *(f"**Warning:** {unfinished_text.warning(each, code)}" for each in unfinished)]
            notes += outcome.changed.paragraphs(outcome.plan, code) if outcome.changed else []
            text = markdown(outcome.summary, outcome.state_name, notes=notes, failure=failure)
        self._path.write_text(text, encoding="utf-8")


def _failure(error: BaseException) -> str:
    """Only the first line of kl's own message is known to hold no value."""
    verdict = "Refused" if isinstance(error, RuleError | QuotaExceededError) else "Failed"
    cause = code(error.message.partition("\n")[0]) if isinstance(error, KlError) else "the run did not finish."
    return f"**{verdict}:** {cause} The job's log has the details."
