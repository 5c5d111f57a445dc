"""Queueing and sending, to receivers on loopback."""

import re
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from kl.core.api import drift, webhooks
from kl.core.api.access import Named
from kl.core.api.endpoint import Empty, Role
from kl.core.api.grants import Grant
from kl.errors import ForbiddenError, InvalidInputError, NotFoundError
from kl.server.caller import Caller
from kl.server.db import engines, keys
from kl.server.db.database import Database
from kl.server.services.webhooks import delivery, registry, sending
from kl.server.services.webhooks.messages import NEEDS_A_PERSON
from kl.server.store import audit, webhook_queue
from kl.server.store.audit_actions import ACTIONS
from tests.support.access import call_as, new_token, token_with
from tests.support.certificates import self_signed
from tests.support.processes import free_port, wait_for
from tests.support.remote import Remote, block, document
from tests.support.server import Server
from tests.support.upkeep import database_files, reveals, sql
from tests.support.webhooks import Receiver, kill_during_deliveries

OPERATOR = Caller.operator("operator")


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


def test_wanted_events_arrive_signed_and_with_no_values(remote, tenant, receiver):
    server = remote.server
    added = receiver.subscribe(server, f"{tenant}/prod", "kept", "*.force_unlock", "drift.check:drifted")
    for each in (remote.sibling("app", "prod2"), remote):
        each.post(document(1, block("r", 1, "hush"), outputs={"o": "hush"}))
        each.post(document(1, block("r", 2, "hush")), expect=409)
    remote.lock()
    remote.request("UNLOCK")
    for status in ("clean", "drifted"):
        server.api.call(drift.RECORD, drift.DriftCheck(remote.name, status))
    messages = receiver.messages(3)
    assert [(m["type"], m["data"]["path"]) for m in messages] == [
        (action, remote.name) for action in ("kept.add", "lock.force_unlock", "drift.check")
    ]
    assert (messages[2]["data"]["detail"]["status"], messages[0]["data"]["actor"]) == ("drifted", "admin")
    assert "hush" not in str(messages)
    assert len(server.api.call(webhooks.DELIVERIES, webhooks.ListDeliveries(name=added.id)).items) == 3
    server.api.call(webhooks.REMOVE, Named(added.id))


def test_slack_gets_what_needs_a_person_and_names_stay_text(server, tenant, receiver):
    remote = Remote(server, f"{tenant}/prod/app")
    receiver.subscribe(server, tenant, format="slack")
    remote.lock(who="<!channel> & <https://evil.invalid|*click*>")
    remote.request("UNLOCK")
    (message,) = receiver.messages(1)
    assert message["text"].startswith(f"{remote.name}: A lock was forced open.\n")
    assert "&lt;!channel&gt; &amp; &lt;https" in message["text"]
    assert "<" not in str(message)
    assert (message["mrkdwn"], message["blocks"][0]["text"]["type"]) == (False, "plain_text")


def test_a_receiver_that_hangs_delays_no_write_and_no_other_webhook(remote, tenant, receiver):
    release = threading.Event()
    with Receiver() as hanging:
        hanging.answer = lambda _: release.wait(60) and 200
        slow = hanging.subscribe(remote.server, tenant, "state.write", name="slow")
        receiver.subscribe(remote.server, tenant, "state.write")
        remote.post(document(1, 1))
        hanging.messages(1)
        remote.post(document(2, 1))
        assert len(receiver.messages(2)) == 2
        assert remote.api.call(webhooks.REMOVE, Named(slow.id)).pending == 2
        release.set()


