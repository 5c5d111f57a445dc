"""What makes a provider build somewhere else changes the keys of its blocks. Who runs it does not."""

import base64
import json

import pytest

from kl.errors import InvalidInputError
from tests.changed.test_keys import differing, keys
from tests.support.hcl_text import block, call, r, variable


def key_id(account, serial):
    return "ASIA" + base64.b32encode((1 << 79 | account << 39 | serial).to_bytes(10)).decode()


def kubeconfig(current="a", token="x", **servers):
    servers = {"a": "https://a", "b": "https://b"} | servers
    return json.dumps(
        {
            "current-context": current,
            "clusters": [{"name": name, "cluster": {"server": url}} for name, url in servers.items()],
            "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
            "users": [{"name": "u", "user": {"token": token}}],
        }
    )


HOME_FILES = {
    ".aws/config": """
[default]
region = us-east-1
sso_account_id = 111111111111
[profile same]
region=us-east-1
role_arn = arn:aws:iam::111111111111:role/admin
[profile west]
region = us-west-2
sso_account_id = 111111111111
[profile other]
region = us-east-1
role_arn = arn:aws:iam::222222222222:role/admin
[profile program]
region = us-east-1
credential_process = login
[profile emulator]
region = us-east-1
sso_account_id = 111111111111
endpoint_url = http://127.0.0.1:1
""",
    ".aws/credentials": f"[keys]\nregion = us-east-1\naws_access_key_id = {key_id(111111111111, 1)}\n",
    ".kube/config": kubeconfig(),
    "kube": kubeconfig(),
    "settings.ini": "one",
}
ROLE = block("assume_role", role_arn='"arn:aws:iam::3:role/ci"')
KUBE = {"config_path": '"${path.module}/kube"'}
# The provider, its block's arguments or nested block, the variables and files that change, and whether that counts.
CHANGES = [
    ("restapi", None, {"REST_API_URI": "b"}, True),
    ("restapi", None, {"REST_API_PASSWORD": "b", "REST_API_USERNAME": "b", "REST_API_KEY_FILE": "kube"}, False),
    ("rancher2", None, {"RANCHER_URL": "b"}, True),
    ("keycloak", None, {"KEYCLOAK_REALM": "b"}, True),
    ("postgresql", None, {"PGDATABASE": "b"}, True),
    ("postgresql", None, {"PGPORT": "1"}, True),
    ("postgresql", None, {"PGPASSWORD": "b", "PGUSER": "b", "PGPASSFILE": "b", "PGSSLKEY": "b"}, False),
    ("openstack", None, {"OS_AUTH_URL": "b"}, True),
    ("openstack", None, {"clouds.yaml": "b"}, True),
    ("github", None, {"GITHUB_OWNER": "b"}, True),
    ("github", None, {"GITHUB_RUN_ID": "1", "GITHUB_SHA": "b", "GITHUB_TOKEN": "b"}, False),
    ("google", None, {"CLOUDSDK_CORE_PROJECT": "b"}, True),
    ("google", None, {"GOOGLE_APPLICATION_CREDENTIALS": "kube", "GOOGLE_OAUTH_ACCESS_TOKEN": "b"}, False),
    ("azurerm", None, {"ARM_CLIENT_ID": "b", "ARM_OIDC_REQUEST_URL": "b", "ARM_CLIENT_SECRET": "b"}, False),
    ("hcloud", None, {"HCLOUD_TOKEN": "another project"}, True),
    ("http", None, {"HTTP_PROXY": "b"}, False),
    ("acme", None, {"settings.ini": "two"}, True),
    ("acme", None, {"ACME_SETTINGS": "copy.ini", "copy.ini": "one"}, False),
    ("other", {"settings": '"~/settings.ini"'}, {"settings.ini": "two"}, True),
    ("other", {"private_key_path": '"settings.ini"'}, {"settings.ini": "two"}, False),
    ("kubernetes", KUBE, {"kube": kubeconfig(a="https://new")}, True),
    ("kubernetes", KUBE, {"kube": kubeconfig("b")}, True),
    ("kubernetes", KUBE, {"kube": kubeconfig(token="y", b="https://new"), ".kube/config": kubeconfig("b")}, False),
    ("kubernetes", KUBE | {"config_context": '"b"'}, {"kube": kubeconfig(b="https://new")}, True),
    ("kubernetes", KUBE | {"config_context": '"b"'}, {"kube": kubeconfig("b")}, False),
    ("kubernetes", KUBE | {"config_context": 'title("b")'}, {"kube": kubeconfig(b="https://new")}, True),
    ("kubernetes", {"config_paths": '[pathexpand("~/kube")]'}, {"kube": kubeconfig("b")}, True),
    ("kubernetes", None, {"KUBE_CONFIG_PATH": "kube"}, False),
    ("kubernetes", None, {"KUBE_CONFIG_PATH": "kube", "kube": kubeconfig("b")}, True),
    ("kubernetes", {"host": "@other.output"}, {".kube/config": kubeconfig("b")}, False),
    ("kubectl", None, {".kube/config": kubeconfig("b")}, True),
    ("kubectl", None, {"KUBECONFIG": "kube", "kube": kubeconfig("b")}, True),
    ("helm", block("kubernetes", **KUBE), {"kube": kubeconfig("b")}, True),
    ("helm", {"kubernetes": '{ config_path = "kube" }'}, {"kube": kubeconfig("b")}, True),
    ("aws", None, {"AWS_PROFILE": "west"}, True),
    ("aws", None, {"AWS_PROFILE": "other"}, True),
    ("aws", None, {"AWS_PROFILE": "program"}, True),
    ("aws", None, {"AWS_PROFILE": "emulator"}, True),
    ("aws", None, {"AWS_PROFILE": "same"}, False),
    ("aws", None, {"AWS_PROFILE": "keys"}, False),
    ("aws", None, {"AWS_USE_FIPS_ENDPOINT": "true"}, True),
    ("aws", None, {"TF_AWS_DEFAULT_TAGS_User": "ann"}, True),
    ("aws", None, {"AWS_ACCESS_KEY_ID": key_id(222222222222, 1)}, True),
    ("aws", None, {"AWS_ACCESS_KEY_ID": key_id(111111111111, 2), "AWS_DEFAULT_REGION": "us-east-1"}, False),
    ("aws", None, {"AWS_WEB_IDENTITY_TOKEN_FILE": "t", "AWS_ROLE_ARN": "arn:aws:iam::2:role/ci"}, True),
    ("aws", None, {"AWS_SESSION_TOKEN": "b", "AWS_SECRET_ACCESS_KEY": "b", "AWS_ROLE_SESSION_NAME": "b"}, False),
    ("aws", ROLE, {"AWS_PROFILE": "other"}, False),
    ("aws", {"region": '"us-east-1"'}, {"AWS_PROFILE": "west"}, False),
    ("aws", {"region": '"us-east-1"', "alias": '"east"'}, {"AWS_PROFILE": "west"}, True),
    ("aws", {"region": "var.unset"}, {"AWS_PROFILE": "west"}, True),
    ("aws", {"profile": '"same"'}, {"AWS_PROFILE": "west"}, False),
    ("aws", {"profile": '"west"'}, {"AWS_CONFIG_FILE": "missing"}, True),
    ("aws", {"shared_config_files": '["more"]'}, {"more": "[default]\nregion = eu-west-1"}, True),
]


