"""What the binary itself says between and after its steps.

kl runs `plan -out` and then `apply PLAN`, which leave these lines out. Scripts wait for them and parse them, so the
words, line breaks and colour codes here must match the binary's. The tests compare the two byte for byte.
"""

import json
import os
import sys
import textwrap
from typing import NamedTuple

from kl.errors import KlError
from kl.terraform.arguments import Arguments
from kl.terraform.binaries.binary import Binary

_DEFAULT_COLUMNS = 78


class Dialogue(NamedTuple):
    binary: Binary
    workspace: str
    colour: bool

    def ask(self, arguments: Arguments) -> bool:
        """Whether the user agrees to the plan."""
        question, explanation = self._question(arguments)
        reset, bold = self._code("0"), self._code("1")
        _write(f"{reset}{bold}\n{question}{reset}\n{textwrap.indent(explanation, '  ')}\n\n")
        _write(f"  {bold}Enter a value:{reset} {reset}")
        answer = sys.stdin.readline()
        if not answer.endswith("\n"):
            raise KlError("error asking for approval: EOF", "Nothing was changed. -auto-approve skips the question.")
        _write("\n")
        return answer.rstrip() == "yes"

    def _question(self, arguments: Arguments) -> tuple[str, str]:
        named = "" if self.workspace == "default" else f'"{self.workspace}"'
        where = f" in workspace {named}" if named else ""
        no_undo = "There is no undo. Only 'yes' will be accepted to confirm."
        if arguments.destroy:
            return (
                f"Do you really want to destroy all resources{where}?",
                f"{self._title} will destroy all your managed infrastructure, as shown above.\n{no_undo}",
            )
        if arguments.refresh_only:
            state = f"{self._title} state for {named}" if named else f"{self._title} state"
            return (
                f"Would you like to update the {state} to reflect these detected changes?",
                f"{self._title} will write these changes to the state without modifying any real infrastructure.\n"
                + no_undo,
            )
        return (
            f"Do you want to perform these actions{where}?",
            f"{self._title} will perform the actions described above.\nOnly 'yes' will be accepted to approve.",
        )

    def show_next_step(self, arguments: Arguments) -> None:
        """What ends a plan that has changes."""
        width, program = _columns() - 1, self.binary.family
        paragraphs = []
        for flag in arguments.plan:
            name, _, path = flag.partition("=")
            if name == "-generate-config-out" and os.path.exists(path):
                paragraphs.append(
                    f"{self._title} has generated configuration and written it to {path}. Please review the "
                    "configuration and edit it as necessary before adding it to version control."
                )
        if arguments.out:
            quoted = json.dumps(arguments.out, ensure_ascii=False)
            paragraphs.append(f"Saved the plan to: {arguments.out}")
            paragraphs.append(
                f"To perform exactly these actions, run the following command to apply:\n    {program} apply {quoted}"
            )
        else:
            paragraphs.append(
                f"Note: You didn't use the -out option to save this plan, so {self._title} can't guarantee to take "
                f'exactly these actions if you run "{program} apply" now.'
            )
        _write(f"{self._code('90')}\n{'─' * width}{self._code('0')}\n")
        for paragraph in paragraphs:
            _write("\n" + "".join(_wrapped(line, width) + "\n" for line in paragraph.split("\n")))

    @property
    def _title(self) -> str:
        return self.binary.title.partition(" ")[0]

    def _code(self, number: str) -> str:
        return f"\x1b[{number}m" if self.colour else ""


def _wrapped(line: str, width: int) -> str:
    """The binary leaves an indented line whole."""
    return line if line.startswith(" ") else textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)


def _columns() -> int:
    try:
        return max(2, os.get_terminal_size(1).columns or _DEFAULT_COLUMNS)
    except OSError:
        return _DEFAULT_COLUMNS


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
