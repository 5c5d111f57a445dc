"""What becomes of the lock and the state when an apply is stopped, killed or cut off."""

import os
import signal
from contextlib import ExitStack

import pytest

from kl.core.api import holds, states
from kl.core.api.endpoint import OfState
from tests.support.processes import KL, wait_for
from tests.support.runs import (
    GATED,
    addresses,
    at_gate,
    every_family,
    every_style,
    holders,
    process_state,
    read_until,
)
from tests.support.server import Server
from tests.support.stack import resources

pytestmark = pytest.mark.any_protocol("hcl")


def kept_writes(stack):
    return stack.server.api.call(states.HEAD, OfState(stack.state)).kept_writes


@every_family
def test_a_cancelled_apply_saves_its_work_and_unlocks(make_stack, binary):
    stack = make_stack(GATED, binary=binary)
    with at_gate(stack) as process:
        process.terminate()
        output = process.communicate()[0]
    assert (process.returncode, "Two interrupts" in output) == (130, False)
    assert ("early" in addresses(stack), holders(stack)) == (True, [])


@every_family
@every_style
def test_after_kill_9_the_next_apply_proceeds_once_the_lease_ends(make_stack, binary, style):
    stack = make_stack(GATED, binary=binary, style=style)
    with at_gate(stack, "--lease=4s") as process:
        os.kill(process.binary_pid, signal.SIGSTOP)  # So that neither outlives the other and cleans up.
        os.killpg(process.pid, signal.SIGKILL)
        os.killpg(process.binary_pid, signal.SIGKILL)
    assert [holder.kind for holder in holders(stack)] == ["run"]
    stack.kl("apply", "--auto-approve", "--lock-timeout=1m")
    assert (stack.count(), holders(stack)) == (2, [])


def test_when_only_kl_is_killed_the_binary_stops_and_saves(make_stack):
    stack = make_stack(GATED)
    with at_gate(stack) as process:
        process.kill()
        wait_for(lambda: process_state(process.binary_pid) == "Z", "the binary to stop")
    assert "early" in addresses(stack)


def test_a_renewed_lease_holds_and_a_rival_is_shown_for_whom_it_waits(make_stack):
    first, second = make_stack(GATED), make_stack(GATED)
    with (
        at_gate(first, "--lease=5s", env={"CI_JOB_URL": "https://ci.example/jobs/9"}) as process,
        second.spawn(KL, "apply", "--auto-approve", "--lock-timeout=2m") as rival,
    ):
        assert "https://ci.example/jobs/9" in read_until(rival, "Waiting up to 2m")
        wait_for(lambda: holders(first)[0].age_seconds > 7, "more than one lease")
        first.write("go", "")
        assert "No changes" in rival.communicate()[0]
    assert (process.returncode, rival.returncode, first.count()) == (0, 0, 2)


def test_a_scoped_apply_that_waited_plans_again(make_stack):
    first, second = make_stack(GATED), make_stack(GATED)
    target = "--target=terraform_data.gated"
    with at_gate(first, target), second.spawn(KL, "apply", "--auto-approve", target, "--lock-timeout=2m") as rival:
        read_until(rival, "Waiting up to")
        first.write("go", "")
        assert "No changes" in rival.communicate()[0].partition("Planning again.")[2]
    assert (rival.returncode, first.count(), holders(first)) == (0, 2, [])


@every_family
def test_force_unlock_checks_the_id_and_the_late_write_is_kept(make_stack, binary):
    """Before its first write the binary reads the state again, and may then send the rival's in place of its own."""
    stack, rival = make_stack(GATED, binary=binary), make_stack(resources(1, "rival"), binary=binary)
    with at_gate(stack, "--lease=2m") as process:
        process.send_signal(signal.SIGSTOP)
        [holder] = rival.kl("state", "locks", "--state", stack.state, "--json").json["holders"]
        rival.kl("state", "force-unlock", "another-id", "--yes", expect=4)
        rival.kl("state", "force-unlock", holder["id"], input="no\n", expect=1)
        rival.kl("state", "force-unlock", holder["id"], input="yes\n")
        rival.tf("apply", "-auto-approve")
        stack.write("go", "")
        wait_for(lambda: process_state(process.binary_pid) == "Z", "the binary to end")
        process.send_signal(signal.SIGCONT)
        assert "kl state recover" in process.communicate()[0]
    assert process.returncode == 4
    assert (addresses(stack), kept_writes(stack)) == (["rival"], 1)
    rival.kl("state", "recover", "--accept", "latest", "--yes")
    assert addresses(stack) == ["early", "gated", "rival"]


def test_an_apply_whose_lock_is_forced_open_is_stopped(make_stack):
    stack = make_stack(GATED)
    with at_gate(stack, "--lease=5s") as process:
        stack.server.api.call(holds.FORCE_UNLOCK, holds.OfHold(stack.state, holders(stack)[0].id))
        assert "forced open" in process.communicate()[0]
    assert (process.returncode, stack.stored(), kept_writes(stack) > 0) == (4, None, True)


def test_an_apply_that_cannot_renew_is_stopped_and_its_work_stays_on_disk(make_stack, tmp_path):
    """By the cloud protocol the binary would go on retrying for minutes."""
    with Server(tmp_path / "own") as server:
        stack = make_stack(GATED, server=server, style="hcl")
        with at_gate(stack, "--lease=4s") as process:
            server.stop(signal.SIGKILL)
            assert "could not be renewed" in process.communicate()[0]
    assert process.returncode == 6
    assert '"early"' in (stack.directory / "errored.tfstate").read_text()


def test_an_outage_at_the_last_write_loses_nothing(make_stack, tmp_path):
    """By the cloud protocol the binary would go on retrying for minutes."""
    with Server(tmp_path / "own") as server, ExitStack() as applies:
        first = make_stack(GATED, name="first", server=server, style="hcl")
        whole, scoped = (
            make_stack(resources(1), name=name, server=server, style="hcl") for name in ("whole", "scoped")
        )
        for stack in (whole, scoped):
            stack.tf("apply", "-auto-approve")
            stack.write("gated.tf", GATED)
        flags = {first: [], whole: [], scoped: ["--target=terraform_data.gated"]}
        processes = [applies.enter_context(at_gate(stack, *flags[stack])) for stack in flags]
        server.stop(signal.SIGKILL)
        for stack in flags:
            stack.write("go", "")
        for process in processes:
            read_until(process, "The state is not saved yet")
        server.start()
        assert [process.wait() for process in processes] == [1, 1, 1]
        assert [(stack.count(), kept_writes(stack), holders(stack)) for stack in flags] == [
            (2, 0, []),
            (3, 0, []),
            (3, 0, []),
        ]
        first.write("more.tf", resources(1))
        assert "1 added" in first.kl("apply", "--auto-approve").stdout
