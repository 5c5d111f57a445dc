"""`refresh`, which writes outside changes into the state without a question, where no later refresh finds them."""

from collections.abc import Sequence

from kl.client import commands, var_files
from kl.client.context import Context
from kl.drift.check import plan_quietly
from kl.errors import InterruptedRunError, KlError
from kl.run import outside_changes
from kl.terraform import command_line, runner
from kl.terraform.variables import automatic_pipes_repeatable


def execute(context: Context, words: Sequence[str]) -> int:
    """Run the command as it was typed, once the server has the changes that `kl drift` must go on reporting."""
    command = command_line.split(words)[1]
    if not (command_line.opens_backend(command) and context.our_backend):
        return commands.execute(context, words)
    with (
        runner.signals(),
        automatic_pipes_repeatable(context.directory),
        var_files.for_words(context, words) as (told, words),
    ):
        if not _remember(told, command_line.split(words)[1][1:]):
            context.warn("kl could not plan first, so `kl drift` will not report what this refresh records.")
        return commands.execute(context, words)


def _remember(context: Context, words: Sequence[str]) -> bool:
    given, others = command_line.variable_flags("refresh", words, context.environ)
    if given != context.variable_flags:
        return False  # TF_CLI_ARGS names a pipe, which only Terraform may read.
    selecting, _ = command_line.extract(others, ("target", "exclude", "target-file", "exclude-file", "parallelism"))
    try:
        plan = plan_quietly(context, [word for token in selecting for word in token.words])
        outside_changes.remember(context, plan)
    except InterruptedRunError:
        raise
    except KlError:
        return False  # A refresh can succeed where a plan fails, and gives its own message if it does not.
    return True
