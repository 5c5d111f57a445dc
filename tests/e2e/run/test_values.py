"""Values in summaries and reviews, with real binaries: who gets them, and that no secret is among them."""

import base64
import random
import re

import pytest

from kl.core.api import inspect, reviews, rules
from kl.server.db.sealing import Sealer
from tests.support import tools
from tests.support.access import events, new_token
from tests.support.console import Console
from tests.support.processes import KL, run
from tests.support.providers import mirror_env
from tests.support.upkeep import dump

UPSTREAM = """
variable "round" {}
output "conn" {
  value     = "plantedupstream${var.round}"
  sensitive = true
}
output "zone" { value = "public-zone-${var.round}" }
"""
SOURCES = """
variable "round" {}
variable "hidden" { sensitive = true }
variable "api_token" {}
data "terraform_remote_state" "ours" {
  backend = "http"
  config  = { address = "UPSTREAM" }
}
data "terraform_remote_state" "foreign" {
  backend = "local"
  config  = { path = "foreign.json" }
}
resource "terraform_data" "marked" { input = sensitive("plantedcall${var.round}") }
resource "terraform_data" "short" { input = { pin = sensitive("zq${var.round}") } }
resource "terraform_data" "marked_later" { input = var.round == "1" ? "at-first-open" : var.hidden }
resource "terraform_data" "unknown_later" { input = var.round == "1" ? "at-first-known" : terraform_data.marked.output }
resource "local_file" "by_schema" {
  filename          = "schema.txt"
  sensitive_content = "plantedschema${var.round}"
}
data "local_sensitive_file" "read" { filename = "read.txt" }
resource "terraform_data" "open" { input = data.terraform_remote_state.ours.outputs.zone }
output "marked" {
  value     = "plantedoutput${var.round}"
  sensitive = true
}
"""
ROUTES = [
    "var.hidden",
    "nonsensitive(var.hidden)",
    "var.api_token",
    "terraform_data.marked.output",
    "data.terraform_remote_state.ours.outputs.conn",
    "data.terraform_remote_state.foreign.outputs.conn",
    "nonsensitive(data.local_sensitive_file.read.content)",
    '"plantedschema${var.round}"',
    '"plantedoutput${var.round}"',
]
FORMS = [
    "X",
    '"postgres://app:${urlencode(X)}@db"',
    "jsonencode({ env = [X] })",
    'base64encode("#!/bin/sh\\n${X}")',
    "base64gzip(X)",
    "upper(X)",
    '"first\\n${X}\\nlast"',
    '[{ name = "a", values = [X] }]',
    '{ (X) = "as a key" }',
    "yamlencode({ k = X })",
]
TRACES = ["planted", "PLANTED", '"zq', "H4sI", *(base64.b64encode(b"planted"[skip:][:3]).decode() for skip in range(3))]


def copies(chance):
    blocks = []
    for number, route in enumerate(ROUTES):
        value = ", ".join(f"f{n} = {form.replace('X', route)}" for n, form in enumerate(chance.sample(FORMS, 4)))
        blocks.append(f'resource "terraform_data" "copy{number}" {{ input = {{ {value} }} }}\n')
    return "".join(blocks)


def everything_stored(server):
    """Of the reviews, the audit trail and the webhooks' queue, with the sealed columns opened."""
    tables = dump(f"sqlite:///{server.data_dir}/kilolock.db")
    rows = [row for name, found in tables.items() if re.match("reviews|audit|webhook_", name) for row in found]
    sealed = [row.changes_with_values for row in tables["reviews"] if row.changes_with_values]
    return str(rows), "".join(Sealer().open(each).decode() for each in sealed)


@pytest.mark.parametrize(
    "binary", [*tools.LATEST, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in tools.OLDER)]
)
def test_no_secret_reaches_a_summary_a_review_a_log_or_a_table(make_stack, server, tenant, binary):
    upstream, stack = make_stack(UPSTREAM, name="db", binary=binary), make_stack(binary=binary)
    stack.env |= mirror_env(stack.env["HOME"])
    stack.write("main.tf", SOURCES.replace("UPSTREAM", server.address(upstream.state)) + copies(random.Random(binary)))
    stack.init()
    shown = []

    def begin(number):
        upstream.tf("apply", "-auto-approve", f"-var=round={number}")
        stack.write("foreign.json", re.sub("upstream|public", "foreign", upstream.tf("state", "pull").stdout))
        stack.write("read.txt", f"plantedread{number}")
        stack.write("terraform.tfvars", f'round = "{number}"\napi_token = "plantedtoken{number}"\n')
        stack.env["TF_VAR_hidden"] = f"plantedvariable{number}"

    def plan(*flags):
        planned = stack.kl("plan", *flags, "--show-values", "--summary=summary.md", "--out=plan.out", "--json")
        review_id = planned.json["review_id"]
        with Console(server, server.token) as console:
            views = [(stack.directory / "summary.md").read_text(), console.get(f"reviews/{review_id}").text]
        views += [stack.kl("review", "show", review_id, *json).stdout for json in ([], ["--json"])]
        assert all("(sensitive)" in view for view in views)
        shown.extend([planned.stdout, *views])
        return views

    begin(1)
    assert all("public-zone-1" in view for view in plan())
    stack.kl("apply", "plan.out")
    plan("-destroy", "-refresh=false")
    # Its secret is marked only on an object outside the slice.
    plan("-destroy", "-target=terraform_data.copy7")
    begin(2)
    # The copies now hold secrets that have been replaced.
    plan("-destroy")
    for view in plan():
        assert ("public-zone-1" in view, "public-zone-2" in view, "at-first" in view) == (True, True, False)

    rows, values = everything_stored(server)
    assert "public-zone-2" in values
    assert "public-zone" not in rows + str(events(server, tenant))
    for text in (*shown, values, server.log.read_text(), str(events(server, tenant))):
        assert not [text[max(0, text.find(trace) - 200) :][:300] for trace in TRACES if trace in text]
    assert "planted" not in rows


