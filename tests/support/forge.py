"""The comments of one pull request on loopback, which page, limit and refuse as on GitHub or GitLab."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, READ_ONLY, PERSONAL = "forge-token-of-the-job", "forge-token-of-a-fork", "forge-token-of-ann"
BOT = "deployer[bot]"
_AUTHORS = {TOKEN: BOT, READ_ONLY: BOT, PERSONAL: "ann"}
_NOTES = "/projects/5/merge_requests/7/notes"


class Forge:
    """`before(method, path)` may be replaced. It can return a status and headers to answer with."""

    def __init__(self, kind):
        self.is_github = kind == "github"
        self.limit = 65_536 if self.is_github else 1_000_000
        self.comments, self.history, self.quick_actions = {}, [], []
        self.before = lambda *_: None
        self.loses_replies = 0
        self._ids = itertools.count(1000)
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                status, headers, reply = forge._answer(self.command, urlsplit(self.path), self.headers, body)
                if status == 201 and forge.loses_replies:
                    forge.loses_replies -= 1
                    return
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if status == 204 else json.dumps(reply).encode())

            do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def env(self, run=1, token=TOKEN):
        """What the CI system gives a job, and the token."""
        if self.is_github:
            job = {"GITHUB_API_URL": f"{self.url}/api", "GITHUB_GRAPHQL_URL": f"{self.url}/api/graphql"}
            job |= {"GITHUB_REPOSITORY": "acme/infra", "GITHUB_REF": "refs/pull/7/merge", "GITHUB_RUN_ID": str(run)}
        else:
            job = {"CI_API_V4_URL": f"{self.url}/api", "CI_PROJECT_ID": "99", "CI_MERGE_REQUEST_PROJECT_ID": "5"}
            job |= {"CI_MERGE_REQUEST_IID": "7", "CI_PIPELINE_ID": str(run)}
        return job | {"KL_COMMENT_TOKEN": token}

    def add(self, author, body):
        self.comments[number := next(self._ids)] = author, body
        return number

    def texts(self, author=BOT):
        return [body for each, body in self.comments.values() if each == author]

    def _answer(self, method, address, headers, body):
        path = address.path.removeprefix("/api")
        if planned := self.before(method, path):
            return *planned, {"message": f"refused {dict(headers)}"}
        token = headers.get("Authorization", "").removeprefix("Bearer ") if self.is_github else headers["PRIVATE-TOKEN"]
        if not (author := _AUTHORS.get(token)):
            return 401, {}, {"message": f"Bad credentials {token}"}
        listing = "/repos/acme/infra/issues/7/comments" if self.is_github else _NOTES
        single, _, number = path.rpartition("/")
        if (method, path) == ("GET", "/user"):
            return (403, {}, {}) if self.is_github and author == BOT else (200, {}, self._user(author))
        if (method, path) == ("POST", "/graphql") and self.is_github:
            return 200, {}, {"data": {"viewer": {"login": author}}}
        if (method, path) == ("GET", listing):
            return self._page(dict(parse_qsl(address.query)), listing)
        if token == READ_ONLY:
            return 403, {}, {"message": "Resource not accessible by integration"}
        if len(body.get("body", "")) > self.limit:
            return 422 if self.is_github else 400, {}, {"message": "Body is too long"}
        if (method, path) == ("POST", listing):
            return 201, {}, self._stored(self.add(author, ""), body["body"])
        if single != ("/repos/acme/infra/issues/comments" if self.is_github else _NOTES):
            return 404, {}, {}
        if method == "DELETE" and self.comments.pop(int(number), None):
            return 204, {}, None
        # Whoever may write to a repository may edit anyone's comment.
        if method == ("PATCH" if self.is_github else "PUT") and int(number) in self.comments:
            return 200, {}, self._stored(int(number), body["body"])
        return 404, {}, {}

    def _stored(self, number, text):
        self.comments[number] = self.comments[number][0], text
        self.history.append(text)
        self.quick_actions += [line for line in text.splitlines() if line.startswith("/")]
        return self._shown(number)

    def _user(self, name):
        return {"id": len(name), "login" if self.is_github else "username": name}

    def _shown(self, number):
        author, body = self.comments[number]
        return {"id": number, "body": body, "user" if self.is_github else "author": self._user(author)}

    def _page(self, query, path):
        size, page = min(100, int(query.get("per_page", 30 if self.is_github else 20))), int(query.get("page", 1))
        ordered = sorted(self.comments, reverse=not self.is_github)
        more = {"Link": f'<{self.url}/api{path}?per_page={size}&page={page + 1}>; rel="next"'}
        shown = list(map(self._shown, ordered[(page - 1) * size : page * size]))
        return 200, more if page * size < len(ordered) else {}, shown

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
