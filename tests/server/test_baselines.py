"""Baselines through the API alone. `@b` reads the input of `@a`, and `@c` reads nothing."""

import json

import pytest

from kl.core.api import baselines, drift, states, unfinished
from kl.core.api.baselines import BlockKey, Compare, Converged, Instances, Record, Source
from kl.errors import ForbiddenError, InvalidInputError, WrongLockError
from tests.support.access import call_as, new_token, token_with
from tests.support.hcl_text import expand
from tests.support.processes import wait_for
from tests.support.remote import Remote, block, document
from tests.support.slices import Slices

A, B, C = expand("@a @b @c").split()
SOURCES = [Source(A, "input")]


def blocks(**keys):
    keys = {"a": b"a", "b": b"b", "c": b"c"} | keys
    return [BlockKey(expand(f"@{name}"), key, reads=0 if name == "b" else None) for name, key in keys.items() if key]


def record(remote, listed=None, *, age=0, checkout="", **fields):
    remote.start("recording")
    converged = Converged(listed or blocks(), SOURCES, **{"whole": True} | fields)
    remote.api.call(baselines.RECORD, Record(remote.name, "recording", converged, age, checkout))
    remote.end("recording")


def compare(remote, listed=None, **fields):
    return remote.api.call(baselines.COMPARE, Compare(remote.name, listed or blocks(), SOURCES, **fields))


def causes(remote, listed=None, **fields):
    return {each.address: each.cause for each in compare(remote, listed, **fields).differences}


def with_instance(row, **fields):
    return row | {"instances": [row["instances"][0] | fields]}


def test_a_block_differs_by_its_key_its_rows_or_the_attributes_that_it_reads(remote):
    a, b, c = block("a"), block("b"), block("c")
    remote.post(document(1, a, b, c))
    assert compare(remote).last is None
    record(remote)
    assert causes(remote) == {}
    assert causes(remote, blocks(a=b"edited", c=None, d=b"d")) == {A: "edited", C: "gone", expand("@d"): "new"}
    assert causes(remote, report_stored=[C]) == {C: "stored"}

    for serial, (rows, expected) in enumerate(
        [
            ([with_instance(a, sensitive_attributes=[], identity_schema_version=0), b, c], {}),
            ([with_instance(a, dependencies=[C]), b, c], {A: "unsettled"}),
            ([with_instance(a, attributes={"id": "other", "input": ""}), b, c], {A: "rows"}),
            ([block("a", value="other"), b, c], {A: "rows", B: "reads"}),
            ([with_instance(a, sensitive_attributes=[["input"]]), b, c], {A: "rows", B: "reads"}),
            ([b, with_instance(c, status="tainted")], {A: "rows", B: "reads", C: "rows"}),
            ([a, b, block("c", 2), block("empty", 0)], {C: "rows"}),
            ([a, b, c], {}),
        ],
        2,
    ):
        remote.post(json.dumps(json.loads(document(serial, *rows)), separators=(",", ":")))
        assert causes(remote) == expected, serial


def test_what_a_rollback_puts_back_differs_until_it_is_applied_again(remote):
    a, b, c = block("a"), block("b"), block("c")
    remote.post(document(1, a, b, c))
    record(remote)
    remote.post(document(2, block("a", value="half applied"), b))
    remote.api.call(states.REPLACE, states.Replace(remote.name, 2, "rollback"), document(3, a, b, c))
    assert causes(remote) == {A: "rows", C: "rows"}
    record(remote, blocks(b=None, c=None), whole=False)
    assert causes(remote) == {C: "rows"}
    record(remote)
    assert causes(remote) == {}


def test_only_a_live_apply_of_the_apply_role_records_and_no_key_is_given_out(server, tenant):
    remote = Remote(server, f"{tenant}/prod/app")
    secret = blocks(a=b"a weak password!")
    request = Record(remote.name, "run", Converged(secret, SOURCES, whole=True))
    with pytest.raises(WrongLockError):
        remote.api.call(baselines.RECORD, request)
    remote.start("run", "plan")
    with pytest.raises(InvalidInputError, match="Only an apply"):
        remote.api.call(baselines.RECORD, request)
    remote.end("run")
    remote.start("run")
    with pytest.raises(ForbiddenError):
        call_as(server, new_token(server, "plan", tenant), baselines.RECORD, request)
    remote.end("run")
    assert compare(remote).last is None

    named = []
    for each in (remote, remote.sibling("other")):
        secret[0].for_each = b"before"
        record(each, secret, instances=[Instances(b"before", {"k": b"1", "gone": b"1", "same": b"1"})])
        secret[0].for_each = b"after"
        (difference,) = compare(each, secret).differences
        named.append(difference.for_each)
    assert len({*named, b"before"}) == 3, "each state has its own salt"
    asked = baselines.CompareInstances(remote.name, named[0], {"k": b"2", "new": b"1", "same": b"1"})
    assert remote.api.call(baselines.COMPARE_INSTANCES, asked).keys == ["gone", "k", "new"]


