"""An OIDC issuer on loopback, which also plays GitHub's token request."""

import functools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

DISCOVERY, KEYS = "/.well-known/openid-configuration", "/keys"
GITHUB_JOB = {
    "sub": "repo:acme/infra:ref:refs/heads/main",
    "repository": "acme/infra",
    "repository_owner": "acme",
    "ref": "refs/heads/main",
    "event_name": "push",
    "actor": "ann",
    "run_id": "77",
}
GITLAB_JOB = {
    "sub": "project_path:acme/infra:ref_type:branch:ref:main",
    "project_path": "acme/infra",
    "ref": "main",
    "ref_protected": "true",
    "pipeline_id": "574",
    "runner_id": 1,
}


@functools.cache
def private_key(_name):
    return rsa.generate_private_key(65537, 2048)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path.removeprefix(urlsplit(self.server.url).path))
        self.server.seen.append(address.path)
        status, document = self.server.answer(address.path, parse_qs(address.query), self.headers)
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", document)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Issuer(ThreadingHTTPServer):
    """It publishes the keys named in `published`. `replies` replaces the answer at a path."""

    def __init__(self, path=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{path}"
        self.published, self.seen, self.replies = ["first"], [], {}
        self.github_env = {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/request?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-runners-secret",
        }
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def answer(self, path, query, headers):
        if path in self.replies:
            return self.replies[path]
        if path == DISCOVERY:
            return 200, {"issuer": self.url, "jwks_uri": self.url + KEYS}
        if path == KEYS:
            to_jwk = jwt.algorithms.RSAAlgorithm.to_jwk
            keys = [to_jwk(private_key(n).public_key(), as_dict=True) | {"kid": n} for n in self.published]
            return 200, {"keys": [{"kty": "from the future"}, {"kty": "RSA", "n": 1}, *keys]}
        if headers["Authorization"] == "Bearer the-runners-secret" and query["api-version"] == ["2.0"]:
            return 200, {"value": self.token(query["audience"][0])}
        return 401, {}

    def claims(self, audience, job=GITHUB_JOB, **changes):
        now = int(time.time())
        claims = job | {"iss": self.url, "aud": audience, "iat": now, "nbf": now - 5, "exp": now + 300} | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, audience, job=GITHUB_JOB, key="first", kid=None, **changes):
        return jwt.encode(self.claims(audience, job, **changes), private_key(key), "RS256", {"kid": kid or key})

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
