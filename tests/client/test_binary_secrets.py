"""Who gets which secret."""

from pathlib import Path

import pytest

from kl.client import binary_secrets
from kl.client.binary_secrets import Situation, Tokens
from kl.client.settings import Setting
from kl.terraform import backend as backends

URL, OWN = "https://kl.example", "kl_own"
STATE, FOREIGN = f"{URL}/v1/states/app", "https://git.example/state"
KL, PASSWORD, HOST = "KL_TOKEN", "TF_HTTP_PASSWORD", "TF_TOKEN_kl_example"


def backend(kind, **config):
    return backends.describe(kind, config, Path("/nowhere"), {})


HTTP, S3 = backend("http", address=STATE), backend("s3")
CLOUD = backends.served_by(backend("cloud", hostname="kl.example", organization="o", workspaces={"name": "w"}), URL)

# The user's variables, the backend, the remote states; then the secrets that the binary has.
TABLE = {
    "http": ({KL: OWN}, HTTP, [], {KL: "outputs", PASSWORD: "run"}),
    "a saved login": ({}, HTTP, [], {PASSWORD: "run"}),
    "after kl env": ({PASSWORD: OWN}, HTTP, [], {PASSWORD: "run"}),
    "a second copy of the token": ({KL: OWN, HOST: OWN}, HTTP, [], {KL: "outputs", PASSWORD: "run"}),
    "a registry's token": ({"TF_TOKEN_r_io": "x"}, HTTP, [], {"TF_TOKEN_r_io": "x", PASSWORD: "run"}),
    "a remote state of ours": ({}, HTTP, [STATE], {PASSWORD: "run", "kl.example": "outputs"}),
    "a remote state elsewhere": ({KL: OWN}, HTTP, [FOREIGN], {KL: ""}),
    "the user sends it there anyway": ({PASSWORD: OWN}, HTTP, [FOREIGN], {PASSWORD: "run", "kl.example": "outputs"}),
    "locks elsewhere": ({KL: OWN}, backend("http", address=STATE, lock_address=FOREIGN), [], {KL: ""}),
    "a header": ({}, backend("http", address=STATE, headers={"Authorization": "Bearer kl_h"}), [], {}),
    "cloud": ({HOST: OWN}, CLOUD, [], {PASSWORD: "outputs", "kl.example": "run"}),
    "cloud, and a remote state elsewhere": ({}, CLOUD, [FOREIGN], {"kl.example": "run"}),
    "s3, reading ours": ({KL: OWN}, S3, [STATE], {KL: "outputs", PASSWORD: "outputs", "kl.example": "outputs"}),
    "s3, with another service's password": ({PASSWORD: "theirs"}, S3, [FOREIGN], {PASSWORD: "theirs"}),
    "another http backend": (
        {KL: OWN, PASSWORD: "theirs"},
        backend("http", address=FOREIGN),
        [],
        {KL: "outputs", PASSWORD: "theirs"},
    ),
}


@pytest.mark.parametrize(("environ", "called", "remote", "expected"), TABLE.values(), ids=TABLE)
def test_who_gets_which_secret(environ, called, remote, expected):
    source = next((name for name in (KL, HOST, PASSWORD) if name in environ), None)
    own = Setting(environ[source], source) if source else Setting(OWN, "a file")
    situation = Situation(environ, URL, own, [called], bool(remote), remote)
    issued = Tokens("run", "outputs") if binary_secrets.wants_tokens(situation) else None
    env, host, token = binary_secrets.assign(situation, issued)
    env.pop("TF_HTTP_USERNAME", None)
    assert env | ({host: token} if host else {}) == expected
    assert OWN not in repr(situation)
    assert OWN not in binary_secrets.assign(situation, None).env.values()


def test_a_command_with_no_backend_keeps_only_other_services_host_tokens():
    environ = {KL: "boot", PASSWORD: "any", HOST: OWN, "TF_TOKEN_b": "boot", "TF_TOKEN_r_io": "x", "PATH": "/bin"}
    assert binary_secrets.with_no_backend(environ) == {"TF_TOKEN_r_io": "x", "PATH": "/bin"}