def configuration(provider, settings):
    nested, arguments = ([settings], {}) if isinstance(settings, str) else ([], settings)
    main = "" if settings is None else block(f'provider "{provider}"', *nested, **arguments)
    thing = block(f'resource "{provider}_thing" "x"')
    return {"main.tf": main + variable("unset", "null") + r("other") + call("m"), "m/main.tf": thing} | HOME_FILES


@pytest.mark.parametrize(("provider", "settings", "change", "counts"), CHANGES)
def test_what_counts_as_another_target(tmp_path, provider, settings, change, counts):
    environ = {"HOME": str(tmp_path), "ACME_SETTINGS": "settings.ini"}
    variables = {name: value for name, value in change.items() if name[0].isupper()}
    before = keys(tmp_path, configuration(provider, settings), environ=environ)
    after = keys(tmp_path, {name: change[name] for name in change.keys() - variables}, environ=environ | variables)
    assert differing(before, after) == (f"module.m.{provider}_thing.x" if counts else "")
    assert not after.always | after.if_stored


def test_a_file_that_cannot_be_found_out_is_never_trusted(tmp_path):
    found = keys(tmp_path, configuration("kubernetes", {"config_path": 'title("kube")'}))
    assert "config_path cannot be worked out" in (found.always | found.if_stored)["module.m.kubernetes_thing.x"]


def test_a_setting_is_hashed_as_a_secret(tmp_path):
    environ, files = {"MYSQL_ENDPOINT": "root:hunter2@db"}, configuration("mysql", None)
    one, two = (keys(tmp_path, files, environ=environ, state=state) for state in ("t/e/a", "t/e/b"))
    assert differing(one, two) == "module.m.mysql_thing.x"


@pytest.mark.parametrize(("provider", "variable"), [("aws", "AWS_CONFIG_FILE"), ("kubernetes", "KUBE_CONFIG_PATH")])
def test_a_broken_file_is_not_quoted(tmp_path, provider, variable):
    with pytest.raises(InvalidInputError, match="cannot be read") as error:
        keys(tmp_path, configuration(provider, None) | {"bad": "hunter2: ["}, environ={variable: str(tmp_path / "bad")})
    assert "hunter2" not in error.value.message
