"""Locks and writes in a protocol where only the token says whose they are."""

import base64
import json

import pytest

from kl.core.api import recovery, rules, run_tokens
from kl.core.api.endpoint import OfState
from kl.core.api.slices import Scope, Slice
from kl.core.names import StateName
from kl.core.workspaces import BASE_PATH
from kl.errors import LockedError, UnavailableError, WrongLockError
from kl.server.auth import tokens
from kl.server.services.cloud import documents, locks
from kl.server.store.uploads import Upload
from tests.server.auth.test_tokens import store  # noqa: F401
from tests.support.access import events, new_token
from tests.support.cloud import CloudClient
from tests.support.remote import block, document


@pytest.fixture
def ann(remote, tenant):
    remote.post(document(1, 1))
    return CloudClient(remote.server, remote.name, new_token(remote.server, "apply", tenant))


@pytest.fixture
def bob(remote, tenant):
    return CloudClient(remote.server, remote.name, new_token(remote.server, "apply", tenant))


def kept_serials(remote):
    return [write.serial for write in remote.api.call(recovery.KEPT, OfState(remote.name)).kept_writes]


def test_both_protocols_share_one_lock(remote, ann, bob):
    remote.lock()
    ann.lock(409)
    remote.unlock()
    ann.lock()
    ann.lock(409)
    remote.lock(expect=423)
    bob.unlock(423)
    bob.write(document(2, 5), 423)
    for _ in range(2):
        ann.write(document(2, 2))
    ann.unlock()
    assert (remote.get(), remote.head().version, remote.holders()) == (document(2, 2), 2, [])
    remote.soft_lock(reason="release freeze")
    assert "release freeze" in ann.lock(423).text


@pytest.mark.parametrize(
    ("content", "attributes", "status"),
    [
        (document(2, 9), {}, 402),
        (document(1, 2), {}, 409),
        (document(2, 1, lineage="other"), {}, 409),
        (b"{}", {}, 400),
        (document(2, 1), {"md5": "0" * 32}, 400),
    ],
    ids=["quota", "serial", "lineage", "no state", "md5"],
)
def test_a_refused_write_strands_no_lock(remote, ann, content, attributes, status):
    remote.server.limit(remote.name, hard=3)
    ann.lock()
    assert "param is missing" in ann.write(content, 422, state=None).text
    assert len(remote.holders()) == 1
    ann.write(content, status, **attributes)
    assert (remote.holders(), remote.get()) == ([], document(1, 1))
    assert len(kept_serials(remote)) == (status != 400)


def test_a_plan_token_that_tries_to_write_strands_no_lock(remote, tenant):
    planner = CloudClient(remote.server, remote.name, new_token(remote.server, "plan", tenant))
    remote.soft_lock()
    planner.lock()
    planner.write(document(1, 1), 403)
    assert remote.holders() == [("soft_lock", "soft")]


def test_an_apply_goes_on_after_a_refused_snapshot(remote, ann):
    remote.server.limit(remote.name, hard=3)
    ann.lock()
    ann.write(document(2, 5), 402)
    ann.write(document(3, 4), 402)
    assert kept_serials(remote) == [3]
    # A rule may refuse a lock, but not what has been built.
    remote.api.call(rules.SET_RULES, rules.SetRules(remote.name, require_approval=True))
    ann.write(document(4, 3))
    ann.write(document(5, 2))
    assert (remote.get(), kept_serials(remote), remote.holders()) == (document(5, 2), [], [])


def test_an_apply_that_lost_its_lock_cannot_overwrite_a_rival(remote, ann, bob):
    ann.lock()
    bob.request("POST", "actions/force-unlock")
    bob.lock()
    ann.write(document(2, 1, block("ann")), 423)
    bob.write(document(2, 1, block("bob")))
    bob.unlock()
    refusal = ann.write(document(3, 1, block("ann", 2)), 409)
    assert "kl state recover" in refusal.json()["errors"][0]["detail"]
    (kept,) = remote.api.call(recovery.KEPT, OfState(remote.name)).kept_writes
    assert remote.api.call(recovery.ACCEPT, recovery.Accept(remote.name, id=kept.id)).outcome == "merged"
    assert {each["name"] for each in json.loads(remote.get())["resources"]} == {"r", "ann", "bob"}
    assert len(events(remote.server, remote.name, action="lock.force_unlock")) == 1


