"""Which of Terraform's own commands `kl` passes through. Every command loads this, so it imports next to nothing."""

from kl.cli import chdir
from kl.errors import UsageError
from kl.terraform import command_line

COMMANDS = (
    *("console", "fmt", "get", "graph", "import", "metadata", "modules", "output", "providers"),
    *("refresh", "show", "taint", "test", "untaint", "validate", "workspace"),
    *("state pull", "state push", "state replace-provider", "state show"),
)


def is_wanted(args: list[str]) -> bool:
    """Whether these arguments of `kl` name one of the binary's own commands."""
    try:
        _, words = chdir.split(args)
    except UsageError:
        return False
    return " ".join(words[:1]) in COMMANDS or command_line.name(words) in COMMANDS
