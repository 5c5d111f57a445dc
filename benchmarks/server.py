"""The server's cost for large states, as a client on loopback sees it. Memory is read from Linux's /proc.

POST, GET and `json.loads` take turns over 200 edits, and each time is the median. Writes of 100,000 instances are
medians of three. Storage is the database's size on disk, with indexes and audit events. An edit stores its whole
resource block again, so a block of thousands of instances costs more than these blocks of ten. Peak memory is the
server process's, start-up included, and leaves out PostgreSQL's.
"""

import base64
import gc
import hashlib
import http.client
import json
import re
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from benchmarks import big_stack
from benchmarks.measure import Ratio, seconds
from tests.support.postgres import Postgres
from tests.support.server import Server

PATH, CHECK = "/v1/states/bench/server/app", "/v1/api/quota/check"
EDITS, MB = 200, 1e6


class Document:
    """A generated state. Each `edited()` changes one more instance and gives the body with its headers."""

    def __init__(self, instances):
        self.state = big_stack.state(big_stack.Shape(modules=instances // 100, blocks=10, count=10))
        gc.freeze()  # or the collector would walk this during `json.loads`, and flatter every ratio

    def edited(self):
        self.state["serial"] += 1
        blocks = self.state["resources"]
        blocks[self.state["serial"] * 7 % len(blocks)]["instances"][0]["attributes"]["id"] += "!"
        body = json.dumps(self.state, separators=(",", ":")).encode()
        return body, {"Content-MD5": base64.b64encode(hashlib.md5(body).digest())}


@contextmanager
def client(server):
    """http.client, as httpx would add more of its own time than a GET takes."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:

        def send(method, path, body=None, headers=None):
            connection.request(method, path, body, {"Authorization": f"Bearer {server.token}"} | (headers or {}))
            response = connection.getresponse()
            content = response.read()
            assert response.status == 200, content
            return content

        yield send


def ratios():
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Postgres() as postgres:
        for database in ("SQLite", "PostgreSQL"):

            def fresh(database=database):
                url = ["--database-url", postgres.new_database()] if database == "PostgreSQL" else []
                return Server(tempfile.mkdtemp(dir=name), *url)

            for ratio in [*_edits(fresh), *_growth(fresh)]:
                ratio.work += f", {database}"
                yield ratio


def _edits(fresh):
    document = Document(10_000)
    with fresh() as server:
        with client(server) as send:
            send("POST", PATH, *document.edited())
        before = _stored_bytes(server)
        with client(server) as send:
            samples = [_one_edit(send, *document.edited()) for _ in range(EDITS)]
        added, size = _stored_bytes(server) - before, len(document.edited()[0])
    post, get, loads = (1000 * statistics.median(column) for column in zip(*samples, strict=True))
    yield Ratio("One POST with one changed resource, against `json.loads`", post, loads, "ms", at_most=2)
    yield Ratio("One GET, against `json.loads`", get, loads, "ms", at_most=0.5)
    yield Ratio(f"Storage added by {EDITS} edits, against the state's size", added / MB, size / MB, "MB", at_most=1)


def _one_edit(send, body, headers):
    works = (lambda: send("POST", PATH, body, headers), lambda: send("GET", PATH), lambda: json.loads(body))
    return [seconds(work) for work in works]


def _stored_bytes(server):
    """On disk, with indexes and audit events. The restart folds SQLite's log into its file."""
    server.stop()
    size = sum(path.stat().st_size for path in server.data_dir.glob("*"))
    if server.args:
        with psycopg.connect(server.args[1]) as connection:
            (size,) = connection.execute("SELECT pg_database_size(current_database())").fetchone()
    server.start()
    return size


def _growth(fresh):
    small, large = (_writes(fresh, instances) for instances in (10_000, 100_000))
    for key, work in [("first", "First write"), ("edit", "Write of one edit")]:
        yield Ratio(f"{work} at 100,000 instances, against 10,000", large[key], small[key], at_most=12)
    peaks = large["peak"] / MB, small["peak"] / MB
    yield Ratio("Peak memory at 100,000 instances, against 10,000", *peaks, "MB", at_most=12)
    yield Ratio("Peak memory at 100,000 instances, against the body", peaks[0], large["body"] / MB, "MB", at_most=4)
    work = "95th percentile of a quota check during 100,000-instance writes, against idle"
    yield Ratio(work, 1000 * large["busy"], 1000 * large["idle"], "ms", at_most=10)


def _writes(fresh, instances):
    document = Document(instances)
    bodies = [document.edited() for _ in range(4)]
    question = json.dumps({"state_name": "bench/server/app", "planned_resource_delta": 1})
    with fresh() as server, client(server) as send, client(server) as ask, ThreadPoolExecutor(1) as pool:
        server.limit("bench/server", hard=10**7)
        first = [seconds(lambda n=n: send("POST", f"{PATH}{n or ''}", *bodies[0])) for n in range(3)]
        edit = [seconds(lambda body=body: send("POST", PATH, *body)) for body in bodies[1:]]
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        idle, busy = [seconds(lambda: ask("POST", CHECK, question)) for _ in range(300)], []
        # A first write, which stores every row, and then an edit.
        writing = pool.submit(lambda: [send("POST", f"{PATH}-busy", *body) for body in bodies[:2]])
        while not writing.done() or len(busy) < 2:
            busy.append(seconds(lambda: ask("POST", CHECK, question)))
        writing.result()
    return {
        "first": statistics.median(first),
        "edit": statistics.median(edit),
        "peak": 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1]),
        "body": len(bodies[0][0]),
        "idle": statistics.quantiles(idle, n=20)[-1],
        "busy": statistics.quantiles(busy, n=20)[-1],
    }
