"""A block means the same in native syntax, in JSON and with override files."""

import json

import pytest

from kl.config.backend_block import backend_block
from kl.config.files import ConfigFile
from kl.config.references import references_in
from kl.config.requirements import locked_providers, required_providers
from kl.config.variables import declared_variables, without_value
from kl.core.slicing.units import Unit
from tests.support.hcl_text import write_files
from tests.support.trees import make_tree

NATIVE = """
terraform {
  required_version = ">= 1.5"
  required_providers {
    cloud = { source = "HashiCorp/AWS", version = "~> 6" }
    random = "3.0"
  }
  backend "remote" {
    hostname = "h"
    workspaces { prefix = "p-" }
  }
}
variable "v" {
  type    = list(object({ a = optional(number, -1.50) }))
  default = ["$${not}"]
  validation { condition = length(var.v) > 0 }
}
locals { l = "a ${var.v[0]}" }
resource "t_x" "a" {
  provider   = cloud.west
  depends_on = [module.m]
  input      = { "x${local.l}" = [true, null, 1] }
  lifecycle { replace_triggered_by = [t_x.b.id] }
  dynamic "d" {
    for_each = var.v
    iterator = it
    content { x = it.value }
  }
  provisioner "local-exec" { when = destroy }
}
moved {
  from = t_x.old["k"]
  to   = t_x.a
}
"""
JSON = {
    "//": "a comment with ${",
    "terraform": {
        "required_version": ">= 1.5",
        "required_providers": {"cloud": {"source": "HashiCorp/AWS", "version": "~> 6"}, "random": "3.0"},
        "backend": [{"remote": {"hostname": "h", "workspaces": [{"prefix": "p-"}]}}],
    },
    "variable": {
        "v": {
            "type": "list(object({ a = optional(number, -1.50) }))",
            "default": ["${not}"],
            "validation": {"condition": "${length(var.v) > 0}"},
        }
    },
    "locals": {"l": "a ${var.v[0]}"},
    "resource": {
        "t_x": {
            "a": {
                "provider": "cloud.west",
                "depends_on": ["module.m"],
                "input": {"x${local.l}": [True, None, 1]},
                "lifecycle": {"replace_triggered_by": ["t_x.b.id"]},
                "dynamic": {"d": {"for_each": "${var.v}", "iterator": "it", "content": {"x": "${it.value}"}}},
                "provisioner": [{"local-exec": {"when": "destroy"}}],
            }
        }
    },
    "moved": [{"from": 't_x.old["k"]', "to": "t_x.a"}],
}


def test_json_gives_the_same_tree_as_native_syntax():
    native, from_json = ConfigFile("a.tf", NATIVE.encode()), ConfigFile("a.tf.json", json.dumps(JSON).encode())
    assert native.checked().body == from_json.checked().body
    assert required_providers([from_json]) == {
        "cloud": ("hashicorp/aws", "~> 6"),
        "random": ("hashicorp/random", "3.0"),
    }


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("resource.t_x.b[local.l].id", "local.l t_x.b"),
        ("t_x /* . */ . b", "t_x.b"),
        ('"t_x.b $${local.l}"', ""),
        ("{ (local.l) = 1, t_x = 2 }", "local.l"),
        ("[for t_x in local.l : t_x.b]", "local.l"),
        ('"%{ for t_x in [] }${t_x.b}%{ endfor }"', ""),
        ('"%{ for t_x in [] }%{ endfor }${t_x.b}"', "t_x.b"),
        ("module.m.o", "module.m.output.o"),
        ('module.n["k"].o', "module.n.output.o"),
        ("module.n.0.o", "module.n.output.o"),
        ("module.n[local.l].o", "local.l module.n"),
        ("module.n[*].o", "module.n"),
    ],
)
def test_an_expression_reads_the_same_in_both_syntaxes(tmp_path, expression, names):
    main = 'locals { l = 1 }\nresource "t_x" "b" {}\nmodule "m" { source = "./m" }\n'
    main += f'module "n" {{\nsource = "./m"\ncount = 1\n}}\nlocals {{ native = {expression} }}\n'
    in_json = json.dumps({"locals": {"json": f"${{{expression}}}"}})
    graph = make_tree(tmp_path, {"main.tf": main, "a.tf.json": in_json, "m/a.tf": 'output "o" { value = 1 }'}).graph
    for name in ("local.native", "local.json"):
        assert " ".join(sorted(map(str, graph.reads(Unit((), name))))) == names


def test_an_override_replaces_arguments_and_nested_blocks_but_merges_lifecycle(tmp_path):
    base = 'resource "t" "a" {\nx = 1\ny = 1\nn {}\nn {}\nlifecycle { prevent_destroy = true }\n}'
    override = {"resource": {"t": {"a": {"y": 2, "n": {"z": 3}, "lifecycle": {"ignore_changes": "all"}}}}}
    tree = make_tree(tmp_path, {"main.tf": base, "a_override.tf.json": json.dumps(override)})
    expected = "x = 1\ny = 2\nn = { z = 3 }\nlifecycle {\nprevent_destroy = true\nignore_changes = all\n}"
    assert tree.body(Unit((), "t.a")) == ConfigFile("", expected.encode()).checked().body


def test_an_override_can_give_a_variable_a_default_or_make_it_secret(tmp_path):
    override = 'variable "a" { default = null }\nvariable b { sensitive = "true" }'
    write_files(tmp_path, {"v.tf": 'variable "a" {}\n/* b */ variable "b" {}', "override.tf": override})
    assert list(declared_variables(tmp_path, tofu=False)) == ["a", "b"]
    assert [(each.name, each.is_secret) for each in without_value(tmp_path, [], {}, tofu=False)] == [("b", True)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.tf": 'terraform {\nbackend "http" {\naddress = "h/${var.x}"\nheaders = { A : "b", "C" = "d" }\n}\n}'},
        {"a.tf.json": '{"terraform": {"backend": {"http": {"address": "h/${var.x}", "headers": {"A":"b","C":"d"}}}}}'},
    ],
)
def test_a_backend_in_either_syntax(tmp_path, files):
    write_files(tmp_path, files)
    block = backend_block(tmp_path)
    assert (block.config, block.computed) == ({"address": "", "headers": {"A": "b", "C": "d"}}, {"address": "h/"})


def test_the_lock_file():
    text = b'# c\r\nprovider "r.io/h/aws" {\r\n version = "6.1.0"\r\n constraints = "~> 6"\r\n hashes = ["h1:a"]\r\n}'
    assert locked_providers(text) == {"r.io/h/aws": ("6.1.0", "~> 6", ("h1:a",))}


def test_a_json_string_that_is_not_valid_unicode_keeps_its_references():
    body = ConfigFile("a.tf.json", b'{"locals": {"a": "caf\xe9 \\ud83d ${var.x}"}}').checked().body
    assert [each.name for each in references_in(body)] == ["var.x"]
