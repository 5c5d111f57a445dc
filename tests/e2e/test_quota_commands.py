import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import tools
from tests.support.plans import entry, plan_json, recorded
from tests.support.providers import local_file, with_local_provider
from tests.support.stack import resources

SECRET = "Hunter2Secret"


def creating(count):
    return plan_json(*(entry(f"t.r[{number}]", "create") for number in range(count))).decode()


def figures(level, *names):
    return [level[name] for name in names]


def test_limits_are_set_listed_and_unset(make_stack, tenant):
    stack = make_stack()

    def limits():
        listed = stack.kl("quota", "list", "--json").json["limits"]
        return {(x["path"], x["each_state"]): (x["soft"], x["hard"]) for x in listed if x["path"].startswith(tenant)}

    stack.kl("quota", "set", "--tenant", tenant, "--hard", "1000")
    stack.kl("quota", "set", "--env", f"{tenant}/prod", "--each-state", "--soft", "7", "--hard", "9")
    stack.kl("quota", "set", "--state", stack.state, "--soft", "3", "--hard", "4")
    assert stack.kl("quota", "set", "--state", stack.state, "--hard", "5", "--json").json["soft"] == 3
    shown = stack.kl("quota", "remaining").stdout.splitlines()
    assert "3 left of 3" in shown[2]
    assert "5 left of 5" in shown[2]
    assert "no limit" in shown[3]
    assert "1,000 left of 1,000" in shown[4]

    stack.kl("quota", "unset", "--state", stack.state)
    stack.kl("quota", "unset", "--env", f"{tenant}/prod", "--each-state", "--soft")
    assert limits() == {(tenant, False): (None, 1000), (f"{tenant}/prod", True): (None, 9)}
    assert figures(stack.kl("quota", "remaining", "--json").json["state"], "soft_limit", "hard_limit") == [None, 9]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("set --hard 1", "exactly one of"),
        ("set --state a --soft 5 --hard 3", "never warn"),
        ("set --state a --each-state --hard 1", "does not go with"),
        ("check", "exactly one of"),
        ("check --tf-plan p --ttl 1h", "Add --reserve"),
    ],
)
def test_wrong_usage_is_exit_64(make_stack, words, cause):
    assert cause in make_stack().kl("quota", *words.split(), expect=64).stderr


def test_a_piped_plan_passes_warns_or_is_refused(make_stack, server):
    stack = make_stack()
    server.limit(stack.state, soft=3, hard=5)
    command = ["quota", "check", "--tf-plan-json", "-"]
    assert "Quota OK: the state goes from 0 to 3" in stack.kl(*command, input=creating(3)).stderr
    assert "Warning: Soft quota exceeded" in stack.kl(*command, input=creating(5)).stderr
    refused = stack.kl(*command, "--json", input=creating(6), expect=3)
    assert "1 over its hard limit of 5" in refused.stderr
    assert (refused.json["status"], refused.json["state"]["projected"]) == ("hard_exceeded", 6)
    assert stack.kl(*command, "--json", input='{"format_version":"1.0"}', expect=1).json["error"]["hint"]


def test_a_plan_given_in_place_of_its_name_is_not_repeated(make_stack):
    plan = plan_json(variables={"password": {"value": SECRET}}).decode()
    result = make_stack().kl("quota", "check", "--tf-plan-json", plan, expect=1)
    assert "in place of a file name" in result.stderr
    assert SECRET not in result.output


def test_deleting_1000_and_creating_100_passes_over_the_limit(make_stack, server):
    stack, name = make_stack(), "seed-delete-1000-create-100.terraform-1.15.5"
    server.http.post(f"/v1/states/{stack.state}", content=recorded(f"{name}.before.tfstate.gz")).raise_for_status()
    server.limit(stack.state, hard=50)
    text = f"[command]terraform show -json\r\n{recorded(f'{name}.json.gz').decode()}\r\n::debug::exitcode: 0\r\n"
    (stack.directory / "plan.json").write_bytes(text.encode("utf-16"))
    result = stack.kl("quota", "check", "--tf-plan", "plan.json", "--json")
    assert figures(result.json["state"], "planned_delta", "projected") == [-900, 100]
    assert "other text around the plan" in result.stderr


@pytest.mark.parametrize("binary", ["terraform-1.5.7", tools.TOFU])
def test_a_binary_plan_is_checked_and_what_the_binary_prints_instead_is_refused(make_stack, server, binary):
    stack = make_stack(resources(2), binary=binary)
    stack.tf("apply", "-auto-approve")
    stack.write("main.tf", resources(3))
    events = stack.tf("plan", "-json", "-out=plan.out").stdout
    server.limit(stack.state, hard=2)
    result = stack.kl("quota", "check", "--tf-plan", "plan.out", "--json", expect=3)
    assert figures(result.json["state"], "current", "planned_delta") == [2, 1]
    for cause, text in [("event stream", events), ("state document", stack.tf("show", "-json").stdout)]:
        assert cause in stack.kl("quota", "check", "--tf-plan-json", "-", input=text, expect=1).stderr

    stack.write("main.tf", resources(1).replace("}", "lifecycle {\n prevent_destroy = true\n}\n}"))
    stack.tf("plan", "-out=failed.out", expect=1)
    assert "errored plan" in stack.kl("quota", "check", "--tf-plan", "failed.out", expect=1).stderr


ENCRYPTION = """
variable "key" {}
terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = var.key
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.m }
    plan { method = method.aes_gcm.m }
  }
}
"""


