"""What a real binary sends, and to whom, as seen by loopback backends that note each request's password."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kl.client import credentials
from tests.support import tools
from tests.support.certificates import self_signed

OURS = "/v1/states/app"


class EmptyBackend(BaseHTTPRequestHandler):
    def do_GET(self):
        value = self.headers.get("Authorization", "").partition(" ")[2]
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/v1/states/" not in self.path and self.path.startswith(
            "/v1/"
        ):  # kl's own call. One reply suits every route that these tests use.
            reply = {"id": "1", "token": f"run for {value}", "outputs_token": "out", "refusals": [], "versions": []}
            body = json.dumps(reply).encode()
        else:
            self.server.seen.add(base64.b64decode(value).decode().partition(":")[2])
            body = b""
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def listen():
    started = []

    def start(tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), EmptyBackend)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.url = set(), f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture(params=tools.LATEST)
def dev(user, request):
    user.set(KL_IAC_BIN=tools.binary(request.param), KL_TOKEN="ours", TF_INPUT="0")
    return user


def test_a_saved_token_goes_to_its_own_origin_only(dev, listen):
    home, other = listen(), listen()
    dev.set(KL_TOKEN=None)
    credentials.save_token(home.url, "saved")
    for server in (home, other):
        dev.backend(address=server.url + OURS)
        dev.kl("init", "-reconfigure")
    assert (home.seen, other.seen) == ({"run for saved"}, {""})


@pytest.mark.parametrize("way", ["flag", "file", "variable", "exec"])
def test_an_address_given_to_init_decides_who_gets_the_token(dev, listen, way):
    home, foreign = listen(), listen()
    dev.backend(address=home.url + OURS)
    dev.write("other.hcl", f'address = "{foreign.url}/state"\n')
    if way == "variable":
        dev.set(TF_CLI_ARGS_init="-backend-config=other.hcl")
    flag = f"-backend-config=address={foreign.url}/state"
    words = {"flag": ["init", flag], "file": ["init", "-backend-config", "other.hcl"], "exec": ["exec", "init", flag]}
    dev.kl(*words.get(way, ["init"]))
    assert (home.seen, foreign.seen) == (set(), {""})


def test_migrating_away_does_not_take_the_token_along(dev, listen):
    home, foreign = listen(), listen()
    dev.backend(address=home.url + OURS)
    dev.kl("init")
    dev.backend(address=f"{foreign.url}/state")
    assert "not given kl's token" in dev.kl("init", "-force-copy").stderr
    assert foreign.seen == {""}


def test_exec_follows_chdir_and_a_saved_plans_backend(dev, listen):
    home, foreign = listen(), listen()
    dev.backend(address=home.url + OURS)
    dev.write("away/main.tf", f'terraform {{\n backend "http" {{\n address = "{foreign.url}/state"\n }}\n}}\n')
    dev.kl("init")
    dev.kl("exec", "--", "-chdir=away", "init")
    dev.kl("exec", "--", "-chdir=away", "plan", "-out=../away.plan")
    assert foreign.seen == {""}
    foreign.seen.clear()
    dev.kl("exec", "--", "apply", "-no-color", "away.plan")
    assert (home.seen, foreign.seen) == ({"run for ours"}, {""})


def test_another_services_remote_state_gets_no_token(dev, listen):
    home, foreign = listen(), listen()
    dev.backend(address=home.url + OURS)
    dev.kl("init")
    remote = 'data "terraform_remote_state" "a" {{\n backend = "http"\n config = {{ retry_max = 0, {} }}\n}}\n'
    for password, at_home in [("", ""), (', password = ""', "run for ours")]:
        home.seen.clear()
        dev.write("main.tf", remote.format(f'address = "{foreign.url}/state"{password}'))
        result = dev.kl("exec", "--", "plan", expect=1)  # The remote state is empty.
        assert (home.seen, foreign.seen) == ({at_home}, {""})
        assert ("not given kl's token" in result.stderr) == (not password)


FROM_VARIABLE = """
variable "address" {}
data "terraform_remote_state" "a" {
  backend = "http"
  config  = { retry_max = 0, address = var.address }
}
"""


def test_a_remote_state_that_a_flag_names_gets_no_token(make_stack, listen):
    foreign, stack = listen(), make_stack(FROM_VARIABLE)
    stack.write("away.tfvars", f'address = "{foreign.url}/state"')
    own = {"KL_TOKEN": stack.server.token, "TF_HTTP_PASSWORD": None, "TF_HTTP_RETRY_MAX": "0", "TF_INPUT": "0"}
    flag, in_environment = f"-var=address={foreign.url}/state", {"TF_CLI_ARGS": "-var-file away.tfvars"}
    for words, env in [(["plan", flag], {}), (["exec", "plan", flag], {}), (["drift"], in_environment)]:
        assert "not given kl's token" in stack.kl(*words, env=own | env, expect=1).stderr
    piped = stack.kl("refresh", "-var-file=/dev/stdin", input=f'address = "{foreign.url}/state"', env=own, expect=1)
    assert "not given kl's token" in piped.stderr
    assert foreign.seen <= {""}
    assert foreign.url in stack.kl("env", env=own | in_environment, expect=64).stderr
    assert "var.address, which has no value" in stack.kl("env", env=own, expect=64).stderr
    assert stack.server.token in stack.kl("env", env=own | {"TF_VAR_address": stack.server.address("b")}).stdout


def test_the_users_own_token_reaches_no_command(dev, listen):
    home, log = listen(), dev.root / "environments"
    real = dev.context().binary.path
    spy = dev.write("spy", f'#!/bin/sh\n[ "$1" = version ] || export -p >>{log}\nexec {real} "$@"\n')
    spy.chmod(0o700)
    dev.set(KL_IAC_BIN=spy, KL_TOKEN="kl_mine", TF_HTTP_PASSWORD="kl_mine", TF_TOKEN_kl_example="kl_mine")
    dev.backend(address=home.url + OURS)
    for command in ("init", "validate", "fmt", "output", "state pull"):
        dev.kl(*command.split())
    assert log.read_text().count("KL_IAC_BIN=") == 5
    assert ("='kl_mine'" in log.read_text(), home.seen) == (False, {"run for kl_mine"})


@pytest.mark.parametrize("copies", [1, 400])
def test_a_ca_bundle_of_any_size_serves_kl_and_the_binary(dev, listen, copies):
    tls, pem = self_signed(dev.root)
    server = listen(tls)
    dev.backend(address=server.url + OURS)
    assert "KL_CA_BUNDLE" in dev.kl("iac", "versions", expect=6).stderr
    dev.set(KL_CA_BUNDLE=dev.write("bundle.pem", pem * copies))
    dev.kl("init")
    assert server.seen == {"run for ours"}
    assert dev.kl("iac", "versions", "--json").json == {"versions": []}


def test_kl_trusts_what_the_backend_trusts(user, listen):
    tls, pem = self_signed(user.root)
    user.backend(address=listen(tls).url + OURS, client_ca_certificate_pem=pem)
    assert user.kl("iac", "versions", "--json").json == {"versions": []}