def test_only_force_changes_the_lineage_and_it_passes_no_lock(remote, ann, bob):
    ann.lock()
    bob.write(document(1, 2, lineage="second"), 423, force=True)
    ann.write(document(1, 3, lineage="third"), force=True)
    ann.unlock()
    bob.write(document(1, 4, lineage="fourth"), force=True)
    assert (remote.head().lineage, remote.holders()) == ("fourth", [])


def test_the_outputs_role_gets_no_resource_and_no_secret(remote, tenant):
    outputs = {
        "id": {"value": "vpc-1", "type": "string"},
        "key": {"value": "hush", "type": "string", "sensitive": True},
    }
    content = json.dumps(json.loads(document(1, block("r", 1, "hush"))) | {"outputs": outputs}).encode()
    CloudClient(remote.server, remote.name).write(content, **{"json-state": base64.b64encode(b"unread").decode()})
    reader = CloudClient(remote.server, remote.name, new_token(remote.server, "outputs", tenant))
    seen = reader.request("GET", "state")
    assert (list(seen.json()["outputs"]), seen.json()["resources"]) == (["id"], [])
    assert "hush" not in seen.text


def test_a_lock_whose_reply_was_lost_ends_by_itself_and_one_that_is_read_under_stays(store):  # noqa: F811
    db, name = store.db, StateName.parse("acme/prod/app")
    caller = tokens.authenticate(db, store.token("ci"))
    locks.lock(db, caller, name, "", "1.15.5")
    with pytest.raises(UnavailableError):
        locks.lock(db, caller, name, "", "1.15.5")
    store.now += locks.UNCONFIRMED_SECONDS
    locks.lock(db, caller, name, "", "1.15.5")
    locks.note_read(db, caller, name)
    store.now += 600
    with pytest.raises(LockedError):
        locks.lock(db, caller, name, "", "1.15.5")


def test_a_binary_whose_lock_expired_before_its_first_read_cannot_overwrite_a_rival(store):  # noqa: F811
    db, name = store.db, StateName.parse("acme/prod/app")
    slow, rival = (tokens.authenticate(db, store.token(each)) for each in ("slow", "rival"))
    locks.lock(db, slow, name, "", "1.15.5")
    store.now += locks.UNCONFIRMED_SECONDS
    documents.write(db, rival, name, Upload(db, document(1, block("rival"))), force=False)
    with pytest.raises(WrongLockError) as refused:
        documents.write(db, slow, name, Upload(db, document(2, block("slow"))), force=False)
    assert "kept_write" in refused.value.details


def test_a_repeated_unlock_succeeds_and_leaves_the_next_lock(remote, ann, bob):
    ann.lock()
    ann.unlock()
    remote.lock("first")
    ann.unlock()
    remote.unlock("first")
    bob.lock()
    remote.unlock("first")
    remote.unlock("never held", 409)
    assert len(remote.holders()) == 1


def test_a_retried_download_of_a_slice_is_the_slice(remote):
    remote.post(document(1, block("a"), block("b")))
    cut = Slice("kl-slice-0123abcd", "main", 1, ["terraform_data.a"])
    remote.start("run", scope=Scope(cut, writes=["terraform_data.a"]))
    issued = remote.api.call(
        run_tokens.ISSUE, run_tokens.IssueRunToken(role="apply", states=[remote.name], run_id="run")
    )
    binary = CloudClient(remote.server, remote.name, issued.token)
    binary.lock()

    def lineages():
        found = binary.request("GET", "current-state-version").json()["data"]["attributes"]
        download = found["hosted-state-download-url"].rpartition("/")[2]
        return [binary.request("GET", download).json()["lineage"] for _ in range(2)]

    assert (lineages(), lineages()) == ([cut.lineage] * 2, ["main"] * 2)


def test_deleting_a_workspace_obeys_protect(remote, ann):
    remote.api.call(rules.SET_RULES, rules.SetRules(remote.name, protect=["terraform_data"]))
    for path in (
        f"{BASE_PATH}organizations/{remote.name.partition('/')[0]}/workspaces/app--prod",
        f"/v1/states/{remote.name}",
    ):
        reply = remote.server.http.delete(path)
        assert (reply.status_code, "kl state delete --override-rules" in reply.text) == (422, True)
    assert remote.get() == document(1, 1)
