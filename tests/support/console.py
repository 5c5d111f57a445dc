"""The console over plain HTTP, for tests that need no browser."""

import re

import httpx

from kl.core.api import sign_in
from kl.core.api.endpoint import Empty
from tests.support.access import call_as


class Console(httpx.Client):
    """A visitor with cookies of their own. With a token, they start signed in."""

    def __init__(self, server, token=None, **options):
        super().__init__(base_url=f"{server.url}/ui/", follow_redirects=True, trust_env=False, timeout=120, **options)
        if token:
            self.get(link_for(server, token)).raise_for_status()

    def send(self, request, **options):
        """Without the places where a long name may break, so that a test finds the name whole."""
        reply = super().send(request, **options)
        reply._text = reply.text.replace("<wbr>", "")
        return reply

    def __enter__(self):
        return self

    def is_signed_in(self):
        return self.get("").url.path == "/ui/"

    def csrf_token(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("sign-in").text)[1]

    def submit(self, to, /, **fields):
        return self.post(to, data={"csrf": self.csrf_token()} | fields)


def link_for(server, token):
    return server.url + call_as(server, token, sign_in.LINK, Empty()).path
