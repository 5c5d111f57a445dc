"""Saved scoped plans: what leaves them good, what makes them stale, and what they hold."""

import shutil

import pytest

from tests.support.hcl_text import expand, r, write_files
from tests.support.runs import addresses, every_family, holders
from tests.support.stack import STYLES


def plan(stack, name, *args, **options):
    return stack.kl("plan", expand(f"--target=@{name}"), f"--out={name}.plan", "--json", *args, **options)


def apply(stack, name, **options):
    return stack.kl("apply", "--auto-approve", expand(f"--target=@{name}"), **options)


def applied(make_stack, config, **options):
    stack = make_stack(config, **options)
    stack.tf("apply", "-auto-approve")
    return stack


def refused_as_stale(stack, name, culprit):
    before = stack.stored()
    done = stack.kl("apply", f"{name}.plan", expect=5)
    assert expand(culprit) in done.stderr
    assert (stack.stored(), holders(stack)) == (before, [])


def files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@every_family
@pytest.mark.any_protocol("cloud")
def test_a_saved_plan_applies_elsewhere_after_unrelated_applies_and_only_once(make_stack, binary):
    stack = applied(make_stack, r("base", 1), binary=binary)
    stack.write("more.tf", r("a", "@base.id") + r("b", "@base.id") + r("c"))
    assert plan(stack, "a").json["scope"]["reads"] == ["terraform_data.base"]
    apply(stack, "b")
    stack.tf("apply", "-auto-approve", expand("-target=@c"))
    elsewhere = make_stack(r("base", 1), binary=binary)
    shutil.copy(stack.directory / "a.plan", elsewhere.directory)
    elsewhere.kl("apply", "a.plan")
    stack.tf("plan", "-detailed-exitcode")
    refused_as_stale(stack, "a", "applied already")


@every_family
@pytest.mark.parametrize("style", STYLES)
def test_the_directory_is_left_alone_and_the_bare_binary_cannot_apply_the_plan(make_stack, binary, style):
    stack = applied(make_stack, r("old"), binary=binary, style=style)
    stack.write("more.tf", r("a", 1, 'provisioner "local-exec" { command = "touch built" }'))
    state, before = stack.stored(), files(stack.directory)
    assert plan(stack, "a").json["scope"]["sliced"]
    stack.tf("apply", "a.plan", expect=1)
    after = files(stack.directory)
    del after[stack.directory / "a.plan"]
    assert (after, stack.stored(), holders(stack)) == (before, state, [])


@every_family
def test_the_bare_binary_cannot_apply_the_plan_to_an_empty_state_either(make_stack, binary):
    stack = make_stack(r("a"), binary=binary, style="env")
    plan(stack, "a")
    stack.tf("apply", "a.plan", expect=1)
    assert stack.stored() is None


@every_family
def test_write_skew_is_stopped(make_stack, binary):
    """Each plan copies the other's resource. Applying both would swap the values, which no order of runs does."""
    stack = applied(make_stack, r("a", 1) + r("b", 2), binary=binary)
    write_files(stack.directory, r("a", "@b.output") + r("b", 2))
    plan(stack, "a")
    write_files(stack.directory, r("a", 1) + r("b", "@a.output"))
    plan(stack, "b")
    stack.kl("apply", "a.plan")
    refused_as_stale(stack, "b", "@a")


@every_family
def test_a_new_dependent_makes_a_saved_destroy_stale(make_stack, binary):
    stack = applied(make_stack, r("x"), binary=binary)
    plan(stack, "x", "-destroy")
    stack.write("more.tf", r("y", "@x.id"))
    apply(stack, "y")
    refused_as_stale(stack, "x", "@y")
    assert "2 destroyed" in stack.kl("destroy", "--auto-approve", expand("--target=@x")).output


@every_family
def test_a_plan_relies_on_a_block_having_no_instance(make_stack, binary):
    stack = make_stack(r("a", "@none[*].id") + r("none", count=0), binary=binary)
    plan(stack, "a")
    write_files(stack.directory, r("none", count=1))
    apply(stack, "none")
    refused_as_stale(stack, "a", "@none")


@every_family
@pytest.mark.any_protocol("cloud")
def test_a_soft_lock_on_a_scoped_plan_holds_only_its_scope(make_stack, binary):
    stack = make_stack(r("a") + r("b"), binary=binary)
    plan(stack, "a", "--soft-lock-id=job-1")
    assert [(holder.id, holder.writes) for holder in holders(stack)] == [("job-1", ["terraform_data.a"])]
    assert "job-1" in apply(stack, "a", expect=4).stderr
    assert "job-1" in stack.tf("apply", "-auto-approve", expect=1).stderr
    apply(stack, "b")
    stack.kl("apply", "a.plan")
    assert (addresses(stack), holders(stack)) == (["a", "b"], [])


@every_family
@pytest.mark.any_protocol("cloud")
def test_quota_counts_the_whole_state_and_what_scoped_plans_reserve(make_stack, binary):
    stack = applied(make_stack, r("old", count=4), binary=binary)
    stack.server.limit(stack.state, hard=10)
    stack.write("more.tf", r("a", count=4) + r("b", count=3) + r("c", count=2))
    level = plan(stack, "a", "--soft-lock-id=job-1").json["quota"]["state"]
    assert (level["current"], level["planned_delta"], level["projected"]) == (4, 4, 8)
    apply(stack, "b", expect=3)
    apply(stack, "c")
    stack.kl("apply", "a.plan")
    assert (stack.count(), holders(stack)) == (10, [])


@every_family
def test_a_failed_apply_records_what_it_built_and_uses_up_its_plan(make_stack, binary):
    failing = 'provisioner "local-exec" { command = "false" }'
    stack = make_stack(r("base") + r("a", "@base.id", failing), binary=binary)
    plan(stack, "a")
    stack.kl("apply", "a.plan", expect=1)
    statuses = {row["name"]: row["instances"][0].get("status") for row in stack.stored()["resources"]}
    assert statuses == {"a": "tainted", "base": None}
    refused_as_stale(stack, "a", "applied already")


def test_a_scoped_destroy_holds_what_its_targets_depend_on(make_stack):
    stack = applied(make_stack, r("base", 1) + r("x", "@base.id") + r("apart"))
    assert plan(stack, "x", "-destroy", "--soft-lock-id=job-1").json["scope"]["reads"] == ["terraform_data.base"]
    write_files(stack.directory, r("base", 2) + r("x", "@base.id") + r("apart", 2))
    assert "job-1" in apply(stack, "base", expect=4).stderr
    apply(stack, "apart")
