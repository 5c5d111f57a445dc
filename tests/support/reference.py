"""Write docs/cli.md from the commands themselves."""

import re
from pathlib import Path

import typer

from kl.cli.commands import COMMANDS
from kl.cli.main import build_app

DOCS = Path(__file__).parents[2] / "docs"
OPENING = """# Command reference

`make reference` writes this page from the commands' own help. Every command takes `--chdir DIR`, and
`kl --install-completion` sets up your shell. The exit codes are in [Plan and apply](plan-and-apply.md#exit-codes).
"""
SHARED = ("--json", "--server", "--state", "--yes", "--terraform-bin", "--iac-version", "--data-dir", "--database-url")


def _cell(text):
    return " ".join(re.sub(r" <(list\[)?str\]?>$", "", text).split()).replace("|", "\\|")


def _table(rows):
    return "\n".join(["| Option | Meaning |", "|---|---|", *(f"| `{_cell(a)}` | {_cell(b)} |" for a, b in rows)])


def _command(name):
    command = typer.main.get_command(build_app([name]))
    for word in name.split():
        command = command.commands[word]
    context = command.context_class(command, info_name=f"kl {name}")
    records = [record for parameter in command.params if (record := parameter.get_help_record(context))]
    usage = " ".join([f"kl {name}", *command.collect_usage_pieces(context)]).replace("{", "").replace("}", "")
    return usage, " ".join(command.help.split()), records


def render():
    commands = {name: _command(name) for name in COMMANDS}
    everywhere = [record for _, _, records in commands.values() for record in records]
    shared = {}
    for flag in SHARED:
        uses = [record for record in everywhere if flag in record[0].replace(",", " ").split()]
        shared[max(uses, key=uses.count)] = flag
    parts = [OPENING + "\n## Shared options\n\n" + _table(shared)]
    for name, (usage, summary, records) in commands.items():
        parts += [f"## kl {name}", summary, f"    {usage}"]
        if own := [record for record in records if record not in shared]:
            parts.append(_table(own))
        if common := [f"`{shared[record]}`" for record in records if record in shared]:
            parts.append(f"Shared options: {', '.join(common)}.")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (DOCS / "cli.md").write_text(render())