SIZE = 'resource "terraform_data" "web" {\n  input = "huge"\n}\n'


def test_the_flags_the_file_and_the_rule_decide_who_gets_values(make_stack, server, tenant):
    stack = make_stack(SIZE)

    def has_values(*flags, setting=None):
        stack.write(".kl.toml", "" if setting is None else f"[review]\nvalues = {setting}\n")
        review_id = stack.kl("plan", *flags, "--summary=summary.md", "--out=plan.out", "--json").json["review_id"]
        review = server.api.call(reviews.SHOW, reviews.OfReview(review_id))
        return "huge" in (stack.directory / "summary.md").read_text(), "huge" in str(review), review.summary.values

    assert has_values() == (False, False, "not_asked")
    assert has_values(setting="true") == (True, True, "shown")
    server.api.call(rules.SET_RULES, rules.SetRules(tenant, require_approval=True))
    assert has_values() == (False, True, "shown")
    assert has_values(setting="false") == (False, False, "withheld")
    assert has_values("-no-show-values", setting="true") == (False, False, "withheld")

    # A plan that plain Terraform saved gets its review when kl is asked to apply it.
    stack.write(".kl.toml", "")
    stack.tf("plan", "-out=plain.out")
    review_id = re.search(r"kl review approve (\w+)", stack.kl("apply", "plain.out", expect=7).stderr)[1]
    assert '+ input = "huge"' in stack.kl("review", "show", review_id).stdout
    outputs_only = {"KL_TOKEN": new_token(server, "outputs", tenant)}
    assert "huge" not in stack.kl("review", "show", review_id, env=outputs_only, expect=6).output


@pytest.mark.parametrize("what", ["plan", "state"])
def test_no_value_leaves_the_machine_under_encryption(make_stack, what):
    key = 'key_provider "pbkdf2" "k" {\npassphrase = "a long enough passphrase"\niterations = 200000\n}'
    method = 'method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }'
    encryption = f"terraform {{\nencryption {{\n{key}\n{method}\n{what} {{ method = method.aes_gcm.m }}\n}}\n}}\n"
    stack = make_stack(encryption + SIZE, binary=tools.TOFU)
    review_id = stack.kl("plan", "--show-values", "--summary=summary.md", "--out=plan.out", "--json").json["review_id"]
    for text in ((stack.directory / "summary.md").read_text(), stack.kl("review", "show", review_id).stdout):
        assert "huge" not in text
        assert "OpenTofu encrypts this plan or its state" in text


def test_a_review_tells_its_reason_its_soft_lock_and_what_was_not_committed(make_stack, server):
    stack = make_stack(SIZE)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", "main.tf", "backend.tf"], ["commit", "-qm", "Change"]):
        run([*git, *words], cwd=stack.directory, env=stack.env)

    def review(*flags):
        return stack.kl("plan", "--out=plan.out", "--json", *flags).json["review_id"]

    stack.write(".terraform/modules/m/main.tf", "")
    stack.write("job.log", "")
    clean = stack.kl("review", "show", review("--reason=Black Friday")).stdout
    assert "Black Friday" in clean
    assert "uncommitted" not in clean

    stack.write("main.tf", SIZE.replace("huge", "small"))
    stack.write("new.auto.tfvars", "")
    dirty = review("--soft-lock-id=pr-7")
    shown = stack.kl("review", "show", dirty).stdout
    assert re.search(r"uncommitted edits, so commit \w{12} is not what was planned: main.tf, new.auto.tfvars\.", shown)
    assert "pr-7, held" in shown
    stack.kl("review", "reject", dirty)
    stack.tf("apply", "-auto-approve")
    assert "pr-7, no longer held" in stack.kl("review", "show", dirty).stdout

    # A saved plan is what counts, whatever is checked out when it is applied.
    stack.write("main.tf", SIZE.replace("huge", "vast"))
    review()
    run([*git, "checkout", "main.tf"], cwd=stack.directory, env=stack.env)
    (stack.directory / "new.auto.tfvars").unlink()
    stack.kl("apply", "plan.out")
    stack.kl("apply", "-auto-approve")
    stack.write("main.tf", SIZE.replace("huge", "tiny"))
    stack.kl("apply", "-auto-approve")
    versions = server.api.call(inspect.HISTORY, inspect.ListVersions(state_name=stack.state)).items
    assert [(len(each.commit), each.uncommitted) for each in versions[:3]] == [(40, True), (40, False), (40, True)]
    assert re.search(r"commit \w{12} with uncommitted edits", stack.kl("state", "history").stdout)


def test_in_a_set_each_stack_keeps_its_own_setting(make_stack, tmp_path):
    shown, private = make_stack(SIZE, name="web"), make_stack(SIZE.replace("huge", "salaries"), name="payroll")
    (tmp_path / ".kl.toml").write_text("[review]\nvalues = true\n")
    private.write(".kl.toml", "[review]\nvalues = false\n")
    flags = ["--all", shown.directory, private.directory, "--summary=summary.md", "--out=plans.out", "--json"]
    review_id = run([KL, "plan", *flags], cwd=tmp_path, env=shown.env).json["review_id"]
    for text in ((tmp_path / "summary.md").read_text(), shown.kl("review", "show", review_id).stdout):
        assert '+ input = "huge"' in text
        assert "salaries" not in text
