"""Running a stack through kl-terraform or kl-tofu."""

import re
from pathlib import Path

from tests.support.processes import KL, run


def program(release):
    return Path(KL).with_name(f"kl-{release.partition('-')[0]}")


def stand_in(stack, *args, env=None, cwd=None, **options):
    return run([program(stack.release), *args], cwd=cwd or stack.directory, env=stack.env | (env or {}), **options)


def without_timing(text):
    """The binary's output, less what depends on the machine's speed."""
    lines = r".*((Acquiring|Releasing) state lock|: Still \w+\.\.\. ).*\n"
    return re.sub(rf'{lines}|after \d+s|"@timestamp":"[^"]*"|"elapsed_seconds":\d+', "", text)
