"""plan, apply and destroy with --all."""

import json
import shutil
import signal
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kl.core.api import reviews
from kl.errors import ForbiddenError
from kl.terraform.planfile import SET_MANIFEST
from tests.support import tools
from tests.support.access import new_token
from tests.support.processes import KL, wait_for
from tests.support.repository import data, output, read, running
from tests.support.runs import encryption


def network(cidr, note="a"):
    return data("vpc", cidr) + output("cidr", "terraform_data.vpc.output") + output("note", f'"{note}"')


def test_linked_stacks_in_two_workspaces_from_a_fresh_checkout_to_their_end(two_workspaces):
    repo = two_workspaces
    repo.write(".kl.toml", '[run]\nworkspaces = ["dev", "prod"]\nvar_files = ["env/{workspace}.tfvars"]\n')
    repo.write("modules/m/main.tf", 'variable "v" {}\n' + output("v", "var.v"))
    call = 'variable "cidr" {}\nmodule "m" {\n  source = "../modules/m"\n  v = var.cidr\n}\n'
    repo.stack("net", call + network("module.m.v"))
    repo.stack("app", data("host", read("net", "cidr")), reads=["net"])
    for workspace in repo.workspaces:
        repo.write(f"net/env/{workspace}.tfvars", f'cidr = "{workspace}-1"')
    everything = ["net:dev", "app:dev", "net:prod", "app:prod"]

    assert repo.statuses("plan", "--all", "-detailed-exitcode", expect=2) == dict(
        zip(everything, ["planned", "waiting"] * 2, strict=True)
    )
    planned, waiting = repo.last.json["stacks"][:2]
    assert planned.keys() == waiting.keys()
    assert planned.keys() >= repo.run("plan", "--json", folder="net", env={"TF_WORKSPACE": "dev"}).json.keys()
    assert list(repo.statuses("apply", "--all", "-auto-approve").items()) == [(each, "applied") for each in everything]
    assert repo.inputs("app", "dev") == {"host": "dev-1"}
    assert repo.inputs("app", "prod") == {"host": "prod-1"}

    repo.check_out_afresh()
    assert set(repo.statuses("plan", "--all", "--changed", "-detailed-exitcode").values()) == {"unchanged"}
    assert not list(repo.root.glob("*/.terraform"))

    # An output that the reader does not use leaves it alone.
    repo.stack("net", call + network("module.m.v", note="b"))
    repo.write("net/env/prod.tfvars", 'cidr = "prod-2"')
    expected = ["planned", "unchanged", "planned", "waiting"]
    assert repo.statuses("plan", "--all", "--changed") == dict(zip(everything, expected, strict=True))
    assert repo.statuses("plan", "--all", "net", "--workspace", "prod") == {"net:prod": "planned"}

    # The reader's plan needs a yes of its own.
    expected = ["applied", "unchanged", "applied", "planned"]
    assert repo.statuses("apply", "--all", "--changed", input="yes\nno\n", expect=1) == dict(
        zip(everything, expected, strict=True)
    )
    assert repo.inputs("app", "prod") == {"host": "prod-1"}
    assert repo.statuses("apply", "--all", "--changed", input="yes\n")["app:prod"] == "applied"
    assert repo.inputs("app", "prod") == {"host": "prod-2"}

    assert list(repo.statuses("destroy", "--all", "-auto-approve").items()) == [
        (each, "applied") for each in everything[::-1]
    ]
    assert [repo.inputs(*each.split(":")) for each in everything] == [{}] * 4
    assert set(repo.statuses("destroy", "--all").values()) == {"unchanged"}
    assert repo.holders() == []


