"""Scoped applies beside each other and beside plain ones. Gate files prove what overlaps."""

import os
import signal
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import tools
from tests.support.hcl_text import block, expand, output, r, write_files
from tests.support.processes import KL, wait_for
from tests.support.runs import addresses, every_family, holders, process_state, read_until

pytestmark = pytest.mark.any_protocol("hcl")

APPLY = (KL, "apply", "--auto-approve")


def gate(name):
    """A provisioner that leaves NAME.started, with the binary's pid, and waits for the file `go`."""
    wait = "for turn in $(seq 600); do [ -e go ] && break; sleep 0.2; done"
    return block('provisioner "local-exec"', command=f'"echo $PPID > {name}.pid; mv {name}.pid {name}.started; {wait}"')


def target(name):
    return expand(f"--target=@{name}")


@contextmanager
def running(stack, *command):
    with stack.spawn(*command) as process:
        try:
            yield process
        finally:
            stack.write("go", "")


def await_gate(stack, process, name):
    started = stack.directory / f"{name}.started"
    wait_for(lambda: started.exists() or process.poll() is not None, f"the gate of {name}", seconds=120)
    assert started.exists(), process.stdout.read()
    return int(started.read_text())


def finish(process):
    text = process.communicate()[0]
    assert process.returncode == 0, text
    return text


@every_family
def test_eight_disjoint_applies_from_one_directory_overlap_and_leave_a_clean_plan(make_stack, binary):
    stack, names = make_stack(r("base", 1), binary=binary), [f"r{number}" for number in range(8)]
    stack.tf("apply", "-auto-approve")
    stack.write("more.tf", "".join(r(name, "@base.id", gate(name)) + output(name, f"@{name}.id") for name in names))
    with ExitStack() as all_:
        processes = [all_.enter_context(running(stack, *APPLY, target(name))) for name in names]
        for name, process in zip(names, processes, strict=True):
            await_gate(stack, process, name)
        assert sorted(holder.writes for holder in holders(stack)) == [[f"output.{n}", expand(f"@{n}")] for n in names]
        stack.write("go", "")
        for process in processes:
            finish(process)
    assert (addresses(stack), stack.stored()["serial"], holders(stack)) == (["base", *names], 9, [])
    stack.tf("plan", "-detailed-exitcode")


@every_family
def test_a_clash_exits_4_or_waits_and_then_plans_again(make_stack, binary):
    stack = make_stack(r("a", 1, gate("a")) + r("b", "@a.id"), binary=binary)
    with running(stack, *APPLY, target("a")) as first:
        await_gate(stack, first, "a")
        (holder,) = holders(stack)
        refusal = stack.kl("apply", "--auto-approve", target("b"), expect=4).stderr.rpartition("Error")[2]
        assert all(word in refusal for word in (holder.id, holder.who, "terraform_data.a")), refusal
        with running(stack, *APPLY, target("b"), "--lock-timeout=2m") as second:
            assert holder.who in read_until(second, "Waiting").splitlines()[-1]
            stack.write("go", "")
            # Its first plan would have created `a` a second time.
            assert "Apply complete! Resources: 1 added" in finish(second)
        finish(first)
    stack.tf("plan", "-detailed-exitcode")


@every_family
def test_a_racing_plain_apply_is_refused_or_served_next_and_loses_nothing(make_stack, binary):
    stack = make_stack(r("a", 1, gate("a")) + r("b") + r("c"), binary=binary)
    with running(stack, *APPLY, target("a")) as scoped:
        await_gate(stack, scoped, "a")
        assert holders(stack)[0].who in stack.tf("apply", "-auto-approve", expect=1).stderr
        with running(stack, stack.binary, "apply", "-auto-approve", "-no-color", "-lock-timeout=2m") as plain:
            assert "waiter" in [holder.kind for holder in wait_for(lambda: holders(stack)[1:])]
            # Disjoint from `a`, and refused only so that a stream of such runs cannot starve the plain one.
            stack.kl("apply", "--auto-approve", target("b"), expect=4)
            stack.write("go", "")
            finish(scoped)
            assert "Resources: 2 added" in finish(plain)
    assert addresses(stack) == ["a", "b", "c"]
    stack.tf("plan", "-detailed-exitcode")


def test_a_plain_apply_keeps_scoped_ones_out_until_it_ends(make_stack):
    stack = make_stack(r("a", 1, gate("a")) + r("b"))
    with running(stack, stack.binary, "apply", "-auto-approve", expand("-target=@a")) as plain:
        await_gate(stack, plain, "a")
        with running(stack, *APPLY, target("b"), "--lock-timeout=2m") as scoped:
            read_until(scoped, "Waiting")
            stack.write("go", "")
            finish(plain)
            finish(scoped)
    assert addresses(stack) == ["a", "b"]


@pytest.mark.exhaustive
def test_kill_9_in_mid_apply_keeps_the_merged_snapshot_and_frees_the_scope_with_the_lease(make_stack):
    """A binary posts its first snapshot after 20 s, so both families share the wait."""
    slow = r("slow", "@early.id", block('provisioner "local-exec"', command='"sleep 21"'))
    config = r("early") + slow + r("last", "@slow.id", gate("last")) + r("other")
    stacks = [make_stack(config, binary=binary, name=binary) for binary in tools.LATEST]
    with ExitStack() as all_:
        processes = [all_.enter_context(running(stack, *APPLY, target("last"), "--lease=8s")) for stack in stacks]
        for stack in stacks:
            stack.kl("apply", "--auto-approve", target("other"))
        for stack, process in zip(stacks, processes, strict=True):
            binary_pid = await_gate(stack, process, "last")
            os.kill(process.pid, signal.SIGSTOP)  # So that neither reacts to the other's death.
            os.kill(binary_pid, signal.SIGKILL)
            process.kill()
            assert addresses(stack) == ["early", "other", "slow"]
    for stack in stacks:
        assert "Resources: 1 added" in stack.kl("apply", "--auto-approve", target("last"), "--lock-timeout=2m").output
        stack.tf("plan", "-detailed-exitcode")


@every_family
def test_the_write_of_a_run_that_lost_its_lock_is_kept_and_merges_on_recovery(make_stack, binary):
    stack = make_stack(r("old"), binary=binary)
    stack.tf("apply", "-auto-approve")
    write_files(stack.directory, {"more.tf": r("a", 1, gate("a")) + r("b")})
    with running(stack, *APPLY, target("a")) as loser:
        binary_pid = await_gate(stack, loser, "a")
        os.kill(loser.pid, signal.SIGSTOP)  # It must not notice, or it would interrupt the binary.
        try:
            stack.kl("state", "force-unlock", holders(stack)[0].id, "--yes")
            stack.kl("apply", "--auto-approve", target("b"))
            stack.write("go", "")
            wait_for(lambda: process_state(binary_pid) == "Z", "the binary to end")
        finally:
            os.kill(loser.pid, signal.SIGCONT)
        assert "kl state recover" in loser.communicate()[0]
    assert (loser.returncode != 0, addresses(stack)) == (True, ["b", "old"])
    # That file holds the slice only.
    stack.tf("state", "push", "-force", "errored.tfstate", expect=1)
    assert addresses(stack) == ["b", "old"]
    stack.kl("state", "recover", "--accept", "latest", "--yes")
    assert addresses(stack) == ["a", "b", "old"]
    stack.tf("plan", "-detailed-exitcode")
