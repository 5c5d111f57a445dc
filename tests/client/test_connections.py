"""The API client, against a loopback server that sends prepared bytes."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from kl.client.api import Api
from kl.core.api import run_tokens, states
from kl.core.api.endpoint import OfState
from kl.core.hosts import ConnectionOptions
from kl.errors import UnauthenticatedError, UnavailableError
from tests.support.certificates import self_signed
from tests.support.processes import free_port

BODY = b'{"id": "i", "token": "t", "outputs_token": "o"}'
GOOD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
SILENCE = None


def connect(url, **options):
    return Api(url, "secret", sleep=lambda _: None, **{"environ": {}} | options)


@contextmanager
def answering(*replies, tls=None):
    """Gives the address, and a list that fills with the requests. Each reply is for one connection."""
    requests = []

    def serve(listener):
        for reply in replies:
            with suppress(OSError):
                link = listener.accept()[0]
                with tls.wrap_socket(link, server_side=True) if tls else link as link:
                    requests.append(read_request(link))
                    link.recv(1) if reply is SILENCE else link.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, args=(listener,))
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def read_request(link):
    with link.makefile("rb") as stream:
        line, *fields = (each.decode().strip() for each in iter(stream.readline, b"\r\n"))
        headers = [(name.lower(), value) for name, _, value in (each.partition(": ") for each in fields)]
        return line, headers, stream.read(int(dict(headers).get("content-length", 0)))


def issue(api, **options):
    return api.call(run_tokens.ISSUE, run_tokens.IssueRunToken(who="zoë"), **options).token


def test_a_request_has_the_path_prefix_the_backends_headers_and_one_token():
    options = ConnectionOptions(headers={"X-Team": " web ", "AUTHORIZATION": "Basic other"})
    with answering(GOOD) as (url, requests), connect(f"{url}/ké y%2F", options=options) as api:
        issue(api)
    [(line, headers, body)] = requests
    assert line == "POST /k%C3%A9%20y%2F/v1/api/run-tokens/issue HTTP/1.1"
    assert {("x-team", "web"), ("host", url.removeprefix("http://"))} <= set(headers)
    assert [value for name, value in headers if name == "authorization"] == ["Bearer secret"]
    assert body.decode() == '{"who":"zoë"}'


def test_a_query_is_escaped():
    refusal = b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n"
    with answering(refusal) as (url, requests), connect(url) as api, pytest.raises(UnauthenticatedError):
        api.call(states.HEAD, OfState("a/b&c"))
    assert requests[0][0] == "GET /v1/api/states/head?state_name=a%2Fb%26c HTTP/1.1"


@pytest.mark.parametrize(
    "fault",
    [b"", GOOD[:20], GOOD[:-1], b"SSH-2.0-OpenSSH\r\n\r\n", b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n"],
    ids=["closed", "half a head", "half a body", "not HTTP", "busy"],
)
def test_a_fault_is_tried_again_only_where_that_is_allowed(fault):
    with answering(fault, fault, GOOD) as (url, requests), connect(url) as api:
        with pytest.raises(UnavailableError, match=url):
            issue(api, retry=False)
        assert (issue(api), len(requests)) == ("t", 3)


def test_a_timeout_is_not_tried_again():
    with answering(SILENCE, GOOD) as (url, _), connect(url) as api, pytest.raises(UnavailableError, match="timed out"):
        issue(api, timeout=0.1)


def test_a_redirect_is_not_followed():
    moved = b"HTTP/1.1 307 Moved\r\nLocation: /elsewhere\r\nConnection: close\r\n\r\n"
    with answering(moved, GOOD) as (url, _), connect(url) as api, pytest.raises(UnavailableError, match="307 Moved"):
        issue(api)


def test_a_server_that_is_down_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with connect(url) as api, pytest.raises(UnavailableError, match=f"Cannot reach .* {url}: .*refused"):
        issue(api)


def test_a_certificate_is_checked_before_the_token_is_sent(tmp_path):
    tls, _ = self_signed(tmp_path)
    with answering(GOOD, GOOD, tls=tls) as (url, requests):
        with connect(url) as api, pytest.raises(UnavailableError) as error:
            issue(api)
        assert ("KL_CA_BUNDLE" in error.value.hint, requests) == (True, [])
        with connect(url, ca_bundle=str(tmp_path / "ca.pem")) as api:
            assert issue(api) == "t"


def test_a_proxy_is_never_bypassed():
    with answering(GOOD) as (proxy, requests), connect("http://kl.invalid", environ={"HTTP_PROXY": proxy}) as api:
        issue(api)
    assert requests[0][0].startswith("POST http://kl.invalid/v1/")