def test_backoff_giving_up_and_trying_again(database_url, receiver):
    now = 1000.0
    with Database(engines.parse_url(database_url), clock=lambda: now) as db:
        added = registry.add(db, OPERATOR, webhooks.AddWebhook("hook", receiver.url, ["kept.add"]))
        receiver.secret, receiver.answer = added.secret, lambda _: 500
        with suppress(ZeroDivisionError), db.writing() as tx:
            audit.record(tx, OPERATOR, "kept.add", "a/b/rolled-back")
            _ = 1 / 0
        with db.writing() as tx:
            audit.record(tx, OPERATOR, "kept.add", "a/b/c")

        def attempt():
            assert delivery.due_webhooks(db, 10) == [added.id]
            delivery.deliver(db, added.id)
            assert delivery.due_webhooks(db, 10) == []
            (only,) = registry.list_deliveries(db, OPERATOR, webhooks.ListDeliveries(name="hook")).items
            return only

        for pause in (2, 10, 30, 120, 600, 1800, 3600, 3600):
            assert attempt().next_attempt_at.timestamp() == now + pause
            now += pause
        now += delivery.GIVE_UP_SECONDS
        last = attempt()
        assert (last.status, last.attempts, last.result) == ("failed", 9, "answered 500")

        # A replica that died with the lease keeps others away until it runs out.
        receiver.answer = lambda _: 204
        assert registry.retry(db, OPERATOR, "hook").pending == 1
        sql(database_url, f"UPDATE webhooks SET busy_until = {now + delivery.LEASE_SECONDS}")
        delivery.deliver(db, added.id)
        assert len(receiver.received) == 9
        now += delivery.LEASE_SECONDS
        assert attempt().status == "delivered"
    assert len(receiver.messages()) == 10
    assert {each.headers["webhook-id"] for each in receiver.received} == {last.id}


def queue(db, *paths):
    with db.writing() as tx:
        for path in paths:
            audit.record(tx, OPERATOR, "kept.add", path)


@pytest.mark.parametrize(
    ("status", "retry_after", "pause"),
    [
        (429, "60", 60),
        (503, " 5 ", 5),
        (429, "soon", 10),
        (429, "9" * 400, 3600),
        (429, "Fri, 31 Dec 2999 23:59:59 GMT", 3600),
    ],
    ids=["seconds", "503", "nonsense", "huge", "date"],
)
def test_a_receiver_that_asks_for_a_pause_is_left_alone(tmp_path, receiver, status, retry_after, pause):
    def overloaded(handler):
        handler.send_response(status)
        handler.send_header("Retry-After", retry_after)
        handler.end_headers()

    now = 1000.0
    with Database(engines.sqlite_url(tmp_path), clock=lambda: now) as db:
        added = registry.add(db, OPERATOR, webhooks.AddWebhook("hook", receiver.url, ["kept.add"]))
        receiver.answer = overloaded
        queue(db, "a/b/1", "a/b/2", "a/b/3")
        delivery.deliver(db, added.id)
        now += pause - 1
        delivery.deliver(db, added.id)
        assert len(receiver.received) == 1
        now, receiver.answer = now + 1, lambda _: 200
        delivery.deliver(db, added.id)
        assert registry.listed(db, OPERATOR)[0].pending == 0


def test_refused_events_hold_no_other_back(tmp_path, receiver):
    now = 1000.0
    with Database(engines.sqlite_url(tmp_path), clock=lambda: now) as db:
        added = registry.add(db, OPERATOR, webhooks.AddWebhook("hook", receiver.url, ["kept.add"]))
        receiver.answer = lambda _: 200 if b"urgent" in receiver.received[-1].body else 400
        queue(db, *["a/b/refused"] * 20, "a/b/urgent")
        delivery.deliver(db, added.id)
        assert registry.listed(db, OPERATOR)[0].pending == 20
        now += 5
        queue(db, "a/b/urgent")
        delivery.deliver(db, added.id)
        assert b"urgent" in receiver.received[21].body


def test_a_restored_backup_sends_nothing_again_until_asked(tmp_path, user, receiver):
    with Database(engines.sqlite_url(tmp_path / "old")) as db:
        added = registry.add(db, OPERATOR, webhooks.AddWebhook("hook", receiver.url, ["kept.add"]))
        queue(db, "a/b/c")
    user.kl("server", "backup", "copy.klb", "--data-dir", tmp_path / "old")
    assert "kl webhook retry" in user.kl("server", "restore", "copy.klb", "--data-dir", tmp_path / "new").stderr
    with Database(engines.sqlite_url(tmp_path / "new")) as db:
        assert delivery.due_webhooks(db, 10) == []
        registry.retry(db, OPERATOR, "hook")
        assert delivery.due_webhooks(db, 10) == [added.id]


def test_a_pattern_must_match_an_action_that_the_server_records(server, tenant, receiver):
    for pattern in ("kept.ad", "kep", "drift.check:drift", "Kept.*"):
        with pytest.raises(InvalidInputError, match="matches none"):
            receiver.subscribe(server, tenant, pattern)
    source = "".join(path.read_text() for path in Path(audit.__file__).parents[1].rglob("*.py"))
    recorded = re.findall(r'(?:audit|record\w*|end_hold|resolve)\((?:\s*[\w.]+,)*\s*"([a-z_]+\.[a-z_]+)"', source)
    assert len(recorded) > 30
    assert {*recorded} <= {*ACTIONS}
    assert all(map(webhook_queue.can_match, NEEDS_A_PERSON))


