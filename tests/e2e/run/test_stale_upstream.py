"""A saved plan, applied after a stack that it reads has changed."""

import pytest

from tests.support import tools
from tests.support.access import token_with
from tests.support.hcl_text import block, call, expand, output, r, write_files
from tests.support.remote import Remote, document
from tests.support.runs import encryption

UP = "data.terraform_remote_state.up.outputs"


def reading(backend, config):
    return block('data "terraform_remote_state" "up"', backend=f'"{backend}"', config=config)


@pytest.mark.parametrize(
    ("source", "binary"),
    [
        ("server", tools.TERRAFORM),
        ("file", tools.TOFU),
        pytest.param("encrypted", tools.TOFU, marks=pytest.mark.exhaustive),
    ],
)
def test_it_is_stale_only_if_an_output_that_it_uses_has_changed(make_stack, server, tenant, source, binary):
    stack, net, serials = make_stack(binary=binary), Remote(server, f"{tenant}/prod/net"), iter(range(1, 99))

    def publish(**outputs):
        state = document(next(serials), outputs=outputs)
        (stack.directory / "net.json").write_bytes(state) if source == "file" else net.post(state)

    read = reading("http", f'{{ address = "{server.url}/v1/outputs/{net.name}" }}')
    read = reading("local", '{ path = "net.json" }') if source == "file" else read
    child = read + block("locals", net=UP) + r("a", '[local.net.id, try(local.net.later, "none")]')
    write_files(stack.directory, {"main.tf": call("app"), "m/main.tf": child})
    if source == "encrypted":
        stack.env["TF_ENCRYPTION"] = encryption("plan")
    publish(id="one", unused="a")
    stack.init().kl("plan", "--out=saved")

    for outputs, named in [({"id": "two"}, "id"), ({}, "id"), ({"id": "one", "later": "x"}, "later")]:
        publish(unused="a", **outputs)
        assert f"outputs that it uses: {named}." in stack.kl("apply", "saved", expect=5).stderr
    assert stack.count() == 0
    publish(id="one", unused="b", other="c")
    assert "Warning" not in stack.kl("apply", "saved").stderr
    assert stack.count() == 1


def test_a_targeted_plan_counts_only_what_it_read_and_a_job_without_access_is_refused(make_stack, server, tenant):
    net = Remote(server, f"{tenant}/prod/net")
    net.post(document(1, outputs={"id": "one"}))
    read = reading("http", f'{{ address = "{server.address(net.name)}" }}')
    stack = make_stack(read + r("a", f"{UP}.id") + r("b") + output("o", f"{UP}.id"))
    stack.kl("apply", "--auto-approve")
    stack.tf("plan", "-out=plain", expand("-target=@a"), expand("-replace=@a"))
    net.post(document(2, outputs={"id": "two"}))
    stack.kl("apply", "plain", "--summary=summary.md", expect=5)
    assert "is stale" in (stack.directory / "summary.md").read_text()

    stack.tf("plan", "-out=plain", expand("-target=@b"), expand("-replace=@b"))
    stack.kl("apply", "plain")

    stack.kl("plan", "--out=saved")
    narrow = {"TF_HTTP_PASSWORD": token_with(server, f"apply:{stack.state}")}
    assert f"cannot read {net.name}" in stack.kl("apply", "saved", env=narrow, expect=6).stderr
