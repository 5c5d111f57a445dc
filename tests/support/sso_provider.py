"""A company's OIDC provider on loopback. It signs in whoever is in `person`, and checks its client strictly."""

import base64
import hashlib
import json
import secrets
from urllib.parse import parse_qsl, urlencode

from kl.core.api import sign_in
from kl.core.api.grants import parse_grant
from tests.support.issuer import DISCOVERY, KEYS, Issuer

CLIENT, SECRET = "kilolock", "the-clients-secret"


class SsoProvider(Issuer):
    """`tampering` overrides claims of the ID token, and `key` names the key that signs it."""

    def __init__(self):
        super().__init__()
        self.person, self.user_info, self.tampering, self.key = {}, {}, {}, "first"
        self._codes = {}
        self.RequestHandlerClass = type("Handler", (self.RequestHandlerClass,), {"do_POST": _token_request})

    def trusted_by(self, server, groups, **settings):
        """`groups` maps a name to its grant."""
        grants = {name: [parse_grant(grant)] for name, grant in groups.items()}
        settings = {"public_url": server.url} | settings
        server.api.call(sign_in.SET_SSO, sign_in.SetSso(self.url, CLIENT, SECRET, groups=grants, **settings))

    def sign_in_as(self, name, *groups):
        self.person = {"sub": name, "email": f"{name}@example.com", "email_verified": True, "groups": list(groups)}

    def answer(self, path, query, headers):
        if path == DISCOVERY:
            endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
            return 200, {"issuer": self.url, "jwks_uri": self.url + KEYS, **endpoints}
        if path == "/userinfo" and path not in self.replies:
            return (200, self.user_info) if headers["Authorization"] == "Bearer access" else (401, {})
        if path == "/authorization":
            asked = {name: values[0] for name, values in query.items()}
            code = secrets.token_hex()
            self._codes[code] = asked
            return 302, asked["redirect_uri"] + "?" + urlencode({"code": code, "state": asked["state"]})
        return super().answer(path, query, headers)

    def tokens_for(self, form, authorization):
        asked = self._codes.pop(form.get("code"), {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        expected = {
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            "redirect_uri": form.get("redirect_uri"),
            "client_id": CLIENT,
        }
        is_client = authorization == "Basic " + base64.b64encode(f"{CLIENT}:{SECRET}".encode()).decode()
        if not is_client or not expected.items() <= asked.items():
            return 400, {"error": "invalid_grant"}
        id_token = self.token(CLIENT, self.person, self.key, "first", **{"nonce": asked["nonce"]} | self.tampering)
        return 200, {"id_token": id_token, "access_token": "access", "token_type": "Bearer"}


def _token_request(handler):
    form = dict(parse_qsl(handler.rfile.read(int(handler.headers["Content-Length"])).decode()))
    status, document = handler.server.tokens_for(form, handler.headers["Authorization"])
    body = json.dumps(document).encode()
    handler.send_response(status)
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)
