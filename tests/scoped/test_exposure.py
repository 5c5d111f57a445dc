import os

import pytest

from kl.config.evaluator import Evaluator
from kl.core.slicing.units import Unit
from kl.scoped import exposure, scoped
from kl.scoped.closure import Closure, RunKind
from tests.support.hcl_text import block, call, local, r, variable
from tests.support.trees import make_tree, stored_blocks

TEMPLATES = {"plain.tpl": "${x}", "abs.tpl": "${abspath(x)}", "reads.tpl": "${file(x)}", "t/a.json": "{}"}
VALUES = variable("anywhere") + local(src='"${path.module}/src"', py='true ? "python3" : "python.exe"')


def data(**arguments):
    return block('data "t" "a"', **arguments)


def scan(tree, target):
    closure = Closure(tree.graph, stored_blocks(), [Unit.of(target)], RunKind())
    found = exposure.scan(Evaluator(tree), closure.kept, closure.modules.keys())
    return " ".join(sorted(module.place for module in found.seen) + ["unsure"] * bool(found.unsure))


@pytest.mark.parametrize(
    ("code", "in_root", "in_child"),
    [
        (r("a", "basename(abspath(path.module))"), "", ""),
        (r("a", 'fileset(path.module, "*")'), ".", "m"),
        (r("a", 'fileset(path.module, "*.json")'), "", ""),
        (r("a", 'fileset(path.root, "*")'), ".", ". m"),
        (r("a", 'fileset(".", "**/*.tf")'), ".", ". m"),
        (r("a", 'fileset(var.anywhere, "*")'), "unsure", "unsure"),
        (r("a", 'fileset("${path.module}/..", "*")'), ".", ". m"),
        (r("a", 'fileset("${path.module}/policies", "*")'), "", ""),
        (r("a", '[for f in fileset(local.src, "**") : filesha1("${local.src}/${f}")]'), "", ""),
        (r("a", 'file("${path.root}/main.tf")'), ".", "."),
        (r("a", 'filemd5("${path.module}/main.tf")'), ".", "m"),
        (r("a", 'file("${path.module}/${var.anywhere}")'), "unsure", "unsure"),
        (r("a", 'file("${path.module}/${var.anywhere}.json")'), "", ""),
        (r("a", 'file("${path.cwd}/main.tf")'), "", ""),
        (r("a", "filebase64sha256(data.t.a[0].output_path)") + data(), "", ""),
        (r("a", 'templatefile("plain.tpl", {})'), "", ""),
        (r("a", 'templatefile("t/${var.anywhere}.json", {})'), "", ""),
        (r("a", 'templatefile("abs.tpl", {})'), ".", "."),
        (r("a", 'templatefile("reads.tpl", {})'), "unsure", "unsure"),
        (r("a", "templatestring(local.src, {})"), "", ""),
        (r("a", "templatestring(var.anywhere, {})"), "unsure", "unsure"),
        (r("a", "templatestring(local.t, {})") + local(t='"$${file(x)}"'), "unsure", "unsure"),
        (r("a", 1, block('provisioner "local-exec"', working_dir="path.root")), "", ""),
        (data(source_dir="local.src", output_path='"${path.module}/a.zip"'), "", ""),
        (data(source_dir="var.anywhere"), "unsure", "unsure"),
        (data(context="path.root"), ".", ". m"),
        (data(module_path="path.module"), ".", "m"),
        (data(path='"/"', name='""'), "", ""),
        (block('data "external" "a"', program='[local.py, "x.py"]', query="{ root = path.root }"), "", ""),
        (block('data "external" "a"', program='["${path.module}/x.sh"]'), ".", "."),
        (block('variable "a"', description='"See main.tf"'), "", ""),
    ],
)
def test_what_kept_code_can_see_of_the_cut(tmp_path, code, in_root, in_child):
    main = code + VALUES + call("m", anywhere="var.anywhere") + r("clean")
    tree = make_tree(tmp_path, {"main.tf": main, "m/main.tf": code + VALUES} | TEMPLATES)
    assert scan(tree, next(iter(tree.root.declared))) == in_root
    assert scan(tree, "module.m") == in_child
    assert scan(tree, "terraform_data.clean") == ""


@pytest.mark.parametrize(("argument", "seen"), [('"./src"', ""), ("path.module", ". m"), ("null", "")])
def test_a_path_is_followed_through_a_call(tmp_path, argument, seen):
    files = {"main.tf": call("m", dir=argument), "m/main.tf": variable("dir") + data(source_dir="var.dir")}
    assert scan(make_tree(tmp_path, files), "module.m") == seen


def test_json_that_uses_abspath_is_found(tmp_path):
    assert scan(make_tree(tmp_path, {"x.tf.json": '{"locals": {"a": "${abspath(path.root)}"}}'}), "local.a") == "."


def test_windows_gets_no_shadow(tmp_path, monkeypatch):
    tree = make_tree(tmp_path, r("a"))
    closure = Closure(tree.graph, stored_blocks(), [], RunKind())
    with monkeypatch.context() as patch:
        patch.setattr(os, "name", "nt")
        reason = scoped._obstacle({}, tree, closure, exposure.Exposure())
    assert "Windows" in reason
