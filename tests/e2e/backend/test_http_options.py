"""The `http` backend's own options, behind a gateway that insists on them, and set-up mistakes."""

import datetime
import ipaddress
import json
import ssl
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import certifi
import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import kl
from tests.support import tools
from tests.support.processes import run
from tests.support.runs import holders
from tests.support.stack import resources

PASS = "gateway-pass-5c1e"


def certify(folder, name, issuer=None):
    """Write NAME.pem and NAME.key. Like many private ones, these certificates state no key usage."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(days=1)
    signer, signing_key = issuer or (subject, key)
    certificate = (
        x509.CertificateBuilder(signer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(signing_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(private)
    return subject, key


class Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = httpx.Response(403)
        if self.server.wanted_header in (None, self.headers.get("X-Pass")):
            reply = self.server.upstream.request(self.command, self.path, content=body, headers=dict(self.headers))
        self.send_response(reply.status_code)
        for name in {"content-type", "tfp-api-version"} & set(reply.headers):
            self.send_header(name, reply.headers[name])
        self.send_header("Content-Length", str(len(reply.content)))
        self.end_headers()
        self.wfile.write(reply.content)

    do_POST = do_PATCH = do_LOCK = do_UNLOCK = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(server, tmp_path):
    authority = certify(tmp_path, "ca")
    certify(tmp_path, "gateway", authority)
    certify(tmp_path, "client", authority)
    front = ThreadingHTTPServer(("127.0.0.1", 0), Forward)
    front.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    front.tls.load_cert_chain(tmp_path / "gateway.pem", tmp_path / "gateway.key")
    front.tls.load_verify_locations(tmp_path / "ca.pem")
    front.socket = front.tls.wrap_socket(front.socket, server_side=True)
    front.url, front.wanted_header = f"https://127.0.0.1:{front.server_port}", None
    threading.Thread(target=front.serve_forever, args=(0.01,)).start()
    with httpx.Client(base_url=server.url, trust_env=False) as front.upstream, front:
        yield front
        front.shutdown()


def behind(gateway, stack, settings=""):
    address = f"{gateway.url}/v1/states/{stack.state}"
    stack.write("backend.tf", f'terraform {{\nbackend "http" {{\naddress = "{address}"\n{settings}\n}}\n}}\n')
    stack.write("main.tf", resources(1))
    stack.env["KL_TOKEN"] = stack.env.pop("TF_HTTP_PASSWORD")
    return stack


def content_of(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode(errors="replace")


def test_a_client_certificate_and_secret_headers_serve_kl_too_and_stay_out_of_a_plan(make_stack, gateway, tmp_path):
    gateway.tls.verify_mode, gateway.wanted_header = ssl.CERT_REQUIRED, PASS
    authority = f"client_ca_certificate_pem = <<-PEM\n{(tmp_path / 'ca.pem').read_text()}PEM"
    stack = behind(gateway, make_stack(binary=tools.TOFU), authority)
    key = (tmp_path / "client.key").read_text()
    token = stack.env.pop("KL_TOKEN")
    del stack.env["TF_HTTP_USERNAME"]
    secrets = {
        "client_certificate_pem": (tmp_path / "client.pem").read_text(),
        "client_private_key_pem": key,
        "headers": {"X-Pass": PASS, "Authorization": f"Bearer {token}"},
    }
    stack.write("secrets.hcl", "".join(f"{name} = {json.dumps(value)}\n" for name, value in secrets.items()))
    stack.kl("init", "-backend-config=secrets.hcl")
    for flags in ([], ["--target=terraform_data.r", "-replace=terraform_data.r[0]"]):
        assert "left out of the plan" in stack.kl("plan", "-out=plan.out", "--soft-lock-id=pr", *flags).stderr
        saved = content_of(stack.directory / "plan.out")
        assert [secret for secret in (PASS, token, key.splitlines()[1], "klr_") if secret in saved] == []
        stack.kl("apply", "plan.out")
    assert stack.kl("state", "pull").json["serial"] == 2
    assert holders(stack) == []


def test_skip_cert_verification_is_followed_and_named(make_stack, gateway):
    stack = behind(gateway, make_stack(), "skip_cert_verification = true")
    stack.kl("init")
    stack.kl("apply", "-auto-approve")
    assert (stack.count(), "skip_cert_verification" in stack.kl("doctor", "--json").stdout) == (1, True)


def test_workspaces_over_tls_with_a_private_authority(make_stack, gateway, tenant, tmp_path):
    stack = behind(gateway, make_stack(binary=tools.TOFU))
    (stack.directory / "backend.tf").unlink()
    stack.env |= {"KL_CA_BUNDLE": tmp_path / "ca.pem", "TF_WORKSPACE": "prod"}
    stack.kl("init", "--server", gateway.url, "--state", f"{tenant}/{{workspace}}/app")
    (stack.directory / ".kl.toml").unlink()
    assert stack.kl("apply", "-auto-approve", "--json").json["state_name"] == stack.state
    assert stack.count() == 1


def test_python_3_13_accepts_an_authority_with_no_key_usage(gateway, tmp_path):
    code = f"""