def test_a_failure_skips_its_readers_and_the_same_file_finishes_the_job(repo):
    gate = repo.root / "works"
    repo.stack("net", network('"one"') + data("flaky", 1, running(f"test -e {gate}")))
    repo.stack("app", data("host", read("net", "cidr")), reads=["net"])
    repo.stack("dns", data("zone", 1))
    repo.stack("web", data("page", 1))
    repo.write("web/.kl.toml", '[run]\nafter = ["../net"]\n')
    saved = repo.statuses("plan", "--all", "--out", "set.plan", "--soft-lock-id", "pr-1")
    assert saved == {"net": "planned", "app": "waiting", "dns": "planned", "web": "planned"}
    assert repo.holders() == [(f"prod/{name}", "soft_lock") for name in ("app", "dns", "net", "web")]
    assert (
        "holds the plans of several"
        in repo.run("quota", "check", "--tf-plan", "../set.plan", folder="net", expect=1).stderr
    )

    repo.check_out_afresh()
    first = repo.statuses("apply", "set.plan", expect=1)
    assert first == {"net": "failed", "app": "skipped", "dns": "applied", "web": "skipped"}
    assert repo.inputs("web") is None

    # What is left of an agreed plan needs no new yes. More than that does.
    gate.touch()
    more = repo.write("net/more.tf", data("more", 1))
    assert repo.statuses("apply", "set.plan", expect=1)["net"] == "planned"
    more.unlink()
    assert repo.statuses("apply", "set.plan", expect=1) == dict.fromkeys(saved, "applied") | {"app": "planned"}
    assert repo.statuses("apply", "set.plan", "-auto-approve")["app"] == "applied"
    assert repo.holders() == []
    assert set(repo.statuses("plan", "--all").values()) == {"unchanged"}


def test_the_sum_and_the_rules_are_judged_before_anything_is_built(repo):
    for name in "ab":
        repo.stack(name, data("r", 1, "  count = 3\n"))
    repo.limit(5)
    assert repo.statuses("apply", "--all", "-auto-approve", expect=3) == {"a": "skipped", "b": "refused"}
    assert repo.last.json["quota"]["tenant"]["projected"] == 6
    assert repo.statuses("plan", "--all", "--out", "new.plan", "--soft-lock-id", "pr-1", expect=3)["b"] == "refused"
    assert (repo.inputs("a"), repo.holders(), (repo.root / "new.plan").exists()) == (None, [], False)

    repo.limit(6)
    repo.run("plan", "--all", "--out", "new.plan", "--soft-lock-id", "pr-1")
    repo.stack("c", data("r", 1))
    assert repo.statuses("apply", "--all", "c", "-auto-approve", expect=3) == {"c": "refused"}
    assert repo.statuses("plan", "--all", "a", "--soft-lock-id", "pr-2", expect=4) == {"a": "failed"}
    repo.run("state", "unlock", "pr-1", "--all")
    assert repo.holders() == []
    repo.run("apply", "new.plan")

    # At the limit, room that one stack frees is there for the next.
    repo.stack("a", "")
    repo.stack("c", data("r", 1, "  count = 3\n"))
    repo.rule("prod/a", protect=["terraform_data"])
    assert repo.statuses("apply", "--all", "-auto-approve", expect=7) == {
        "a": "refused",
        "b": "unchanged",
        "c": "skipped",
    }
    done = repo.statuses("apply", "--all", "-auto-approve", "--override-rules", "moving")
    assert (done, repo.holders()) == ({"a": "applied", "b": "unchanged", "c": "applied"}, [])


def test_an_approval_covers_exactly_the_plans_of_its_set(repo):
    repo.stack("net", network('"one"'))
    repo.stack("app", data("host", read("net", "cidr")), reads=["net"])
    repo.stack("same", data("r", f"length({read('net', 'cidr')})"), reads=["net"])
    repo.stack("dns", data("zone", 1))
    repo.run("apply", "--all", "-auto-approve")
    repo.rule(require_approval=True)
    repo.stack("net", network('"two"'))
    repo.stack("dns", data("zone", 2))
    first = repo.run("plan", "--all", "--out", "set.plan", "--soft-lock-id", "pr-1", "--json").json["review_id"]
    assert [each["id"] for each in repo.run("review", "list", repo.tenant, "--json").json["reviews"]] == [first]
    repo.run("apply", "set.plan", "-auto-approve", expect=7)
    assert repo.inputs("dns") == {"zone": 1}

    shown = repo.approve(first).output
    assert all(repo.state(name) in shown for name in ("net", "dns", "app"))
    after = repo.statuses("apply", "set.plan", "-auto-approve", expect=7)
    assert after == {"net": "applied", "app": "planned", "dns": "applied", "same": "unchanged"}
    second = repo.last.json["review_id"]
    assert second != first
    assert repo.inputs("app") == {"host": "one"}
    repo.approve(second)
    assert repo.statuses("apply", "set.plan")["app"] == "applied"
    assert (repo.inputs("app"), repo.holders()) == ({"host": "two"}, [])
    assert not list(repo.root.glob("*/.terraform/kl-plans/*"))