def test_an_older_checkout_is_told_from_a_new_edit(server, tenant):
    remote = Remote(server, f"{tenant}/prod/app")

    def undone(listed, checkout):
        return [each.address for each in compare(remote, listed, checkout=checkout).differences if each.undoes]

    remote.post(document(1, block("a"), block("b"), block("c")))
    record(remote)
    remote.post(document(2, block("a"), block("b"), block("d")))
    record(remote, blocks(a=b"ann", c=None, d=b"d"), checkout="ann")
    assert undone(blocks(), "bob") == [A, C, expand("@d")]
    assert undone(blocks(a=b"newer", b=None, c=None), "ann") == []


def test_what_a_drift_check_found_differs_until_a_later_plan_has_refreshed_it(server, tenant):
    remote = Remote(server, f"{tenant}/prod/app")

    def check(status, addresses=None):
        remote.api.call(drift.RECORD, drift.DriftCheck(remote.name, status, addresses=addresses))
        return sorted(causes(remote))

    record(remote)
    assert check("drifted", [f'{A}["key"]', C]) == [A, C]
    assert check("failed") == [A, C]
    record(remote, age=3600)
    record(remote, refreshed=False)
    assert causes(remote) == {A: "drift", C: "drift"}
    record(remote, blocks(b=None, c=None), whole=False)
    assert causes(remote) == {C: "drift"}
    assert check("not_applied") == [A, B, C], "an older kl sends no addresses"
    assert check("clean") == []


def test_a_scoped_apply_does_not_record_over_what_another_writer_changed_meanwhile(remote):
    slices = Slices(remote.server, remote.name)
    slices.store({"@a": 1, "@b": 1, "@c": 1})
    record(remote)
    with slices.start("@a @b @c", writes="@b @c") as run:
        slices.apply("@a", {"@a": 2}, writes="@a")
        run.save({"@a": 1, "@b": 2, "@c": 2})
        with pytest.raises(InvalidInputError, match="only for what it holds"):
            remote.api.call(baselines.RECORD, Record(remote.name, run.id, Converged(blocks(), SOURCES, whole=True)))
        assert remote.api.call(baselines.RECORD, Record(remote.name, run.id, Converged(blocks(), SOURCES))).blocks == 1
    assert causes(remote) == {A: "rows", B: "rows"}


def test_a_remote_state_differs_unless_this_server_has_the_same_outputs_for_this_caller(server, tenant):
    remote, address = Remote(server, f"{tenant}/prod/app"), "data.terraform_remote_state.up"
    upstream = remote.sibling("network")
    upstream.post(document(1, outputs={"id": "one"}))

    def read(serial, backend, **config):
        outputs = {"value": {"id": "one"}, "type": ["object", {"id": "string"}]}
        attributes = {"backend": backend, "config": {"value": config}, "outputs": outputs}
        row = with_instance(block("up", mode="data", type="terraform_remote_state"), attributes=attributes)
        remote.post(document(serial, row))
        record(remote, [BlockKey(address, b"key")])

    def differs(token=server.token):
        request = Compare(remote.name, [BlockKey(address, b"key")], server_url=server.url)
        return [each.cause for each in call_as(server, token, baselines.COMPARE, request).differences] == ["upstream"]

    read(1, "s3", bucket="b")
    assert differs()
    read(2, "http", address=f"http://127.0.0.1:1/v1/states/{upstream.name}")
    assert differs()
    hostname = server.url.partition("://")[2]
    read(3, "remote", hostname=hostname, organization=tenant, workspaces={"name": "network--prod"})
    assert not differs()
    read(4, "http", address=f"{server.url}/v1/outputs/{upstream.name}")
    upstream.post(document(2, 3, outputs={"id": "one"}))
    assert not differs(token_with(server, f"plan:{remote.name}", f"outputs:{upstream.name}"))
    assert differs(token_with(server, f"plan:{remote.name}"))
    upstream.post(document(3, outputs={"id": "two"}))
    assert differs()


@pytest.mark.parametrize("sources", [[], [Source(parts=(0,))]])
def test_sources_that_do_not_fit_are_refused(server, tenant, sources):
    remote = Remote(server, f"{tenant}/prod/app")
    record(remote)
    with pytest.raises(InvalidInputError, match="source"):
        remote.api.call(baselines.COMPARE, Compare(remote.name, blocks(), sources))


@pytest.mark.parametrize(("end", "distrusted"), [("applied", {}), ("failed", {C: "rows"}), ("expired", {C: "rows"})])
def test_the_blocks_of_an_apply_that_did_not_succeed_differ(remote, end, distrusted):
    remote.post(document(1, block("a"), block("b"), block("c")))
    record(remote)
    remote.start(lease_seconds=2 if end == "expired" else 300)
    remote.api.call(unfinished.BEGIN, unfinished.BeginApply(remote.name, "run", [], blocks=[C]))
    assert causes(remote) == {}
    if end == "expired":
        wait_for(lambda: causes(remote))
    remote.end(applied=end == "applied")
    assert causes(remote) == distrusted
