"""The binaries on their own, with no kl, against `kl serve`."""

import json

import pytest

from tests.support import tools
from tests.support.remote import Remote
from tests.support.stack import STYLES, resources

APPLY = ("apply", "-auto-approve")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.every_release
@pytest.mark.parametrize("binary", tools.MATRIX)
def test_a_states_whole_life(make_stack, binary, style):
    stack = make_stack(binary=binary, style=style)
    remote, backend = Remote(stack.server, stack.state), stack.directory / "backend.tf"
    declared = backend.read_text()
    backend.unlink()
    stack.write("main.tf", resources(2))
    stack.tf(*APPLY)
    stack.write("backend.tf", declared)
    stack.init("-migrate-state", "-force-copy")
    assert stack.count() == 2
    earlier = stack.tf("state", "pull").stdout
    assert json.loads(earlier)["resources"] == stack.stored()["resources"]

    stack.write("main.tf", resources(3))
    assert "1 to add" in stack.tf("plan", "-out=plan.out").stdout
    stack.tf("apply", "plan.out")
    assert stack.count() == 3

    stack.write("earlier.tfstate", earlier)
    remote.lock("stranded")
    assert "stranded" in stack.tf("state", "push", "-force", "earlier.tfstate", expect=1).stderr
    stack.tf("force-unlock", "-force", "stranded")
    stack.tf("state", "push", "-force", "earlier.tfstate")
    assert stack.count() == 2

    stack.tf("destroy", "-auto-approve")
    assert (stack.count(), remote.holders(), remote.head().kept_writes) == (0, [], 0)


@pytest.mark.parametrize("binary", ["terraform-1.5.7", tools.TOFU])
def test_a_rival_is_told_who_holds_a_soft_lock(make_stack, binary):
    stack = make_stack(resources(1), binary=binary)
    remote = Remote(stack.server, stack.state)
    remote.soft_lock("release-7", who="ann@ci", reason="awaiting approval")
    told = " ".join(stack.tf(*APPLY, expect=1).stderr.split())
    assert all(part in told for part in ("release-7", "ann@ci", "awaiting approval", "expires"))
    stack.tf("plan")
    stack.tf("force-unlock", "-force", "release-7")
    assert remote.holders() == [("soft_lock", "release-7")]


def test_locks_pass_a_proxy_that_knows_only_post(make_stack, any_server):
    stack = make_stack(style="env", server=any_server)
    for verb in ("lock", "unlock"):
        stack.env[f"TF_HTTP_{verb.upper()}_ADDRESS"] = f"{any_server.url}/v1/state-{verb}/{stack.state}"
        stack.env[f"TF_HTTP_{verb.upper()}_METHOD"] = "POST"
    stack.env["TF_HTTP_UPDATE_METHOD"] = "PUT"
    stack.write("main.tf", resources(1))
    stack.init().tf(*APPLY)
    assert stack.count() == 1
    Remote(any_server, stack.state).lock("rival")
    assert "rival" in stack.tf("plan", expect=1).stderr
