from kl.core.api import drift, inspect
from kl.core.api.endpoint import OfState
from tests.support.access import events, new_token
from tests.support.console import Console
from tests.support.remote import document


def last_check(remote):
    return remote.api.call(inspect.STATUS, OfState(remote.name)).drift


def test_the_last_check_stands_and_needs_no_lock(remote):
    other = remote.sibling("other")
    for each in (remote, other):
        each.post(document(1, 1))
    remote.lock()
    remote.api.call(drift.RECORD, drift.DriftCheck(remote.name, "drifted", 2, 1))
    first = last_check(remote)
    remote.api.call(drift.RECORD, drift.DriftCheck(remote.name, "clean"))
    second = last_check(remote)
    assert (first.status, second.status, last_check(other)) == ("drifted", "clean", None)
    assert second.checked_at > first.checked_at


def test_a_check_makes_no_state(remote):
    remote.api.call(drift.RECORD, drift.DriftCheck(remote.name, "not_applied", 0, 3))
    remote.request("GET", 404)
    remote.post(document(1, 3))
    assert last_check(remote).status == "not_applied"


def test_the_overview_forgets_the_drift_of_a_deleted_state(remote, tenant):
    remote.post(document(1, 1))
    remote.api.call(drift.RECORD, drift.DriftCheck(remote.name, "drifted", 1))
    with Console(remote.server, new_token(remote.server, "read", tenant)) as console:
        assert "has drifted" in console.get("").text
        remote.request("DELETE", 200)
        assert "has drifted" not in console.get("").text


def test_unaccepted_changes_are_kept_unless_their_check_overlapped_an_apply(remote, tenant):
    def update(version, *names, ended=()):
        changes = [drift.UnacceptedChange("t.a", name, "id") for name in names]
        remote.api.call(drift.UPDATE_UNACCEPTED, drift.UpdateUnaccepted(remote.name, version, changes, list(ended)))
        return [each.attribute for each in remote.api.call(drift.UNACCEPTED, OfState(remote.name)).changes]

    remote.post(document(1, 1))
    assert update(0, "early") == []
    assert update(1, "size", "tags") == ["size", "tags"]
    assert update(1, ended=[("t.a", "size")]) == ["tags"]
    remote.lock()
    assert update(1, "during", ended=[("t.a", "tags")]) == ["tags"]
    assert update(None, "by_the_apply") == ["tags", "by_the_apply"]
    remote.api.call(drift.ACCEPT, drift.AcceptChanges(remote.name, [("t.a", "tags")]))
    assert update(None) == ["by_the_apply"]
    assert [each.detail["addresses"] for each in events(remote.server, tenant, action="drift.accept")] == [["t.a"]]
