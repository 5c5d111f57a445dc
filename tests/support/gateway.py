"""A reverse proxy on loopback that serves a server under a path prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def prefix_proxy(server, prefix, loses_reply=lambda method, path: False):
    """Gives the server's address behind the proxy. Anything outside the prefix is a 404, and a lost reply a 504."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = dict(self.headers) | {"X-Forwarded-Prefix": prefix}
            url = server.url + self.path.removeprefix(prefix)
            reply = httpx.request(
                self.command, url, headers=headers, content=body, trust_env=False, verify=False, timeout=60
            )
            if loses_reply(self.command, self.path):
                return self.send_error(504)
            self.send_response(reply.status_code)
            for name, value in reply.headers.multi_items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_POST = do_PATCH = do_LOCK = do_UNLOCK = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()
