"""Holding a state and its headroom from plan to apply."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kl.core.api import quota
from kl.core.api.endpoint import OfState
from tests.support.processes import KL
from tests.support.remote import Remote, document
from tests.support.runs import every_family, every_style, holders, read_until
from tests.support.server import Server
from tests.support.stack import resources

pytestmark = pytest.mark.any_protocol("cloud")

GITHUB = {"GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": "acme/infra", "GITHUB_RUN_ID": "42"}


def held(stack):
    return [(holder.kind, holder.id) for holder in holders(stack)]


@every_family
@every_style
def test_a_soft_locked_plan_shuts_rivals_out_and_applies_from_another_checkout(make_stack, binary, style):
    first = make_stack(resources(2), binary=binary, style=style)
    second = make_stack(resources(1, "rival"), binary=binary, style=style)
    plan = first.directory.parent / "plan.out"
    first.kl("plan", "--out", plan, "--soft-lock-id", "pr-7", "--reason", "awaiting review", env=GITHUB)

    told = second.kl("apply", "--auto-approve", expect=4).stderr
    assert all(part in told for part in ("pr-7", "awaiting review", "https://git.example/acme/infra/actions/runs/42"))
    assert "awaiting review" in second.tf("apply", "-auto-approve", expect=1).output
    second.write("pushed.tfstate", json.dumps({"version": 4, "serial": 1, "lineage": "other", "resources": []}))
    assert "awaiting review" in second.tf("state", "push", "pushed.tfstate", expect=1).output
    assert first.stored() is None

    second.write("main.tf", resources(2))
    second.kl("apply", plan)
    assert (second.count(), held(second)) == (2, [])

    first.kl("plan", "--destroy", "--out", plan, "--soft-lock-id", "pr 8/&é")
    assert held(first) == [("soft_lock", "pr 8/&é")]
    second.tf("apply", plan)
    assert (second.count(), held(second)) == (0, [])


@every_family
@every_style
def test_of_two_plans_for_the_same_room_exactly_one_is_admitted(make_stack, server, tenant, binary, style):
    stacks = [make_stack(resources(6), name=name, binary=binary, style=style) for name in "ab"]
    server.limit(f"{tenant}/prod", hard=10)
    with ThreadPoolExecutor(2) as pool:
        codes = list(pool.map(lambda stack: stack.kl("plan", "--soft-lock-id=pr", expect=None).returncode, stacks))
    assert sorted(codes) == [0, 3]
    assert [held(stack) for stack in stacks] == [[] if code else [("soft_lock", "pr")] for code in codes]
    assert server.api.call(quota.REMAINING, OfState(stacks[0].state)).environment.reserved == 6


def test_planning_again_replaces_the_plans_own_reservation(make_stack, tenant):
    stack = make_stack(resources(6))
    stack.server.limit(f"{tenant}/prod", hard=10)
    stack.kl("plan", "--soft-lock-id=pr")
    stack.write("main.tf", resources(8))
    stack.kl("plan", "--soft-lock-id=pr")
    assert stack.server.api.call(quota.REMAINING, OfState(stack.state)).environment.reserved == 8
    stack.kl("apply", "--soft-lock-id=pr", "--auto-approve")
    assert (stack.count(), held(stack)) == (8, [])


def test_a_second_plan_that_is_refused_leaves_the_first_protected(make_stack, server):
    stack = make_stack(resources(2, "a") + resources(9, "b"))
    server.limit(stack.state, hard=5)
    stack.kl("plan", "--out=first", "--soft-lock-id=pr", "--target=terraform_data.a")
    stack.kl("plan", "--soft-lock-id=pr", "--target=terraform_data.b", expect=3)
    [soft_lock] = holders(stack)
    assert (soft_lock.writes, Remote(server, stack.state).remaining().state.reserved) == (["terraform_data.a"], 2)
    Remote(server, stack.state).lock(operation="OperationTypePlan")
    stack.kl("plan", "--soft-lock-id=pr", expect=4)
    assert ("soft_lock", "pr") in held(stack)


@pytest.mark.parametrize(("config", "code"), [("", 0), ('output "o" { value = var.missing }', 1)])
def test_a_plan_with_no_changes_or_an_error_holds_nothing(make_stack, config, code):
    stack = make_stack("")
    stack.write("main.tf", config)
    stack.kl("plan", "--soft-lock-id=pr", "--detailed-exitcode", expect=code)
    assert held(stack) == []


def test_a_rival_may_plan_but_not_take_the_lock_or_end_it(make_stack):
    stack = make_stack(resources(1))
    stack.kl("plan", "--soft-lock-id=first")
    stack.kl("plan")
    assert "Warning" not in stack.kl("plan", "--soft-lock-id=second", expect=4).stderr
    stack.kl("state", "unlock", "second", expect=4)
    assert held(stack) == [("soft_lock", "first")]


def test_a_lock_taken_by_hand_lasts_until_it_is_unlocked(make_stack):
    stack = make_stack(resources(1))
    taken = stack.kl("state", "lock", "freeze", "--ttl", "2h", "--reason", "[red]audit[/]", "--json").json
    assert taken["reason"] == "[red]audit[/]"
    stack.kl("apply", "--auto-approve", "--soft-lock-id", "freeze")
    stack.kl("plan", "--soft-lock-id", "freeze")
    [row] = [line for line in stack.kl("state", "locks").stdout.splitlines() if stack.state in line]
    assert all(part in row for part in ("soft lock", "freeze", "[red]audit[/]"))
    assert "kl state unlock" in stack.kl("state", "force-unlock", "freeze", "--yes", expect=4).stderr
    assert stack.kl("state", "unlock", "freeze", "--json").json["released"]["id"] == "freeze"
    assert stack.kl("state", "unlock", "freeze", "--json").json["released"] is None


def test_an_apply_that_took_its_own_soft_lock_lets_go_when_declined(make_stack):
    stack = make_stack(resources(1))
    stack.kl("apply", "--soft-lock-id=job", "--soft-lock-ttl=1h", input="no\n", expect=1)
    assert held(stack) == []


def test_a_rival_waits_for_a_soft_lock_to_expire_and_the_plan_is_then_stale(make_stack):
    stack = make_stack(resources(1))
    stack.kl("plan", "--out=plan.out", "--soft-lock-id=pr", "--soft-lock-ttl=8s")
    stack.kl("apply", "--auto-approve", "--lock-timeout=1m")
    stack.kl("apply", "plan.out", expect=5)


def test_a_plan_that_waited_for_the_last_plans_apply_takes_the_soft_lock_anew(make_stack, server):
    stack = make_stack(resources(1))
    earlier = Remote(server, stack.state)
    earlier.soft_lock("pr", for_plan=True)
    earlier.lock(soft_lock_id="pr")
    earlier.post(document(1), "one")
    with stack.spawn(KL, "plan", "--out=plan.out", "--soft-lock-id=pr", "--lock-timeout=1m") as process:
        read_until(process, "Waiting up to")
        earlier.unlock()
        output = process.communicate()[0]
    assert (process.returncode, held(stack)) == (0, [("soft_lock", "pr")]), output


def test_a_soft_lock_survives_a_server_restart(make_stack, tmp_path):
    """Only by the http backend can a plain binary apply under a soft lock."""
    with Server(tmp_path / "own") as server:
        stack = make_stack(resources(1), server=server, style="hcl")
        stack.kl("plan", "--out=plan.out", "--soft-lock-id=pr")
        server.stop()
        server.start()
        stack.tf("apply", "-auto-approve", expect=1)
        stack.tf("apply", "plan.out")
        assert (stack.count(), held(stack)) == (1, [])
