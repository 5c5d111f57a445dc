"""Lists, status and history."""

import json

import pytest

from kl.client.api import Api
from kl.core.api import drift, inspect, states
from kl.core.api.endpoint import OfState
from kl.core.api.inspect import FindResources, ListStates, ListVersions, Search
from kl.errors import ForbiddenError, NotFoundError, UsageError
from kl.state.stored import read_pages
from tests.support.access import new_token
from tests.support.documents import document, mark, output, thing
from tests.support.remote import encrypted
from tests.support.stored import put


def listed(api, **fields):
    return [state.state_name for state in read_pages(api, inspect.STATES, ListStates(**fields), 0).items]


def history(remote, **fields):
    return remote.api.call(inspect.HISTORY, ListVersions(state_name=remote.name, **fields))


def changes(remote, **fields):
    return {
        entry.version: [" ".join(filter(None, (c.action, c.previous_address, c.address))) for c in entry.changes]
        for entry in history(remote, **fields).items
    }


def test_the_list_pages_by_whole_segments_and_hides_deleted_states(any_server, tenant):
    names, api = [f"{tenant}/{name}" for name in ("dev/B", "dev/a", "dev/a/b", "dev2/a")], any_server.api
    for name in names:
        put(any_server, name)
    first = api.call(inspect.STATES, ListStates(prefix=tenant, limit=2))
    assert [state.state_name for state in first.items] == names[:2]
    assert listed(api, prefix=tenant, cursor=first.next_cursor) == names[2:]
    api.call(states.DELETE, states.Delete(names[0], 1))
    assert listed(api, prefix=f"{tenant}/dev") == names[1:3]
    assert listed(api, prefix=f"{tenant}/dev", deleted=True) == names[:3]


def test_status_counts_locks_and_shows_the_last_drift_check(remote):
    remote.lock()
    data = document(thing("module.m[0].t.a"), thing("module.m[1].t.a"), thing("t.b"), thing("data.t.c"))
    remote.post(data, "one")
    remote.unlock()
    remote.soft_lock()
    remote.api.call(drift.RECORD, drift.DriftCheck(remote.name, "drifted", 1))
    found = remote.api.call(inspect.STATUS, OfState(remote.name))
    assert (found.resources, found.size, found.versions, found.locks) == (3, len(data), 1, 1)
    assert found.locked_seconds > 0
    assert [(unit.address, unit.resources) for unit in found.largest] == [("module.m", 2), ("t.b", 1)]
    assert ([holder.id for holder in found.held_by], found.drift.status) == (["soft"], "drifted")


def test_a_state_whose_first_write_was_refused_is_visible(remote):
    with pytest.raises(NotFoundError):
        remote.api.call(inspect.STATUS, OfState(remote.name))
    remote.server.limit(remote.name, hard=0)
    remote.post(document(thing("t.a")), expect=402)
    found = remote.api.call(inspect.STATUS, OfState(remote.name))
    assert (found.version, found.kept_writes, found.updated_at) == (0, 1, None)
    assert listed(remote.api, prefix=remote.name) == [remote.name]


def test_history_by_block_and_by_address(remote):
    first, second = thing("t.a[0]", id="x"), thing("t.a[1]", id="y")
    put(remote.server, remote.name, first, second, thing("t.ab"))
    put(remote.server, remote.name, first, thing("t.a[1]", id="y", v=2), thing("t.ab"), outputs={"o": output("1")})
    put(remote.server, remote.name, thing("module.m.t.b", id="x"), thing("t.a[1]", id="y", v=2))
    assert changes(remote) == {
        3: ["removed output.o", "removed t.ab", "added module.m.t.b", "changed t.a"],
        2: ["added output.o", "changed t.a"],
        1: ["added t.a", "added t.ab"],
    }
    assert changes(remote, address="t.a[0]") == {3: ["moved t.a[0] module.m.t.b"], 1: ["added t.a[0]"]}
    assert changes(remote, address="module.m") == {3: ["moved t.a[0] module.m.t.b"], 1: ["added t.a[0]"]}
    assert changes(remote, address="output.o") == {3: ["removed output.o"], 2: ["added output.o"]}
    page = history(remote, address="t.a", limit=1)
    assert list(changes(remote, address="t.a", cursor=page.next_cursor)) == [2, 1]
    assert list(changes(remote, serial=2)) == [2]


def test_another_binary_s_layout_is_no_change(remote):
    remote.post(document(thing("t.a"), thing("t.b", v=1)))
    compact = json.loads(document(thing("t.a"), thing("t.b", v=2), serial=2)) | {"terraform_version": "1.11.5"}
    remote.post(json.dumps(compact))
    assert changes(remote)[2] == ["changed t.b"]


def test_turning_encryption_on_is_not_a_removal(remote):
    remote.post(document(thing("t.a")))
    remote.post(encrypted(2, "lineage-1"))
    assert [entry.counts is None for entry in history(remote).items] == [True, False]
    assert list(changes(remote, address="t.a")) == [1]
    assert "encrypted" in history(remote, address="t.a").notes[0]


def test_a_bad_cursor_is_wrong_usage(remote):
    with pytest.raises(UsageError):
        history(remote, cursor="9" * 30)
    with pytest.raises(UsageError):
        remote.api.call(inspect.QUERY, FindResources(cursor="2"))


def test_a_token_learns_nothing_outside_its_prefix(any_server, tenant):
    mine, other = f"{tenant}/prod/app", f"{tenant}/prod2/app"
    for name in mine, other:
        put(any_server, name, thing("t.a", mark("v"), v="planted"))
    any_server.http.post(f"/v1/states/{tenant}/prod2/sealed", content=encrypted(1)).raise_for_status()
    with Api(any_server.url, new_token(any_server, "read", f"{tenant}/prod")) as api:
        for endpoint in inspect.STATES, inspect.QUERY, inspect.SECRETS:
            for fields, expected in ({}, [mine]), ({"prefix": tenant}, [mine]), ({"prefix": other}, []):
                page = api.call(endpoint, endpoint.request(**fields))
                assert ([item.state_name for item in page.items], page.notes, page.next_cursor) == (expected, [], None)
        assert api.call(inspect.QUERY, FindResources(cursor=f"{other}:1:0:0")).items == []
        for name in other, f"{tenant}/prod2/absent":
            requests = OfState(name), ListVersions(state_name=name), FindResources(state=name), Search(state=name)
            for call in zip((inspect.STATUS, inspect.HISTORY, inspect.QUERY, inspect.SECRETS), requests, strict=True):
                with pytest.raises(ForbiddenError):
                    api.call(*call)
