"""Random command lines, broken ones too, end the same way through the plain binary, `kl` and a stand-in."""

import json
import random
import shlex
import shutil

import pytest

from tests.support import tools
from tests.support.processes import KL, clean_env, run
from tests.support.stand_in import program

CONFIG = """
variable "v" { default = "default" }
resource "terraform_data" "a" { input = var.v }
resource "terraform_data" "b" { input = var.v }
"""
VALUES = ["one", "two words", "", "pa$word", "back\\slash", 'qu"ote', "it's", "a;b", "-json", "x=y", "é"]
SWITCHES = ["refresh", "lock", "input", "destroy", "refresh-only"]
BROKEN = [
    *("-lock=maybe", "-lock=tRuE", "-refresh=", "-target=", "-parallelism=x", "-lock-timeout=5", "-novel", "---lock"),
    *("-var novalue", "-var-file=missing", "-no-color=false", "-target -no-color", "-=x", "stray stray"),
]
LINES = 8


def draw_flag(chance, command):
    valued = [("var", f"v={chance.choice(VALUES)}")] * 4 + [("var-file", "values.tfvars")] * 2
    valued += [("target", "terraform_data.a"), ("replace", "terraform_data.b"), ("parallelism", "2")]
    valued += [("lock-timeout", chance.choice(["0", "1s", ".5s", "100us", "-1s"])), ("backup", "")]
    valued += [("out", "new.plan"), ("out", "")] * (2 if command == "plan" else 0)
    dashes, kind = chance.choice(["-", "--"]), chance.random()
    if kind < 0.07:
        return chance.choice(BROKEN).split()
    if kind < 0.15:
        return [chance.choice(["-no-color", "-compact-warnings"])]
    if kind < 0.4:
        name = chance.choice([*SWITCHES, "detailed-exitcode" if command == "plan" else "auto-approve"])
        return [dashes + name + chance.choice(["", "=true", "=false", "=0", "=T", "=False"])]
    name, value = chance.choice(valued)
    return [dashes + name, value] if value and chance.random() < 0.5 else [f"{dashes}{name}={value}"]


def as_variable(chance, words):
    def quoted(word):
        escaped = "".join(char if char.isalnum() else f"\\{char}" for char in word)
        return chance.choice([shlex.quote(word), escaped, f'"{escaped}"'])

    return " ".join(map(quoted, words)) + chance.choice([""] * 8 + [" ; -destroy", " 'open"])


def draw(chance):
    command = chance.choice(["plan", "plan", "apply", "apply", "destroy"])
    if command == "apply" and chance.random() < 0.3:
        before, after = (chance.sample(["-no-color", "-compact-warnings"], chance.randrange(2)) for _ in "ab")
        return ["apply", *before, *chance.choice([[], ["-input=false"], ["--lock=0"]]), "old.plan", *after], {}

    def flags(most):
        return [word for _ in range(chance.randrange(most + 1)) for word in draw_flag(chance, command)]

    names = [name for name in ("TF_CLI_ARGS", f"TF_CLI_ARGS_{command}") if chance.random() < 0.4]
    approve = ["-auto-approve"] if command != "plan" and chance.random() < 0.9 else []
    return [command, *approve, *flags(4)], {name: as_variable(chance, flags(2)) for name in names}


def outcome(start, directory, program_, words, env):
    shutil.copytree(start, directory)
    done = run([program_, *words], cwd=directory, env=env, expect=None)
    # Terraform 1.15 reports some errors and goes on.
    failed = done.returncode not in (0, 2) or "Error: " in done.stderr
    saved = (directory / "new.plan").exists() and not failed
    if saved:
        run([env["KL_IAC_BIN"], "apply", "new.plan"], cwd=directory, env=env | dict.fromkeys(filter(is_implied, env)))
    before, after = (objects(each) for each in (start, directory))
    built = {name: (value, id_ == before[name][1]) for name, (value, id_) in after.items()}
    return {"exit": "failed" if failed else done.returncode, "saved": saved, "built": built}, done


def is_implied(name):
    return name.startswith("TF_CLI_ARGS")


def objects(directory):
    resources = json.loads((directory / "terraform.tfstate").read_text())["resources"]
    found = {each["name"]: instance["attributes"] for each in resources for instance in each["instances"]}
    return {name: (attributes["input"], attributes["id"]) for name, attributes in found.items()}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 21))])
def test_the_same_words_end_the_same_way(tmp_path, seed):
    chance = random.Random(seed)
    release = [*tools.LATEST, *tools.MATRIX][seed % 7]
    binary, start = tools.binary(release), tmp_path / "start"
    env = clean_env(tmp_path / "home", KL_IAC_BIN=binary)
    start.mkdir()
    (start / "main.tf").write_text(CONFIG)
    (start / "values.tfvars").write_text('v = "from a file"')
    run([binary, "apply", "-auto-approve", "-var=v=first"], cwd=start, env=env)
    run([binary, "plan", "-out=old.plan", "-var=v=saved"], cwd=start, env=env)
    for number in range(LINES):
        words, variables = draw(chance)
        expected, plain = outcome(start, tmp_path / f"{number}-plain", binary, words, env | variables)
        for name, ours in (("kl", KL), ("stand-in", program(release))):
            found, done = outcome(start, tmp_path / f"{number}-{name}", ours, words, env | variables)
            assert found == expected, (
                f"{release}, {name} {words} {variables}\n{done.output}\n--- plain:\n{plain.output}"
            )
