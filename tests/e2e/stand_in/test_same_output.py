"""The same words to the binary and to its stand-in, each on a state of its own: same stdout, same exit code."""

import json
import re

import pytest

from tests.support import tools
from tests.support.processes import run
from tests.support.stand_in import stand_in, without_timing

CONFIG = """
variable "n" {
  default = 1
}

resource "terraform_data" "a" {}

resource "terraform_data" "b" {
  count      = min(var.n - 1, 1)
  depends_on = [terraform_data.a]
}

output "n" {
  value = var.n
}
"""
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
EVERY_RELEASE = [
    ("init", ""),
    ("plan -detailed-exitcode", ""),
    ("apply", "yes\n"),
    ("apply -json -auto-approve -var n=2", ""),
    ("destroy -auto-approve -var=n=2", ""),
]
LATEST_RELEASES = [
    ("plan -no-color -out saved", ""),
    ("apply saved", ""),
    ("plan -detailed-exitcode", ""),
    ("plan -json -var n=2", ""),
    ("apply -input=false -var n=2", "y\n"),
    ("apply -json", ""),
    ("apply -refresh-only -no-color -var n=3", "no\n"),
    ("destroy -no-color", "yes"),
    ("state list", ""),
    ("output -raw n", ""),
    ("destroy -json -auto-approve", ""),
    ("apply saved -auto-approve", ""),
    ("plan -bogus", ""),
    ("plan -auto-approve", ""),
    ("apply -help", ""),
    ("version -json", ""),
    ("-chdir=missing plan", ""),
    ("", ""),
]


def comparable(result):
    text = without_timing(UUID.sub("ID", result.stdout))
    return [*text.split("\n"), result.returncode]


@pytest.mark.parametrize("release", ["terraform-1.5.7", *tools.LATEST])
def test_stdout_and_exit_code_are_the_binarys(make_stack, release):
    plain, ours = make_stack(name="plain", binary=release), make_stack(name="ours", binary=release)
    for stack in (plain, ours):
        stack.write("main.tf", CONFIG)
    for line, answer in EVERY_RELEASE + (LATEST_RELEASES if release in tools.LATEST else []):
        words = line.split()
        theirs = run([plain.binary, *words], cwd=plain.directory, env=plain.env, input=answer, expect=None)
        got = stand_in(ours, *words, input=answer, expect=None)
        assert comparable(got) == comparable(theirs), f"{line}\n{got.stderr}"
        if "-json" in words and "version" not in words:
            assert all(json.loads(message)["type"] for message in got.stdout.splitlines())
    assert ours.count() == plain.count() == 0
