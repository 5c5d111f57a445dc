"""Taking in a command's variables once, so that every step of the binary sees the same values."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from kl.client import var_files
from kl.config.encryption import key_variables
from kl.config.variables import declared_variables, strings_in_flags, without_value
from kl.errors import InvalidInputError
from kl.run import wiring
from kl.run.job import Job
from kl.terraform import prompt, variables
from kl.terraform.binaries.binary import Binary
from kl.terraform.planfile import SavedPlan

_FALSE = ("0", "f", "false")


@contextmanager
def captured(job: Job, *, plans: bool, needs_files: bool = False) -> Iterator[None]:
    """Inside, the files of variables can be read any number of times. A saved plan may need no automatic file."""
    directory = job.context.directory
    given = var_files.added_to(job.arguments, job.context) if plans or needs_files else job.arguments
    with (
        variables.automatic_pipes_repeatable(directory) if plans else nullcontext(),
        variables.Variables(given.variables).repeatable(directory) as flags,
    ):
        job.arguments = replace(given, variables=flags)
        job.context = job.context.with_variable_flags(flags)
        yield


def lacks_variables(job: Job, binary: Binary, saved: SavedPlan) -> bool:
    """Whether `[run] var_files` may give what a saved plan does not hold: ephemeral values, or those of its key."""
    if not job.context.settings.lists["var_files"].values:
        return False
    declared = declared_variables(job.context.directory, tofu=binary.reads_tofu_files)
    return saved.encrypted or any(each.ephemeral for each in declared.values())


def ask_for_missing(job: Job, binary: Binary, *, only: Callable[[str], bool] = bool) -> None:
    """Ask what the binary would ask, and put the answers into the context's environment as TF_VAR_ variables.

    Left to itself, the binary would ask in `plan` and keep the answer. A second plan would then ask again, and `apply`
    would lack ephemeral values and passphrases, which a plan does not hold.
    """
    context, arguments = job.context, job.arguments
    no_input = not arguments.input or context.environ.get("TF_INPUT", "").lower() in _FALSE
    if no_input or job.request.quiet or os.name != "posix":
        return
    for missing in without_value(context.directory, arguments.variables, context.environ, tofu=binary.reads_tofu_files):
        if not only(missing.name):
            continue
        descriptor = 2 if job.request.stdout_to_stderr else 1
        answer = prompt.ask(missing.name, missing.description, secret=missing.is_secret, descriptor=descriptor)
        if answer is None:
            job.arguments = replace(arguments, input=False)  # The binary names what is missing, and asks no more.
            return
        job.context = job.context.with_variables({f"TF_VAR_{missing.name}": answer})


def complete_for_saved_plan(job: Job, binary: Binary, saved: SavedPlan, path: Path) -> None:
    """A saved plan holds its variables, but an encrypted one cannot be opened without those that make its key."""
    if saved.encrypted:
        ask_for_missing(job, binary, only=key_variables(job.context.directory, job.context.environ).__contains__)
    elif job.arguments.variables and not binary.saved_plan_takes_variables:
        _check_beside_saved_plan(job, binary, wiring.for_show(job.context, binary).show(path, job.arguments.variables))


def _check_beside_saved_plan(job: Job, binary: Binary, plan_json: bytes) -> None:
    """For a release that refuses -var with a saved plan. The plan's values are applied, so no other may be given."""
    given = strings_in_flags(job.context.directory, job.arguments.variables)
    planned = json.loads(plan_json).get("variables") or {}
    for name, text in given.items():
        value = planned.get(name, {}).get("value")
        if isinstance(value, str | int | float) and _differs(text, value):
            raise InvalidInputError(
                f"The variable {name} is given another value than the saved plan has, and a plan cannot be changed.",
                "Plan again with that value, or leave -var and -var-file out.",
            )
    if not job.writes_encrypted(binary):
        job.context.warn(f"-var and -var-file change nothing: {binary.title} applies a saved plan as it is.")


def _differs(text: str, value: str | float) -> bool:
    return text != (value if isinstance(value, str) else json.dumps(value))
