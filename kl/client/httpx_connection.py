"""The usual connection to a server: httpx, which keeps connections open and can go through a proxy."""

import ssl
import weakref

import httpx

from kl.client.connection import CONNECT_SECONDS, NoReplyError, Reply, Request


class HttpxConnection:
    def __init__(self, trust: ssl.SSLContext | None, proxy: str | None, transport: httpx.BaseTransport | None) -> None:
        # With no context, httpx would load its trust store. That is slow, and plain HTTP never uses it.
        trust = trust or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client = httpx.Client(verify=trust, transport=transport, proxy=proxy, trust_env=False)
        # A client that nobody closes must not leave its connections open in a program that runs on.
        weakref.finalize(self, self._client.close).atexit = False

    def send(self, request: Request) -> Reply:
        try:
            response = self._client.request(
                request.method,
                request.url,
                params=request.query or None,
                headers=request.headers,
                content=request.content,
                timeout=httpx.Timeout(request.timeout, connect=min(request.timeout, CONNECT_SECONDS)),
            )
        except (httpx.TimeoutException, httpx.InvalidURL) as error:
            raise NoReplyError(error, may_retry=False) from None
        except httpx.HTTPError as error:
            raise NoReplyError(error, may_retry=True) from None
        return Reply(response.status_code, response.reason_phrase, response.content)

    def close(self) -> None:
        self._client.close()
