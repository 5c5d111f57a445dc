"""Write docs/cli.md, the index of commands, from their own help."""

import re
from pathlib import Path

import typer

from kl.cli.commands import COMMANDS, GROUPS
from kl.cli.main import build_app

DOCS = Path(__file__).parents[2] / "docs"
OPENING = """# Commands

`kl COMMAND --help` lists a command's options, and every command takes `--chdir DIR`. `make reference` writes this page.

| Command | Job |
|---|---|
"""


def _row(name):
    if name in GROUPS:
        members = [f"`{command.split()[1]}`" for command in COMMANDS if command.startswith(f"{name} ")]
        return f"| `kl {name}` | {GROUPS[name].removesuffix('.')}: {', '.join(members)} |\n"
    summary = typer.main.get_command(build_app([name])).commands[name].help
    first_sentence = re.split(r"\.(?: |$)", " ".join(summary.split()))[0]
    return f"| `kl {name}` | {first_sentence} |\n"


def render():
    return OPENING + "".join(map(_row, dict.fromkeys(command.split()[0] for command in COMMANDS)))


if __name__ == "__main__":
    (DOCS / "cli.md").write_text(render())
