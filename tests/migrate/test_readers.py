"""Which `terraform_remote_state` blocks read a moved state, and the address that they get."""

import json
import re

import pytest

from kl.migrate import readers
from kl.migrate.readers import Move
from kl.stacks import locations

BACKENDS = {
    "s3": {"bucket": "b", "key": "net.tfstate"},
    "gcs": {"bucket": "b", "prefix": "net/"},
    "azurerm": {"storage_account_name": "a", "container_name": "c", "key": "net.tfstate"},
    "pg": {"conn_str": "postgres://u:secret@db/states?sslmode=disable", "schema_name": "net"},
    "kubernetes": {"secret_suffix": "net"},
    "consul": {"path": "net"},
    "remote": {"organization": "o", "workspaces": {"prefix": "net-"}},
}
NO_MATCH, BY_HAND = "no match", "by hand"


def outcome(tmp_path, body, moves):
    (tmp_path / "main.tf").write_text(f'data "terraform_remote_state" "net" {{\n{body}\n}}\n')
    (block,) = readers.blocks_in(tmp_path)
    found = readers.match(block, {place: Move(name) for place, name in moves.items()}, "https://kl")
    if found is None:
        return NO_MATCH
    return re.search('"https://kl/v1/outputs/(.*)"', found.replacement)[1] if found.replacement else BY_HAND


@pytest.mark.parametrize("kind", BACKENDS)
@pytest.mark.parametrize(
    ("workspace", "name"),
    [('"prod"', "t/prod/net"), ('"qa"', NO_MATCH), ("var.env", "t/${var.env}/net")],
)
def test_every_backend_and_its_workspaces(tmp_path, kind, workspace, name):
    moves = {locations.location(kind, BACKENDS[kind], each, tmp_path): f"t/{each}/net" for each in ("dev", "prod")}
    assert len(moves) == 2
    assert "secret" not in str(moves)
    body = f'backend = "{kind}"\nworkspace = {workspace}\nconfig = {json.dumps(BACKENDS[kind])}'
    assert outcome(tmp_path, body, moves) == name


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ('{ bucket = "b", key = "dev/net" }', "t/dev/net"),
        ('{ bucket = "other", key = "dev/net" }', NO_MATCH),
        ('{ bucket = var.bucket, key = "dev/net" }', "t/dev/net"),
        ('{ bucket = "b", key = "${var.env}/net" }', "t/${var.env}/net"),
        ('{ bucket = "b", key = "${local.a["x"]}/net" }', 't/${local.a["x"]}/net'),
        ('{ bucket = "b", key = "dev/${each.key}" }', "t/dev/${each.key}"),
        ('{ bucket = "b", key = "de${var.rest}/net" }', BY_HAND),
        ('{ bucket = "${var.account}", key = var.key }', "t/${var.key}"),
        ('merge(local.s3, { key = "dev/net" })', BY_HAND),
        ("{ for name, value in local.s3 : name => value }", BY_HAND),
    ],
)
def test_computed_settings(tmp_path, config, name):
    assert outcome(tmp_path, f'backend = "s3"\nconfig = {config}', {"s3://b/dev/net": "t/dev/net"}) == name


def test_a_local_path_counts_from_the_reading_stack(tmp_path):
    moves = {str(tmp_path.parent / "net/terraform.tfstate"): "t/default/net"}
    body = 'backend = "local"\nconfig = { path = "${path.module}/../net/terraform.tfstate" }'
    assert outcome(tmp_path, body, moves) == "t/default/net"


def test_an_edit_keeps_the_rest_of_the_block_and_its_line_ends(tmp_path):
    lines = ["count = 1 # why", 'workspace = "dev"', "defaults = {}", 'backend = "consul"', 'config = { path = "a" }']
    source = "\r\n  ".join(['data "terraform_remote_state" "é" {', *lines]).encode() + b"\r\n}\r\n"
    (tmp_path / "main.tf").write_bytes(source)
    (block,) = readers.blocks_in(tmp_path)
    found = readers.match(block, {"consul://a-env:dev": Move("t/dev/a", encrypted=True)}, "https://kl")
    assert readers.with_edits(source, [found]).decode().split("\r\n") == [
        'data "terraform_remote_state" "é" {',
        "  count = 1 # why",
        '  backend = "http"',
        "  config = {",
        '    address = "https://kl/v1/states/t/dev/a"',
        "  }",
        "  defaults = {}",
        "}",
        "",
    ]


@pytest.mark.parametrize(
    ("config", "location", "name"),
    [
        ("{}", "pg://states/terraform_remote_state/default", "t/default/net"),
        ('{ conn_str = "postgres://db/states" }', "pg:///terraform_remote_state/default", "t/default/net"),
        ("{ conn_str = var.url }", "pg:///terraform_remote_state/default", "t/default/net"),
        ('{ conn_str = "host=db dbname=other" }', "pg://states/terraform_remote_state/default", NO_MATCH),
    ],
)
def test_a_database_may_come_from_the_environment(tmp_path, config, location, name):
    assert outcome(tmp_path, f'backend = "pg"\nconfig = {config}', {location: "t/default/net"}) == name


def test_a_wholly_computed_place_is_reported(tmp_path):
    assert outcome(tmp_path, 'backend = "local"\nconfig = { path = var.file }', {"/a": "t/default/a"}) == BY_HAND


@pytest.mark.parametrize(
    ("kind", "stack", "read"),
    [
        ("s3", {"key": "net", "workspace_key_prefix": ""}, {"key": "prod/net"}),
        ("s3", {"key": "net", "workspace_key_prefix": None}, {"key": "env:/prod/net"}),
        ("s3", {"key": "./a//net", "workspace_key_prefix": "w"}, {"key": "w/prod/a/net"}),
        ("oss", {}, {"prefix": "env:/prod"}),
        ("cos", {"prefix": "a/"}, {"prefix": "a", "key": "prod/terraform.tfstate"}),
        ("azurerm", {"key": "net"}, {"key": "netenv:prod"}),
        ("http", {"address": "https://git.example/s/Net"}, {"address": "https://u:p@Git.example:443/s/Net"}),
        (
            "remote",
            {"workspaces": {"prefix": "n-"}},
            {"hostname": "App.terraform.io", "workspaces": {"name": "n-prod"}},
        ),
    ],
)
def test_two_spellings_of_one_place(tmp_path, kind, stack, read):
    moves = {locations.location(kind, stack, "prod", tmp_path): "t/prod/net"}
    assert outcome(tmp_path, f'backend = "{kind}"\nconfig = {json.dumps(read)}', moves) == "t/prod/net"


def test_a_local_state_that_is_read_through_a_link(tmp_path):
    (tmp_path / "current").symlink_to("net")
    moves = {locations.location("local", {}, "default", tmp_path / "net"): "t/prod/net"}
    body = 'backend = "local"\nconfig = { path = "current/terraform.tfstate" }'
    assert outcome(tmp_path, body, moves) == "t/prod/net"