import socket, ssl
from kl.client.tls import client_context
from kl.core.hosts import ConnectionOptions
for context in (client_context(ConnectionOptions(), "ca.pem", {{}}), ssl.create_default_context(cafile="ca.pem")):
    try:
        context.wrap_socket(socket.create_connection({gateway.server_address}), server_hostname="127.0.0.1").close()
        print("accepted")
    except ssl.SSLCertVerificationError:
        print("refused")
"""
    python = tools.prefix("python-3.13") / "bin" / "python"
    (tmp_path / "certifi").symlink_to(Path(certifi.__file__).parent)
    said = run([python, "-Bc", code], cwd=tmp_path, env={"PYTHONPATH": Path(kl.__file__).parents[1]})
    assert said.stdout.split() == ["accepted", "refused"]


def test_gitlabs_lock_settings_are_named_and_do_not_stop_kl(make_stack, server):
    stack = make_stack()
    address = server.address(stack.state)
    locks = "".join(f'{verb}_address = "{address}/lock"\n' for verb in ("lock", "unlock"))
    locks += 'lock_method = "POST"\nunlock_method = "DELETE"'
    stack.write("backend.tf", f'terraform {{\nbackend "http" {{\naddress = "{address}"\n{locks}\n}}\n}}\n')
    stack.write("main.tf", resources(1))
    for said in (stack.kl("init").stderr, stack.kl("doctor", "--json").stdout):
        named = ("s lock_address is", "s unlock_address is", "s lock_method is POST", "s unlock_method is DELETE")
        assert [each for each in named if each not in said] == []
    stack.kl("apply", "-auto-approve", "--target=terraform_data.r")
    assert (stack.count(), holders(stack)) == (1, [])


def test_a_computed_address_gets_a_token_if_its_server_is_plain_to_see(make_stack, server, tenant):
    stack = make_stack(binary=tools.TOFU)
    stack.env["KL_TOKEN"] = stack.env.pop("TF_HTTP_PASSWORD")
    stack.env |= {"TF_VAR_env": "prod", "TF_VAR_url": server.url, "TF_HTTP_RETRY_MAX": 0}
    stack.write("main.tf", 'variable "env" {}\nvariable "url" {}\n' + resources(1))
    block = 'terraform {{\nbackend "http" {{\naddress = "{}/v1/states/{}/${{var.env}}/app"\n}}\n}}\n'
    stack.write("backend.tf", block.format("${var.url}", tenant))
    assert "cannot tell which server" in stack.kl("init", expect=1).stderr
    stack.write("backend.tf", block.format(server.url, tenant))
    assert stack.kl("init", "-reconfigure", "--json").json["state_name"] == stack.state
    stack.kl("apply", "-auto-approve")
    assert stack.count() == 1
