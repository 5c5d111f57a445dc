"""What a run token can do, in the hands of the binary and of a host that the binary sent it to."""

import json

import pytest

from kl.core.api import access, holds, run_tokens
from kl.core.api.endpoint import Role
from kl.core.api.run_tokens import LEASE_SECONDS, IssueRunToken, OfRunToken
from kl.core.api.slices import Scope, Slice
from kl.core.names import StateName
from kl.errors import ForbiddenError, UnauthenticatedError, WrongLockError
from kl.server.auth import run_tokens as issuer
from kl.server.auth import tokens
from kl.server.services import binary_requests
from kl.server.services.locking import runs, soft_locks
from kl.server.services.locking.locks import LockInfo
from tests.server.auth.test_tokens import DAY, HOUR, store  # noqa: F401
from tests.support.access import call_as, events, new_token, token_with
from tests.support.remote import Remote, block, document
from tests.support.routes import ROUTES, RULES, send

APP = StateName.parse("acme/prod/app")


def as_binary(remote, secret, method, content=None, **params):
    path = f"/v1/states/{remote.name}"
    return remote.server.http.request(method, path, content=content, params=params, auth=("kl", secret))


def lock_body(lock_id):
    return json.dumps({"ID": lock_id, "Operation": "OperationTypeApply"})


def test_it_reaches_only_the_binarys_routes(server, tenant):
    state = f"{tenant}/prod/app"
    secret = server.api.call(run_tokens.ISSUE, IssueRunToken(role=Role.ADMIN, states=[state])).token
    guarded = [key for key, rule in RULES.items() if rule[0]]
    refused = {key for key in guarded if send(server, secret, key, state).status_code == 403}
    assert {key for key in guarded if not ROUTES[key].takes_run_token} <= refused
    assert not any("/api/" in key or "/admin/" in key for key in set(guarded) - refused)


def test_a_host_that_is_sent_it_cannot_write_and_reads_only_outputs_of_other_states(remote):
    net = remote.sibling("net")
    net.post(document(1, block("db", 1, "hunter2"), outputs={"vpc": "vpc-1"}))
    remote.post(document(1, 1))
    remote.start("run")
    issued = remote.api.call(run_tokens.ISSUE, IssueRunToken(role=Role.APPLY, states=[remote.name], run_id="run"))
    secret = issued.token
    assert as_binary(remote, secret, "LOCK", lock_body("binary")).status_code == 200
    assert remote.holders() == [("run", "run")]

    attempts = [
        as_binary(remote, secret, "LOCK", lock_body("mine")),
        as_binary(remote, secret, "UNLOCK"),
        as_binary(remote, secret, "POST", document(2, 9)),
        as_binary(remote, secret, "POST", document(2, 9), ID="run"),
        as_binary(remote, issued.outputs_token, "POST", document(2, 9), ID="binary"),
        as_binary(net, secret, "LOCK", lock_body("mine")),
        as_binary(net, secret, "POST", document(2, 9)),
    ]
    assert [(reply.status_code, '"binary"' in reply.text) for reply in attempts] == [(403, False)] * len(attempts)
    seen = as_binary(net, secret, "GET")
    assert (seen.json()["outputs"]["vpc"]["value"], "hunter2" in seen.text) == ("vpc-1", False)
    assert "r0" not in as_binary(remote, issued.outputs_token, "GET").text

    assert as_binary(remote, secret, "POST", document(2, 2), ID="binary").status_code == 200
    assert (remote.head().resources, remote.head().kept_writes) == (2, 0)
    assert events(remote.server, remote.name, action="state.write")[-1].actor == "admin"
    remote.end("run")
    assert as_binary(remote, secret, "LOCK", lock_body("binary")).status_code == 409
    assert remote.holders() == [], "a LOCK that arrived after its run took a lock"
    remote.api.call(run_tokens.END, OfRunToken(issued.id))
    assert as_binary(net, secret, "GET").status_code == 401


