"""Write docs/cli.md, the index of commands, from the table that `kl --help` prints."""

from pathlib import Path

from kl.cli.commands import COMMANDS, SECTIONS

DOCS = Path(__file__).parents[2] / "docs"
OPENING = """# Commands

`kl COMMAND --help` gives a command's options and examples. Every command takes `--chdir DIR`, and every flag takes one
dash or two. `make reference` writes this page.
"""


def _entry(name, summary):
    members = [f"`{command.split()[1]}`" for command in COMMANDS if command.startswith(f"{name} ")]
    return f"- `kl {name}`: {summary}" + (f"\n  Subcommands: {', '.join(members)}.\n" if members else "\n")


def render():
    sections = [
        f"## {heading}\n\n" + "".join(_entry(name, summary) for name, summary in commands.items())
        for heading, commands in SECTIONS.items()
    ]
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    (DOCS / "cli.md").write_text(render())