def test_an_encrypted_plans_reservation_becomes_its_states_unverified_count(make_stack):
    stack, key = make_stack(binary=tools.TOFU), f"-var=key={SECRET * 2}"
    stack.write("main.tf", ENCRYPTION + resources(4))
    stack.init(key).tf("plan", "-out=plan.out", key)
    assert SECRET not in stack.kl("quota", "check", "--tf-plan", "plan.out", "--reserve", key).output
    stack.tf("apply", key, "plan.out")
    shown = stack.kl("quota", "remaining").stdout
    assert "~4" in shown
    assert "Reserved" not in shown


def test_a_scoped_plan_is_judged_by_its_growth_and_not_against_its_own_reservation(make_stack, server):
    stack = make_stack(resources(5, "other") + resources(1))
    stack.tf("apply", "-auto-approve")
    server.limit(stack.state, hard=8)
    stack.write("main.tf", resources(5, "other") + resources(3))
    stack.kl("plan", "--target", "terraform_data.r", "--out", "plan.out", "--soft-lock-id", "pr-1")
    reply = stack.kl("quota", "check", "--tf-plan", "plan.out", "--json").json
    assert figures(reply["state"], "current", "reserved", "projected") == [6, 0, 8]
    shown = stack.tf("show", "-json", "plan.out").stdout
    command = ["quota", "check", "--tf-plan-json", "-", "--json"]
    reply = stack.kl(*command, "--soft-lock-id", "pr-1", input=shown).json
    assert figures(reply["state"], "current", "reserved", "projected") == [6, 0, 8]
    warning = stack.kl(*command, input=shown, expect=3).stderr
    assert f"starts from 1 resource, but {stack.state} holds 6" in warning


def test_reserved_room_is_shown_with_its_holder_until_released(make_stack, server, tenant):
    first, second = make_stack(name="first"), make_stack(name="second")
    server.limit(f"{tenant}/prod", hard=10)
    command = ["quota", "check", "--tf-plan-json", "-", "--reserve", "--json"]
    job = {"CI_JOB_URL": "https://ci.example/[red]jobs/7"}
    reservation = first.kl(*command, input=creating(6), env=job).json["reservation_id"]
    assert "6 reserved" in second.kl(*command, input=creating(6), expect=3).stderr
    line = second.kl("quota", "remaining").stdout.splitlines()[-1]
    assert all(part in line for part in (job["CI_JOB_URL"], first.state, reservation))
    first.kl("quota", "release", reservation)
    assert second.kl(*command, input=creating(6)).json["status"] == "ok"


def test_remaining_imports_no_server_code(make_stack):
    result = make_stack(resources(1)).kl("quota", "remaining", env={"PYTHONVERBOSE": "1"})
    imported = {line.split("'")[1] for line in result.stderr.splitlines() if line.startswith("import '")}
    assert "kl.cli.quota.remaining" in imported
    heavy = ("kl.server", "kl.plan.model", "sqlalchemy", "starlette", "uvicorn", "alembic")
    assert [name for name in imported if name.startswith(heavy)] == []


@pytest.fixture
def go_server():
    """Answers with the Go server's fields only, and keeps what it is sent."""
    state = {"current": 4, "planned_delta": 2, "projected": 6, "soft_limit": 3, "hard_limit": 5, "hard_exceeded": True}
    reply = {"state_name": "a/b/c", "state": state, "environment": {"current": 4, "hard_limit": 0, "unlimited": True}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            running.received.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.received = []
        threading.Thread(target=running.serve_forever, args=[0.05]).start()
        yield running
        running.shutdown()


def test_the_go_servers_shorter_reply_is_enough_and_only_counts_are_sent(make_stack, go_server):
    stack, where = make_stack(), ["--server", f"http://127.0.0.1:{go_server.server_port}", "--state", "a/b/c"]
    shown = stack.kl("quota", "remaining", *where).stdout
    assert [line.split()[0] for line in shown.splitlines()[2:]] == ["state", "environment"]
    assert "no limit" in shown
    plan = plan_json(entry("t.a", "create", after={"key": SECRET}), variables={"password": {"value": SECRET}})
    result = stack.kl("quota", "check", *where, "--tf-plan-json", "-", "--json", input=plan.decode(), expect=3)
    assert result.json["status"] == "hard_exceeded"
    assert json.loads(go_server.received[-1]) == {"state_name": "a/b/c", "planned_resource_delta": 1}
    assert SECRET not in result.output


@pytest.mark.parametrize("binary", tools.LATEST)
def test_a_saved_plan_is_judged_with_no_binary_provider_or_initialized_directory(make_stack, tmp_path, binary):
    stack = with_local_provider(make_stack(binary=binary), local_file("a") + resources(2))
    stack.tf("plan", "-out=plain.out")
    stack.kl("plan", "--out=kl.out", "--plan-reader", "show")
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    no_binary = {"KL_IAC_BIN": None, "PATH": str(elsewhere), "KL_API_URL": stack.server.url}
    for name in ("plain.out", "kl.out"):
        words = ["quota", "check", elsewhere, "--tf-plan", stack.directory / name, "--json"]
        assert stack.kl(*words, env=no_binary).json["state"]["projected"] == 3
    refused = stack.kl(*words, env=no_binary | {"KL_PLAN_READER": "show"}, expect=None)
    assert refused.json["error"]["code"] == "binary_not_found"
