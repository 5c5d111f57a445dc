import json

import pytest

from kl.config.modules import Tree
from kl.drift.configured import is_configured

VARIABLES = 'variable "given" {}\nvariable "unset" {\ndefault = null\n}\nlocals {\nsize = var.unset\n}\n'


@pytest.mark.parametrize(
    ("body", "path", "expected"),
    [
        ("size = 2", "size", True),
        ("other = 2", "size", False),
        ("size = var.given", "size", True),
        ("size = local.size", "size", False),
        ("size = try(var.given.a, null)", "size", False),
        ("size = 2\nlifecycle {\nignore_changes = [size]\n}", "size", False),
        ("size = 2\nlifecycle {\nignore_changes = all\n}", "size", False),
        ('tags = var.given\nlifecycle {\nignore_changes = [tags["a"]]\n}', "tags.a", False),
        ('tags = var.given\nlifecycle {\nignore_changes = [tags["a"]]\n}', "tags.b", True),
        ("spec {\nimage = 1\n}", "spec.replicas", False),
        ("spec {\nreplicas = 1\n}", "spec.replicas", True),
        ("spec {\nreplicas = 1\n}\nlifecycle {\nignore_changes = [spec[0].replicas]\n}", "spec.replicas", False),
        ("spec = { image = 1 }", "spec.replicas", False),
        ('dynamic "rule" {\nfor_each = var.given\ncontent {\nport = rule.value\n}\n}', "rule.port", True),
        ("size = ", "size", False),
    ],
)
def test_what_a_block_decides(tmp_path, body, path, expected):
    (tmp_path / "main.tf").write_text(f'{VARIABLES}resource "t" "a" {{\n{body}\n}}\n')
    assert is_configured(Tree(tmp_path, tmp_path, tofu_files=False), "t.a[0]", path.split(".")) is expected


def test_a_module_decides_only_what_its_caller_gives(tmp_path):
    for folder in ("child", "modules"):
        (tmp_path / folder).mkdir()
    (tmp_path / "child/main.tf").write_text(f'{VARIABLES}resource "t" "a" {{\nsize = local.size\n}}\n')
    (tmp_path / "main.tf").write_text('module "with" {\nunset = 2\n}\nmodule "without" {}\n')
    names = ["with", "without"]
    installed = {"Modules": [{"Key": name, "Source": "./child", "Dir": "child"} for name in names]}
    (tmp_path / "modules/modules.json").write_text(json.dumps(installed))
    tree = Tree(tmp_path, tmp_path, tofu_files=False)
    assert [is_configured(tree, f"module.{name}.t.a", ["size"]) for name in names] == [True, False]


def test_an_optional_member_may_be_null(tmp_path):
    variable = 'variable "v" {\ntype = object({ size = optional(number) })\n}\n'
    (tmp_path / "main.tf").write_text(f'{variable}resource "t" "a" {{\nsize = var.v.size\n}}\n')
    assert not is_configured(Tree(tmp_path, tmp_path, tofu_files=False), "t.a", ["size"])
