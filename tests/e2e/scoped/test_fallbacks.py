"""Where a slice cannot be shown safe, the run is plain `-target`, and one line says why."""

import pytest

from tests.support import tools
from tests.support.hcl_text import call, r, write_files
from tests.support.runs import addresses, encryption

TARGET = "--target=terraform_data.a"


def reasons(done):
    return [line for line in done.stderr.splitlines() if line.startswith("Not sliced, because")]


def test_the_scope_is_shown_with_what_it_pulled_in_and_what_a_file_cannot_tell(make_stack):
    stack = make_stack(r("base") + r("other"))
    stack.write("x.tf", r("a", "@base.id"))
    shown = stack.kl("plan", "-f", "x.tf").stderr
    assert "Scope: terraform_data.a\n  with terraform_data.base (needed by terraform_data.a)\n" in shown
    assert "cannot see a block that was deleted from x.tf" in shown


def test_no_slice_runs_plain_target_and_its_plan_suits_the_bare_binary(make_stack):
    stack = make_stack(r("other"))
    stack.write("x.tf", r("a"))
    done = stack.kl("plan", "--file=x.tf", "--no-slice", "--out=plan.out", "--json")
    assert (done.json["scope"]["sliced"], reasons(done)) == (False, [])
    stack.tf("apply", "plan.out")
    assert addresses(stack) == ["a"]


@pytest.mark.parametrize(
    ("args", "text", "reason", "code"),
    [
        (["-refresh-only"], "", "-refresh-only needs the whole state", 0),
        (["-generate-config-out=new.tf"], "", "-generate-config-out needs the whole state", 0),
        ([], 'resource "terraform_data" "b" {\n  input = \n}\n', "x.tf cannot be parsed near line", 1),
        (["--target=module.m"], 'module "m" {\n  source = "./m"\n}\n', "The module m is not installed", 1),
    ],
)
def test_the_reason_takes_one_line_and_the_binary_has_the_last_word(make_stack, args, text, reason, code):
    stack = make_stack(r("a"))
    stack.write("x.tf", text)
    done = stack.kl("plan", TARGET, *args, expect=code)
    (line,) = reasons(done)
    assert reason in line
    assert ("failed to plan" in done.stderr) == bool(code)


def test_a_cut_to_one_instance_does_not_hide_that_a_for_each_is_a_list(make_stack):
    stack = make_stack()
    write_files(stack.directory, {"main.tf": call("m", for_each='["a", "b"]'), "m/main.tf": r("a")})
    done = stack.init().kl("plan", '--target=module.m["a"]', expect=1)
    assert "Invalid for_each argument" in done.stderr


def test_a_plan_without_a_lock_is_sliced_when_it_can_be_and_never_refused(make_stack):
    stack = make_stack(r("a"))
    assert stack.kl("plan", TARGET, "-lock=false", "--json").json["scope"]["sliced"]
    lock = {"ID": "someone", "Operation": "OperationTypeApply"}
    stack.server.http.request("LOCK", f"/v1/states/{stack.state}", json=lock).raise_for_status()
    stack.kl("plan", TARGET, expect=4)
    assert "-lock=false" in reasons(stack.kl("plan", TARGET, "-lock=false"))[0]


def test_an_encrypted_state_is_never_sliced_not_even_before_its_first_write(make_stack):
    stack = make_stack(binary=tools.TOFU)
    stack.env["TF_ENCRYPTION"] = encryption("state")
    stack.write("main.tf", r("a") + r("b"))
    stack.init()
    for target, reason in [(TARGET, "encryption is on"), ("--target=terraform_data.b", "the state is encrypted")]:
        (line,) = reasons(stack.kl("apply", "--auto-approve", target))
        assert reason in line
    assert "encrypted_data" in stack.stored()
    stack.tf("plan", "-detailed-exitcode")


def test_encryption_set_in_the_code_counts_too(make_stack):
    stack = make_stack(f"terraform {{\nencryption {{{encryption('state')}}}\n}}\n" + r("a"), binary=tools.TOFU)
    assert "encryption is on" in reasons(stack.kl("plan", TARGET))[0]


def test_file_works_on_any_backend(make_stack):
    stack = make_stack()
    stack.write("backend.tf", r("other"))
    stack.write("x.tf", r("a"))
    changes = stack.kl("apply", "--auto-approve", "--file=x.tf", "--json").json["changes"]
    assert [change["address"] for change in changes] == ["terraform_data.a"]