def test_what_counts_as_not_delivered(receiver, tmp_path):
    def post(url, **options):
        attempt = sending.post(url, b"{}", {}, **{"allow_private": True} | options)
        assert not attempt.delivered
        return attempt.result

    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        for _ in range(600):
            handler.wfile.write(b"x")
            time.sleep(0.05)

    assert "private address" in post(f"http://localhost:{receiver.port}/", allow_private=False)
    assert receiver.received == []
    receiver.answer = lambda _: 307
    assert "redirects are not followed" in post(f"{receiver.url}/hook?key=1")
    assert [each.path for each in receiver.received] == ["/hook?key=1"]
    receiver.answer = trickle
    assert post(receiver.url, timeout=0.5) == "no answer in 0.5 seconds"
    assert post(f"http://127.0.0.1:{free_port()}") == "connection refused"
    with Receiver(self_signed(tmp_path)[0]) as untrusted:
        assert "certificate is not trusted" in post(untrusted.url)


def test_only_an_admin_of_the_server_names_loopback_and_each_sees_its_own(any_server, tenant, receiver):
    admin = token_with(any_server, f"admin:{tenant}/dev", f"apply:{tenant}")
    for prefix, words in [(None, "loopback or private"), (tenant, "needs the admin role")]:
        with pytest.raises(ForbiddenError, match=words):
            call_as(any_server, admin, webhooks.ADD, webhooks.AddWebhook("hook", receiver.url, scope=prefix))
    wide = receiver.subscribe(any_server, tenant, "key.rotate")
    own = receiver.subscribe(any_server, f"{tenant}/dev", "key.rotate")
    assert [each.id for each in call_as(any_server, admin, webhooks.WEBHOOKS, Empty()).webhooks] == [own.id]
    for endpoint in (webhooks.TEST, webhooks.RETRY, webhooks.REMOVE):
        with pytest.raises(NotFoundError):
            call_as(any_server, admin, endpoint, Named(wide.id))
    with pytest.raises(NotFoundError):
        call_as(any_server, admin, webhooks.DELIVERIES, webhooks.ListDeliveries(name=wide.id))
    assert receiver.received == []


def test_a_tenants_webhook_is_judged_again_when_it_connects(server, tenant, receiver, monkeypatch):
    """As when its name, public at first, is later pointed at the server's own machine."""
    monkeypatch.setattr(registry.destinations, "require_public", lambda _: None)
    with Database(engines.sqlite_url(server.data_dir)) as db:
        ann = Caller("ann", (Grant(Role.ADMIN, tenant),))
        registry.add(db, ann, webhooks.AddWebhook("hook", f"http://localhost:{receiver.port}", ["key.rotate"]))
    sent = call_as(server, new_token(server, "admin", tenant), webhooks.TEST, Named("hook"))
    assert (sent.status, receiver.received) == ("failed", [])
    assert "private address" in sent.result


def test_two_replicas_share_the_queue_over_tls_and_store_no_secret_in_clear(tmp_path, postgres):
    url = postgres.new_database()
    tls, _ = self_signed(tmp_path)
    env = {"KL_ENCRYPTION_KEY": keys.generate(), "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver(tls))
        first = stack.enter_context(Server(tmp_path / "a", "--database-url", url, env=env))
        second = stack.enter_context(Server(tmp_path / "b", "--database-url", url, env=env, token=first.token))
        receiver.subscribe(first, "", "state.write", path="/secret-path")
        for serial in range(1, 11):
            Remote((first, second)[serial % 2], "app").post(document(serial, 1))
        assert first.stop() == 0
        wait_for(lambda: second.api.call(webhooks.WEBHOOKS, Empty()).webhooks[0].pending == 0, "the queue")
        assert {message["data"]["detail"]["serial"] for message in receiver.messages()} == set(range(1, 11))
        files = [*database_files(url, postgres.directory)[0], first.log, second.log]
        assert not any(reveals(files, secret) for secret in ("secret-path", receiver.secret))


def test_no_event_is_lost_when_the_server_is_killed(tmp_path, database_url):
    figures = kill_during_deliveries(tmp_path, database_url, 2)
    assert figures["events"] >= 4