def test_it_has_no_right_that_its_parent_lacks_and_ends_with_it(server, tenant):
    app = Remote(server, f"{tenant}/prod/app")
    net, vault = app.sibling("net"), app.sibling("vault", "ops")
    outputs = {"vpc": {"value": "vpc-1", "type": "string"}, "key": {"value": "k", "type": "string", "sensitive": True}}
    net.post(json.dumps(json.loads(document(1)) | {"outputs": outputs}))
    parent = token_with(server, f"plan:{app.name}", f"outputs:{tenant}/prod")
    issued = call_as(server, parent, run_tokens.ISSUE, IssueRunToken(role=Role.APPLY, prefix=tenant))
    assert as_binary(app, issued.token, "POST", document(1, 1)).status_code == 403
    assert list(as_binary(net, issued.outputs_token, "GET").json()["outputs"]) == ["vpc"]
    assert as_binary(vault, issued.outputs_token, "GET").status_code == 403
    assert call_as(server, new_token(server, "admin"), run_tokens.END, OfRunToken(issued.id)).refusals == []
    hints = [each.hint for each in call_as(server, parent, run_tokens.END, OfRunToken(issued.id)).refusals]
    needed = [f"apply:{app.name}", f"read:{net.name}", f"outputs:{vault.name}"]
    assert [hint.partition("--grant ")[2].rstrip("`.") for hint in hints] == needed

    app.start("theirs", "plan")
    with pytest.raises(WrongLockError):
        call_as(server, parent, run_tokens.ISSUE, IssueRunToken(states=[app.name], run_id="theirs"))
    secret = call_as(server, parent, run_tokens.ISSUE, IssueRunToken()).token
    assert as_binary(net, secret, "GET").status_code == 200
    server.api.call(access.REVOKE_TOKEN, access.Named(parent))
    assert as_binary(net, secret, "GET").status_code == 401


def test_the_binary_gets_the_slice_and_a_later_read_the_whole_state(remote):
    remote.post(document(1, block("a"), block("b"), outputs={"o": "text"}))
    cut = Slice("kl-slice-0123abcd", "main", 1, ["terraform_data.a"])
    remote.start("run", scope=Scope(cut, writes=["terraform_data.a"]))
    request = IssueRunToken(role=Role.APPLY, states=[remote.name], run_id="run")
    secret = remote.api.call(run_tokens.ISSUE, request).token
    lineages = [as_binary(remote, secret, "GET").json()["lineage"]]
    as_binary(remote, secret, "LOCK", lock_body("binary")).raise_for_status()
    lineages += [as_binary(remote, secret, "GET").json()["lineage"] for _ in range(2)]
    assert lineages == [cut.lineage, cut.lineage, "main"]
    assert as_binary(remote, secret, "GET", run="run").json()["lineage"] == cut.lineage, "the backend's own retry"
    snapshot = document(2, block("a", 3), lineage=cut.lineage)
    as_binary(remote, secret, "POST", snapshot, ID="binary").raise_for_status()
    assert remote.head().resources == 4


def test_without_renewal_it_lasts_only_for_the_write_of_a_binary_that_holds_the_lock(store):  # noqa: F811
    db = store.db
    parent = tokens.authenticate(db, store.token("ci", seconds=30 * DAY))
    request = IssueRunToken(role=Role.APPLY, states=[str(APP)])
    idle, renewed, writing = (issuer.issue(db, parent, request) for _ in range(3))
    info = LockInfo("binary", "OperationTypeApply")
    binary_requests.lock(db, issuer.authenticate(db, writing.token), APP, info, None, None)
    store.now += LEASE_SECONDS - 1
    issuer.renew(db, parent, renewed.id)
    store.now += 1
    assert issuer.authenticate(db, renewed.token).can(Role.READ, "acme/prod/net")
    for secret in (idle.token, writing.outputs_token):
        with pytest.raises(UnauthenticatedError):
            issuer.authenticate(db, secret)

    store.now += DAY
    orphan = issuer.authenticate(db, writing.token)
    assert not orphan.can(Role.OUTPUTS, "acme/prod/net")
    binary_requests.write(db, orphan, APP, document(1, 1), bytes(16), "binary")
    with pytest.raises(ForbiddenError):
        binary_requests.read(db, orphan, APP)
    binary_requests.unlock(db, orphan, APP, info)
    with pytest.raises(UnauthenticatedError):
        issuer.authenticate(db, writing.token)


def test_a_token_that_expires_in_a_plan_can_finish_it_and_release_its_soft_lock(store):  # noqa: F811
    db, secret = store.db, store.token("job")
    caller = tokens.authenticate(db, secret)
    soft_locks.take(db, caller, APP, holds.TakeSoftLock(str(APP), "pr-1", for_plan=True))
    runs.start(db, caller, APP, holds.StartRun(str(APP), "run", "plan", lease_seconds=2 * HOUR))
    assert store.grant(secret, after=HOUR + 1) == ("apply", str(APP))
    runs.end(db, tokens.authenticate(db, secret), APP, holds.EndRun(str(APP), "run"))
    assert store.grant(secret) is None
    releasing = tokens.authenticate(db, secret, releasing_soft_lock=True)
    assert soft_locks.release(db, releasing, APP, holds.ReleaseSoftLock(str(APP), "pr-1", for_plan=True)).released
    with pytest.raises(UnauthenticatedError):
        tokens.authenticate(db, secret, releasing_soft_lock=True)
