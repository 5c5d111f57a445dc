"""`kl state mv --to-state`, with the binaries as the judge."""

import pytest

from tests.support import tools

MODULE = 'variable "n" {}\nresource "terraform_data" "x" {\n  count = 2\n  input = var.n\n}\noutput "n" { value = 2 }\n'
STAYS = 'resource "terraform_data" "base" { input = "b" }\n'
CALL = 'module "%s" {\n  source = "./m"\n  for_each = toset(["a", "b"])\n  n = %s\n}\n'
AROUND = """
variable "suffix" { default = "" }
output "count" { value = length(module.db) }
moved {
  from = module.old
  to   = module.db
}
"""


@pytest.mark.parametrize("release", tools.LATEST)
def test_once_the_code_has_moved_too_both_plans_are_empty(make_stack, release):
    source, target = make_stack(binary=release), make_stack(name="db", binary=release)
    for stack in source, target:
        stack.write("m/main.tf", MODULE)
    source.write("main.tf", STAYS + CALL % ("db", '"${terraform_data.base.input}${var.suffix}"') + AROUND)
    source.init().kl("apply", "-auto-approve")

    command = ("state", "mv", "module.db", "module.main", "--to-state", target.state)
    assert "--yes" in source.kl(*command, expect=1).stderr
    assert target.stored() is None
    shown = source.kl(*command, "--yes").stdout
    for line in (
        f"mv to {target.state}, a new state",
        '> module.db["a"].terraform_data.x[0] -> module.main["a"].terraform_data.x[0]',
        f"Move module.db (main.tf:2) to the configuration of {target.state}, as module.main.",
        "It uses var.suffix.",
        "Remove the blocks that name it: moved at main.tf:10.",
        "It depends on what stays: terraform_data.base.",
        "What stays depends on it: output.count.",
    ):
        assert line in shown
    assert source.kl(*command, "--yes", "--json").json["applied"] is False
    assert "mv-in" in source.kl("state", "history", "--state", target.state).stdout
    assert source.kl("plan", "--changed", "--json").json["counts"]["create"] == 4

    source.write("main.tf", STAYS + 'output "count" { value = 2 }\n')
    target.write("main.tf", CALL % ("main", '"b"'))
    for stack in source, target:
        stack.init().tf("plan", "-detailed-exitcode")

    # Objects that arrive without their code must not hide behind the baseline.
    target.kl("apply", "-auto-approve")
    moved = target.kl("state", "mv", "terraform_data.base", "--state", source.state, *command[-2:], "--yes", "--json")
    assert moved.json["next_plan"][0].startswith("Move the code of terraform_data.base")
    assert moved.json["to"]["version"] == moved.json["to"]["previous_version"] + 1
    target.kl("plan", "--changed", "-detailed-exitcode", expect=2)