def test_one_stale_plan_stops_the_set_and_variables_reach_the_later_plans(repo):
    declared = 'variable "size" { default = 0 }\nvariable "secret" {\n  default = ""\n  sensitive = true\n}\n'
    repo.stack("net", network('"one"'))
    repo.stack("app", declared + data("host", f'"${{{read("net", "cidr")}}}-${{var.size}}"'), reads=["net"])
    repo.stack("dns", data("zone", 1))
    assert "none of these stacks declares" in repo.run("plan", "--all", "-var", "sise=1", expect=64).stderr
    plan = ["plan", "--all", "--out", "set.plan", "-var", "size=3", "-var", "secret=hunter2"]
    repo.run(*plan)
    repo.run("apply", "--all", "dns", "-auto-approve")
    assert repo.statuses("apply", "set.plan", expect=5) == {"net": "skipped", "app": "skipped", "dns": "failed"}

    repo.run(*plan)
    with zipfile.ZipFile(repo.root / "set.plan") as archive:
        assert b"hunter2" not in archive.read(SET_MANIFEST)
    assert repo.statuses("apply", "set.plan", "-auto-approve", expect=64)["app"] == "failed"
    assert "TF_VAR_secret" in repo.last.stderr
    repo.run("apply", "set.plan", "-auto-approve", env={"TF_VAR_secret": "hunter2"})
    assert repo.inputs("app") == {"host": "one-3"}


def test_a_read_that_only_the_plan_shows_still_makes_its_stack_wait(repo):
    repo.stack("net", network('"one"'))
    repo.run("apply", "--all", "-auto-approve")
    repo.stack("net", network('"two"'))
    hidden = repo.reader("net").replace('/net"', '/${lower("NET")}"')
    # Another block reads the same state in plain sight, for an output that stays as it is.
    seen = repo.reader("net").replace('"net"', '"seen"') + data("note", read("seen", "note"))
    repo.stack("app", hidden + seen + data("host", read("net", "cidr")))
    assert repo.statuses("plan", "--all") == {"net": "planned", "app": "waiting"}
    repo.run("apply", "--all", "-auto-approve")
    assert repo.inputs("app") == {"host": "two", "note": "a"}


def test_a_saved_set_heeds_a_read_that_only_a_later_plan_shows(repo):
    repo.stack("base", network('"one"'))
    repo.stack("net", network(read("base", "cidr")), reads=["base"])
    repo.run("apply", "--all", "-auto-approve")
    repo.stack("base", network('"two"'))
    hidden = repo.reader("net").replace('/net"', '/${lower("NET")}"')
    repo.stack("app", hidden + data("a", read("base", "cidr")) + data("b", read("net", "cidr")), reads=["base"])
    repo.run("plan", "--all", "--out", "set.plan")
    repo.run("apply", "set.plan", "-auto-approve")
    assert repo.inputs("app") == {"a": "two", "b": "two"}


def test_a_read_in_a_module_that_init_has_yet_to_fetch_is_found(repo):
    repo.stack("net", network('"one"'))
    repo.write("source/main.tf", repo.reader("net") + data("host", read("net", "cidr")))
    archive = shutil.make_archive(repo.root / "module", "zip", repo.root / "source")
    repo.stack("app", f'module "m" {{\n  source = "{archive}"\n}}\n')
    assert repo.statuses("plan", "--all") == {"net": "planned", "app": "waiting"}


