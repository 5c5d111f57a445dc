"""States that the binary could not store, and states that it did not get."""

import json
import re
import shlex
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support import tools
from tests.support.apply_faults import Rig, Trial
from tests.support.processes import KL, run
from tests.support.remote import block, document
from tests.support.stack import resources


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), postgres=False) as running:
        yield running


@pytest.mark.parametrize(
    ("trial", "recovery_commands"),
    [
        (Trial("server cut off", "parallel scoped", lease=60), {0}),
        (Trial("server cut off", "whole", first_write=True, lease=60), {0}),
        (Trial("server and kl killed", "two states", tools.TOFU, first_write=True, duration=8), {1, 2, 3, 4}),
        (Trial("SIGTERM to every process", "whole", delay=-1.5), {0}),
        (Trial("SIGHUP to every process", "scoped", tools.TOFU), {0}),
    ],
    ids=lambda value: value.fault if isinstance(value, Trial) else "",
)
def test_no_built_object_is_lost(rig, trial, recovery_commands):
    """benchmarks/faults.py runs many more of these, drawn at random."""
    figures = rig.run(trial)
    assert figures["objects built"] >= 2 * figures["applies"]
    assert figures["recovery commands"] in recovery_commands
    assert not any("Two interrupts" in apply.output for apply in rig.applies)


def test_an_unsaved_state_stops_plans_and_applies_until_it_is_recovered(make_stack):
    stack = make_stack(resources(1))
    stack.tf("apply", "-auto-approve")
    stack.write("main.tf", resources(2))
    stack.kl("plan", "--out=saved")
    stack.tf("apply", "-auto-approve", env={"TF_HTTP_UPDATE_METHOD": "PATCH"}, expect=1)
    for words in (["plan"], ["apply", "saved"], ["apply", "-auto-approve", "--target=terraform_data.r"]):
        assert "`kl state recover --file errored.tfstate`" in stack.kl(*words, expect=1).stderr
    assert stack.count() == 1
    stack.kl("state", "recover", "--file", "errored.tfstate", "--yes")

    stack.write("errored-0000abcd.tfstate", document(7, block("other"), lineage="another state's").decode())
    messages = stack.kl("plan", "-refresh=false").stderr
    assert f"errored-0000abcd.tfstate is an unsaved state, but seemingly not of {stack.state}" in messages
    assert f"State: {stack.state} (version 2)" in messages
    left = sorted(path.name for path in stack.directory.glob("errored*"))
    assert left == ["errored-0000abcd.tfstate", "errored.tfstate.recovered"]

    stack.write("errored.tfstate", '{"version": 4, "serial": 3, "reso')
    assert "is an unsaved state" in stack.kl("plan", expect=1).stderr


def test_the_recovery_command_works_where_the_user_stands_and_without_the_runs_workspace(make_stack):
    stack = make_stack(resources(1), style="remote")
    stack.write("errored.tfstate", document(1, block("built")).decode())
    above = stack.directory.parent
    refused = run([KL, "plan", "--chdir", stack.directory.name], cwd=above, env=stack.env, expect=1).stderr
    words = shlex.split(re.search(r"`kl (state recover[^`]*)`", refused)[1])
    run([KL, *words, "--yes"], cwd=above, env=stack.env | {"TF_WORKSPACE": "another"})
    assert [each["name"] for each in stack.stored()["resources"]] == ["built"]


@contextmanager
def proxy(server):
    """It answers the binary's reads of a state itself while `reply` is set, and passes on all else."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            if front.reply and self.command == "GET" and re.match("/v1/(states|slices)/", self.path):
                status, content = front.reply
            else:
                headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
                answer = client.request(self.command, self.path, content=body, headers=headers)
                status, content = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_LOCK = do_UNLOCK = forward

        def log_message(self, *_):
            pass

    with (
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front,
    ):
        front.reply = None
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield front
        front.shutdown()


@pytest.mark.parametrize("binary", tools.LATEST)
def test_a_plan_made_on_a_proxys_answer_builds_nothing(make_stack, server, binary):
    stack = make_stack(binary=binary)
    built = 'resource "terraform_data" "r" {\n  provisioner "local-exec" { command = "echo >> built" }\n}\n'
    stack.write("main.tf", built)
    with proxy(server) as front:
        backend = stack.directory / "backend.tf"
        backend.write_text(backend.read_text().replace(f":{server.port}/", f":{front.server_port}/"))
        stack.init().tf("apply", "-auto-approve")
        older = json.dumps(stack.stored() | {"serial": 0, "resources": []}).encode()
        for reply, flags in [((404, b""), []), ((200, older), []), ((404, b""), ["--target=terraform_data.r"])]:
            front.reply = reply
            assert "planned without version 1" in stack.kl("apply", "-auto-approve", *flags, expect=6).stderr
    assert (stack.directory / "built").read_text() == "\n"
