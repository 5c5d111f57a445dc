import json
import logging
import re
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kl.server import logs
from tests.support.access import events
from tests.support.processes import KL, clean_env, wait_for
from tests.support.remote import Remote, block, document
from tests.support.routes import ALL_ROUTES
from tests.support.server import Server


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A server that these tests may stop and damage."""
    with Server(tmp_path_factory.mktemp("own")) as running:
        yield running


def lines_of(server, reply):
    def written():
        lines = [json.loads(line) for line in server.log.read_text().rpartition("\n")[0].splitlines()]
        found = [line for line in lines if line.get("request_id") == reply.headers["X-Request-Id"]]
        return found if found and found[-1]["message"] == "request" else None

    return wait_for(written, "the log line")


def test_a_request_has_a_json_line_with_nothing_secret(own, tenant):
    remote = Remote(own, f"{tenant}/prod/app")
    remote.lock("planted-id", ticket="planted-ticket")
    remote.post(b'{"planted": ', expect=400)
    own.http.get("/planted-path?planted=1", auth=("planted-user", "planted-token"))
    own.http.get("/v1/states/planted name", headers={"X-Request-Id": "planted", "User-Agent": "planted"})
    (line,) = lines_of(own, remote.post(document(1, block("r", 1, "planted-value")), "planted-id"))
    expected = {"method": "POST", "route": "/v1/states/{name}", "status": 200, "state": remote.name, "actor": "admin"}
    assert expected.items() <= line.items()
    assert not re.search(f"planted|{own.token}", own.log.read_text())


def test_a_failure_is_logged_by_place_and_not_by_text(own, tenant):
    with closing(sqlite3.connect(own.data_dir / "kilolock.db", timeout=60)) as db, db:
        columns = "id, name, issuer, audience, claims, role, scope, ttl_seconds, created_by, created_at"
        values = "'id', 'a', 'b', 'c', '{}', 'planted', ?, 1, 'd', 1"
        db.execute(f"INSERT INTO trust_rules ({columns}) VALUES ({values})", (tenant,))
    reply = own.http.get("/v1/admin/oidc/rules")
    failure, request = lines_of(own, reply)
    assert (reply.status_code, request["level"], failure["exception"]) == (500, "error", "builtins.ValueError")
    assert any(place.startswith("auth/trust_rules.py:") for place in failure["stack"])
    assert reply.headers["X-Request-Id"] in reply.json()["error"]["hint"]
    assert "planted" not in reply.text + own.log.read_text()


@pytest.mark.parametrize("render", [logs.as_json, logs.as_text])
def test_a_librarys_arguments_stay_out_of_the_log(render):
    line = render(logging.LogRecord("asyncio", logging.ERROR, "", 0, "Bad %s\nfuture: planted", ("planted",), None))
    assert b"asyncio: Bad" in line
    assert b"planted" not in line


def test_a_log_that_nobody_reads_does_not_stop_the_server(tmp_path):
    env = clean_env(tmp_path, KL_ADMIN_TOKEN="t" * 30)
    with subprocess.Popen([KL, "serve", "--port", "0"], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"listening on (\S+)", process.stderr.readline())[1]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert {client.get("/nowhere").status_code for _ in range(500)} == {400}
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_metrics_count_requests_and_name_nobody(own, tenant):
    def scrape():
        text = own.http.get("/metrics", auth=None).text
        assert not re.search(f"{tenant}|PROPFIND", text)
        return {
            (s.name, *sorted(s.labels.values())): s.value
            for f in text_string_to_metric_families(text)
            for s in f.samples
        }

    remote, before = Remote(own, f"{tenant}/prod/app"), scrape()
    remote.post(document(1, 1))
    remote.post(document(1, 2), expect=409)
    own.http.request("PROPFIND", f"/{tenant}")
    grown = {key: value - before.get(key, 0) for key, value in scrape().items()}
    assert grown["kilolock_requests_total", "/v1/states/{name}", "200", "POST"] == 1
    assert grown["kilolock_request_seconds_count", "/v1/states/{name}", "POST"] == 2
    assert grown["kilolock_errors_total", "conflict"] == grown["kilolock_kept_writes_total",] == 1
    assert grown["kilolock_requests_in_progress",] == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_a_stop_finishes_the_write_under_way(own, tenant, how):
    remote, data = Remote(own, f"{tenant}/prod/app"), document(1, 3)
    for _ in range(3):
        remote.request("LOCK", 413, b" " * 70_000)

    def closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", own.port))

    head = f"POST /v1/states/{remote.name} HTTP/1.1\r\nHost: kl\r\nAuthorization: Bearer {own.token}\r\n"
    with socket.create_connection(("127.0.0.1", own.port), timeout=60) as connection:
        connection.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(data)}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(data[:50])
        own.process.send_signal(how)
        wait_for(closed, "the port to close")
        connection.sendall(data[50:])
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert own.process.wait(60) == 0
    own.start()
    assert remote.get() == data
    assert [event.detail.get("repeats") for event in events(own, tenant, action="refused")] == [None, 2]


def test_openapi_describes_every_route(server):
    reply = server.http.get("/openapi.json", auth=None)
    description, operations = reply.json(), {}
    for path, item in description["paths"].items():
        item |= item.pop("x-additionalOperations", {})
        operations |= {f"{method.upper()} {path}": operation for method, operation in item.items()}
    assert operations.keys() == ALL_ROUTES.keys()
    assert len({operation["operationId"] for operation in operations.values()}) == len(operations)
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text)) <= description["components"]["schemas"].keys()
    assert r"\\Z" not in reply.text
    remaining = operations["GET /v1/api/quota/remaining"]
    assert [(each["name"], each["required"]) for each in remaining["parameters"]] == [("state_name", True)]
    assert remaining["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/QuotaReply")
    assert (operations["GET /healthz"]["security"], len(remaining["security"])) == ([], 2)