def test_encrypted_plans_are_approved_while_kl_waits_and_no_key_is_saved(repo):
    repo.env["KL_IAC_BIN"] = str(tools.binary(tools.TOFU))

    def encrypted(name):
        settings = encryption("plan", passphrase=f"var.{name}")
        return f'variable "{name}" {{}}\nterraform {{\n encryption {{{settings}}}\n}}\n'

    repo.stack("net", encrypted("first") + network('"one"'))
    repo.stack("app", encrypted("second") + data("host", read("net", "cidr")), reads=["net"])
    repo.rule(require_approval=True)
    keys = ["-var=first=the passphrase of one", "-var=second=the passphrase of another"]
    assert repo.statuses("plan", "--all", "--out", "set.plan", *keys) == {"net": "planned", "app": "waiting"}
    with zipfile.ZipFile(repo.root / "set.plan") as archive:
        assert not any(b"the passphrase of" in archive.read(name) for name in archive.namelist())

    with ThreadPoolExecutor() as pool:
        applying = pool.submit(repo.statuses, "apply", "set.plan", "--wait-for-approval=2m", *keys)
        waiting = partial(repo.server.api.call, reviews.LIST, reviews.ListReviews(repo.tenant, waiting=True))
        for name in ("net", "app"):
            wait_for(lambda: applying.done() or waiting().reviews, "a review", 120)
            assert not applying.done(), applying.result()
            assert repo.inputs(name) is None
            repo.approve(waiting().reviews[0].id)
        assert applying.result() == {"net": "applied", "app": "applied"}
    assert repo.inputs("app") == {"host": "one"}


def test_a_token_for_one_environment_is_refused_before_anything_is_planned(two_workspaces):
    repo = two_workspaces
    repo.stack("net", network('"one"'))
    env = {"KL_TOKEN": new_token(repo.server, "apply", f"{repo.tenant}/dev")}
    refused = repo.run("plan", "--all", env=env, expect=ForbiddenError.exit_code).stderr
    assert repo.state("net", "prod") in refused
    assert "--workspace" in refused
    assert not list(repo.root.glob("*/.terraform"))


def test_a_reader_lets_go_of_an_object_before_its_upstream_removes_it(repo):
    def destroying(command):
        return running(command).replace("command", "when = destroy\n    command")

    repo.stack("net", data("subnet", 1, destroying("test -e ../left")) + output("id", "terraform_data.subnet.id"))
    repo.stack("app", data("host", read("net", "id"), destroying("touch ../left")), reads=["net"])
    repo.run("apply", "--all", "-auto-approve")
    repo.stack("net", data("subnet", 1, "  count = 0\n" + destroying("test -e ../left")))
    repo.stack("app", data("host", 1, "  count = 0\n" + destroying("touch ../left")), reads=["net"])
    repo.run("plan", "--all", "--out", "set.plan")
    assert list(repo.statuses("apply", "set.plan").items()) == [("app", "applied"), ("net", "applied")]


def test_stacks_run_at_once_with_unmixed_logs_and_failures_that_differ_give_exit_1(repo):
    for name, other in ("ab", "ba"):
        wait = f"touch ../{name}.on; for i in $(seq 600); do test -e ../{other}.on && exit; sleep 0.1; done; exit 1"
        repo.stack(name, data(f"only_{name}", 1, running(wait)))
    log = repo.run("apply", "--all", "-auto-approve").stdout
    parts = [part for part in log.split("==> ") if ": applying" in part.partition("\n")[0]]
    assert sorted(("only_a" in part, "only_b" in part) for part in parts) == [(False, True), (True, False)]
    repo.stack("a", "resource {")
    repo.run("state", "lock", "freeze", "--state", repo.state("b"))
    repo.stack("b", data("r", 2))
    repo.stack("c", data("r", 1))
    assert repo.statuses("apply", "--all", "-auto-approve", expect=1) == {"a": "failed", "b": "failed", "c": "applied"}
    assert repo.statuses("apply", "--all", "b", "c", "-auto-approve", expect=4) == {"b": "failed", "c": "unchanged"}


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.exhaustive)])
def test_a_signal_loses_nothing_in_any_stack(repo, number):
    for name in "abc":
        slow = running("touch started; test -e ../go || sleep 60") + "  depends_on = [terraform_data.first]\n"
        repo.stack(name, data("first", 1) + data("slow", 1, slow))
    command = [KL, "apply", "--all", "-auto-approve", "--jobs", "2", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=repo.root, env=repo.env, start_new_session=True, **pipes) as process:
        wait_for(lambda: len(list(repo.root.glob("*/started"))) == 2)
        process.send_signal(number)
        printed = process.communicate()[0]
    assert process.returncode == 130
    assert [each["status"] for each in json.loads(printed)["stacks"]] == ["failed", "failed", "skipped"]
    assert [repo.inputs(name) for name in "abc"] == [{"first": 1, "slow": 1}] * 2 + [None]
    assert repo.holders() == []
    repo.write("go", "")
    assert set(repo.statuses("apply", "--all", "-auto-approve").values()) == {"applied"}
