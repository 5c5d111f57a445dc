"""A gateway loses the reply to a request that the server has carried out, and the binary retries."""

import copy

import pytest

from tests.support import tools
from tests.support.gateway import prefix_proxy
from tests.support.remote import Remote
from tests.support.stack import resources


@pytest.mark.parametrize("style", ["hcl", "cloud"])
def test_a_scoped_apply_outlasts_a_lost_reply_to_each_read_and_unlock(make_stack, server, style):
    locks, after_lock, lost = [], [], []
    # Behind an http backend the plan is made again, and that second one is left in peace.
    spared = 2 if style == "hcl" else None

    def loses_reply(method, path):
        if method == "LOCK" or path.endswith("/actions/lock"):
            locks.append(path)
            after_lock[:] = [] if len(locks) == spared else ["unlock", "read"]
        is_read = method == "GET" and ("/v1/states/" in path or "/state?" in path)
        step = "read" if is_read else "unlock" if method == "UNLOCK" or path.endswith("/unlock") else None
        if step in after_lock:
            after_lock.remove(step)
            lost.append(step)
            return True
        return False

    direct = make_stack(resources(1, "a"))
    direct.kl("apply", "--auto-approve")
    with prefix_proxy(server, "", loses_reply) as url:
        gateway = copy.copy(server)
        gateway.url = url
        stack = make_stack(resources(1, "a") + resources(1, "b"), style=style, server=gateway)
        stack.kl("apply", "--auto-approve", "--target", "terraform_data.b")
    assert (lost, stack.count()) == (["read", "unlock"] * 2, 2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("binary", [tools.TERRAFORM, tools.TOFU])
def test_a_plain_apply_outlasts_a_lost_reply_to_its_cloud_lock(make_stack, server, binary):
    lost = []

    def loses_reply(_, path):
        if path.endswith("/actions/lock") and not lost:
            lost.append(path)
            return True
        return False

    with prefix_proxy(server, "", loses_reply) as url:
        gateway = copy.copy(server)
        gateway.url = url
        stack = make_stack(resources(1), style="cloud", server=gateway, binary=binary)
        stack.tf("apply", "-auto-approve")
    assert (len(lost), stack.count(), Remote(server, stack.state).holders()) == (1, 1, [])
