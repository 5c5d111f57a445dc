"""A passed-through command must add little time, and nearly all that it adds is spent importing."""

import pytest

from tests.support.stack import resources
from tests.support.stand_in import stand_in

SLOW_TO_LOAD = {"typer", "pygments", "tomlkit", "sqlalchemy", "kl.cli.main", "kl.run.job"}


@pytest.mark.parametrize("style", ["hcl", "cloud"])
def test_a_passed_through_command_loads_no_large_library(make_stack, style):
    stack = make_stack('terraform {\n  required_version = ">= 1.5"\n}\n' + resources(1), style=style)
    stack.tf("apply", "-auto-approve")
    stack.kl("iac", "which")  # The first command asks the binary for its version.
    env = {"PYTHONPROFILEIMPORTTIME": "1", "COVERAGE_PROCESS_START": None}
    for done in (stack.kl("validate", env=env), stack.kl("output", env=env), stand_in(stack, "show", env=env)):
        loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "kl.client.context" in loaded
        assert not SLOW_TO_LOAD & loaded
