"""--comment. Whatever goes wrong with it, the command's result stands."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kl.cli.terminal import output
from kl.client import comments, forges
from kl.errors import KlError

# Gives Markdown of at most this many bytes.
Render = Callable[[int], str]

# GitHub drops a step's whole summary if it is over 1 MiB.
_STEP_SUMMARY_BYTES = 1_000_000


class Comment:
    """Each `subject` has a comment of its own, so that jobs for different states do not overwrite each other."""

    def __init__(self, subject: Callable[[], str], summary_file: Path | None) -> None:
        self._subject = subject
        self._summary_file = summary_file

    def update(self, render: Render) -> None:
        """While the command goes on. `finish` will report any failure."""
        with suppress(KlError):
            self._post(render)

    def finish(self, render: Render) -> None:
        try:
            posted = self._post(render)
        except KlError as error:
            sentences = ["No comment was posted.", error.message, error.hint, self._keep(render)]
            output.warn(" ".join(filter(None, sentences)))
        else:
            output.note("The comment is up to date." if posted else "A newer run has commented, so this one does not.")

    def _post(self, render: Render) -> bool:
        pull = forges.find(os.environ)
        return comments.post(pull, self._subject(), render(pull.max_bytes - comments.MARKER_BYTES), os.environ)

    def _keep(self, render: Render) -> str:
        """Put the text where a reviewer can still find it, and say where."""
        if self._add_to_step_summary(render):
            return "The job's step summary has the text."
        return f"{self._summary_file} has the text." if self._summary_file else "--summary FILE would keep the text."

    def _add_to_step_summary(self, render: Render) -> bool:
        if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            return False
        if self._summary_file and os.path.realpath(self._summary_file) == os.path.realpath(path):
            return True
        try:
            with open(path, "ab") as file:
                file.write(b"\n" + render(_STEP_SUMMARY_BYTES - file.tell()).encode())
        except OSError:
            return False
        return True
