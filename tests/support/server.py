"""A real `kl serve` process."""

import re
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from kl.client.api import Api
from kl.core.api import quota
from tests.support.processes import KL, clean_env, wait_for


class Server:
    """`api` and `http` both call as the platform admin. A restart keeps the port."""

    def __init__(self, directory, *args, env=None, token=None):
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.log = self.directory / "server.log"
        self.token = token or "kl_" + secrets.token_urlsafe(24)
        self.env = clean_env(self.directory / "home", KL_ADMIN_TOKEN=self.token) | (env or {})
        self.args = [*map(str, args)]
        self.port = 0
        self.start()
        self.api = Api(self.url, self.token)
        self.http = httpx.Client(base_url=self.url, auth=("kl", self.token), timeout=120, trust_env=False, verify=False)

    def start(self):
        command = [KL, "serve", "--port", str(self.port), "--data-dir", self.data_dir, *self.args]
        with self.log.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def announced():
            text = self.log.read_bytes()[offset:].decode()
            assert self.process.poll() is None, text
            return re.search(r"listening on (https?://127\.0\.0\.1:(\d+))", text)

        match = wait_for(announced, "the server")
        self.url, self.port = match[1], int(match[2])

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def address(self, state):
        return f"{self.url}/v1/states/{state}"

    def limit(self, path, **limits):
        self.api.call(quota.SET_LIMIT, quota.SetLimit(path, **limits))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.api.close()
        self.http.close()
        # A server that stops by itself saves its coverage. One that a test has left stuck is killed.
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.stop(signal.SIGKILL)
