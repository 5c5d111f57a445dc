"""With fast start, the output, the exit code and the saved plan are the plain binary's, and that binary applies it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import tools
from tests.support.aws import edit, with_aws_stack
from tests.support.fast_start import USED, actions, add_large, assert_same_plan, real_program, starts
from tests.support.stand_in import stand_in, without_timing

every_binary = pytest.mark.parametrize("binary", tools.MATRIX)
ID = 'resource "random_id" "a" {\n  byte_length = 2\n}\n'
RANDOM = 'terraform {\n  required_providers {\n    random = { source = "hashicorp/random", version = "%s" }\n  }\n}\n'


class _Echo(BaseHTTPRequestHandler):
    """Each object names the first part of the address that it was asked for at."""

    def do_GET(self):
        thing = {"id": "a", "from": self.path.split("/")[1]}
        body = json.dumps(thing if self.path.endswith("/a") else [thing]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _read(name, provider, repeat=""):
    search = 'path = "/things"\nsearch_key = "id"\nsearch_value = "a"'
    return f'data "restapi_object" "{name}" {{\n{repeat}\nprovider = {provider}\n{search}\n}}\n'


@every_binary
def test_each_provider_configuration_has_its_own_process_on_protocol_6(large_stack, echo, binary):
    names = [f"p{number}" for number in range(12)]
    config = "".join(
        f'provider "restapi" {{\nalias = "{name}"\nuri = "{echo}/{name}"\n}}\n' + _read(name, f"restapi.{name}")
        for name in names
    )
    reads = {name: f"data.restapi_object.{name}" for name in names}
    if binary.startswith("tofu"):
        config += 'locals {\nsites = toset(["x", "y", "z"])\nused = toset([for s in local.sites : s])\n}\n'
        config += f'provider "restapi" {{\nalias = "each"\nfor_each = local.sites\nuri = "{echo}/${{each.key}}"\n}}\n'
        config += _read("each", "restapi.each[each.key]", "for_each = local.used")
        reads |= {key: f'data.restapi_object.each["{key}"]' for key in "xyz"}
    config += "".join(f'output "{name}" {{\nvalue = {read}.api_data.from\n}}\n' for name, read in reads.items())
    stack = large_stack(config, "restapi", binary=binary)

    plan = assert_same_plan(stack)
    assert {name: change["after"] for name, change in plan["output_changes"].items()} == {name: name for name in reads}
    stack.tf("apply", "plan")

    starts(stack)
    assert stack.kl("plan", "--json").json["fast_start"] == {"used": True, "reason": None}
    # The plan takes over the processes that validated. A repeated call may keep one for a moment, as on 1.5.
    assert len(reads) <= len(starts(stack)) <= 2 * len(reads)
    cached = [path.read_bytes() for path in stack.directory.parent.glob("*-home/.cache/kilolock/providers/*")]
    assert b"6" in [content[4:] for content in cached]


@every_binary
@pytest.mark.parametrize("where", ["server", "file"])
def test_imports_and_types_that_only_the_state_has(large_stack, binary, where):
    stack = large_stack(ID, "random", "local", binary=binary, local_state=where == "file")
    read = 'data "local_sensitive_file" "gone" {\nfilename = "main.tf"\n}\n'
    stack.write("gone.tf", read + 'resource "random_pet" "gone" {}\nmodule "m" {\nsource = "./m"\ncount = 1\n}\n')
    stack.write(
        "m/main.tf",
        'resource "random_uuid" "gone" {}\ndata "local_file" "gone" {\nfilename = "${path.module}/main.tf"\n}\n',
    )
    stack.init().tf("apply", "-auto-approve")

    stack.write(
        "gone.tf",
        'import {\nto = random_integer.n\nid = "5,1,9"\n}\nresource "random_integer" "n" {\nmin = 1\nmax = 9\n}\n',
    )
    assert stand_in(stack, "show", "-json").stdout == stack.tf("show", "-json").stdout
    assert_same_plan(stack, "-refresh-only", expect=None)
    plan = assert_same_plan(stack)
    assert actions(plan) == {
        "random_id.a": "no-op",
        "random_integer.n": "no-op",
        "random_pet.gone": "delete",
        "module.m[0].random_uuid.gone": "delete",
    }
    stack.tf("apply", "plan")
    assert stack.tf("state", "list").stdout.split() == ["random_id.a", "random_integer.n"]


@pytest.mark.parametrize("binary", [name for name in tools.MATRIX if name != "terraform-1.5.7"])
def test_functions_ephemeral_resources_actions_and_moves_across_types(large_stack, binary):
    sources = "".join(f'{name} = {{ source = "hashicorp/{name}" }}\n' for name in ("local", "null", "random"))
    required = f"terraform {{\nrequired_providers {{\n{sources}}}\n}}\n"
    stack = large_stack(required + 'resource "null_resource" "old" {}\n', "local", "null", "random", binary=binary)
    stack.tf("apply", "-auto-approve")

    config = ID + 'output "is" {\nvalue = [for name in [".", "none"] : provider::local::direxists(name)]\n}\n'
    if binary != "tofu-1.9.1":
        config += 'moved {\nfrom = null_resource.old\nto = terraform_data.new\n}\nresource "terraform_data" "new" {}\n'
    if binary in tools.LATEST:
        config += 'ephemeral "random_password" "p" {\nlength = 9\n}\n'
        config += 'check "c" {\nassert {\ncondition = length(ephemeral.random_password.p.result) == 9\n'
        config += 'error_message = "Short."\n}\n}\n'
    if binary == tools.TERRAFORM:
        config += 'action "local_command" "touch" {\nconfig {\ncommand = "touch"\narguments = ["touched"]\n}\n}\n'
        trigger = "action_trigger {\nevents = [after_create]\nactions = [action.local_command.touch]\n}"
        config += f'resource "random_pet" "b" {{\nlifecycle {{\n{trigger}\n}}\n}}\n'
    stack.write("main.tf", required + config)

    assert stand_in(stack, "validate", "-json").stdout == stack.tf("validate", "-json").stdout
    plan = assert_same_plan(stack)
    assert plan["output_changes"]["is"]["after"] == [True, False]
    assert actions(plan).get("terraform_data.new") == (None if binary == "tofu-1.9.1" else "no-op")
    assert not (stack.directory / "touched").exists()
    stack.tf("apply", "plan")
    assert (stack.directory / "touched").exists() == (binary == tools.TERRAFORM)


@every_binary
def test_an_old_provider_and_its_upgrade(large_stack, binary):
    """The old one must be asked for its schema in each process. The new one upgrades the stored string."""
    string = 'resource "random_string" "s" {\nlength = 9\n}\n'
    stack = large_stack(RANDOM % "3.1.0" + string, "random-3.1", "random", binary=binary)
    assert_same_plan(stack)
    stack.tf("apply", "plan")

    stack.write("main.tf", RANDOM % "~> 3.9" + string + 'resource "random_bytes" "new" {\nlength = 1\n}\n')
    refused = assert_same_plan(stack, expect=1, verdict='hashicorp/random 3.1.0, which may not meet "~> 3.9"')
    assert "Inconsistent dependency lock file" in refused.stderr

    stack.init("-upgrade")
    assert actions(assert_same_plan(stack)) == {"random_string.s": "no-op", "random_bytes.new": "create"}
    stack.tf("apply", "plan")


@every_binary
def test_mistakes_read_as_they_do_without_it(large_stack, binary):
    stack = large_stack(ID, "random", binary=binary)
    for config, verdict, words in [
        ('resource "random_id" "a" {\nbyte_lenght = 2\n}\n', USED, "Unsupported argument"),
        ('resource "random_string" "a" {\nlength = 0\n}\n', USED, "at least 1"),
        ('resource "random_pett" "a" {}\n', "has no type random_pett", 'Did you mean "random_pet"'),
        ('data "random_pet" "a" {}\n', "has no type random_pet", "Invalid data source"),
    ]:
        stack.write("main.tf", config)
        assert words in " ".join(assert_same_plan(stack, expect=1, verdict=verdict).stderr.split())
        fast, plain = stand_in(stack, "validate", "-no-color", expect=1), stack.tf("validate", expect=1)
        assert (without_timing(fast.stdout), fast.stderr) == (without_timing(plain.stdout), plain.stderr)


def test_a_schema_that_depends_on_a_variable_is_kept_for_each_setting(large_stack):
    script = f'[ "$RANDOM_BETA" = true ] && exec "$real"\nexec {real_program("random-3.1")}'
    stack = large_stack('resource "random_bytes" "a" {\nlength = 1\n}\n', "random", script=script)
    assert_same_plan(stack, env={"RANDOM_BETA": "true"})
    assert_same_plan(stack, env={"RANDOM_BETA": "false"}, expect=1, verdict="has no type random_bytes")


def test_an_encrypted_state_gets_the_whole_schema(large_stack):
    encryption = """terraform {
      encryption {
        key_provider "pbkdf2" "k" {
          passphrase = "a passphrase of some length"
          iterations = 200000
        }
        method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
        state { method = method.aes_gcm.m }
      }
    }
    """
    for local_state in (True, False):
        config = encryption + 'resource "random_pet" "gone" {}\n'
        stack = large_stack(config, "random", binary=tools.TOFU, local_state=local_state)
        stack.tf("apply", "-auto-approve")
        stack.write("main.tf", encryption + ID)
        assert actions(assert_same_plan(stack))["random_pet.gone"] == "delete"


@pytest.mark.any_protocol("cloud")
def test_scoped_and_changed_runs_and_drift_have_it_and_the_apply_does_not(large_stack):
    stack = large_stack(ID + 'resource "random_pet" "b" {}\n', "random")
    add_large(stack, "random", 'cat /proc/$PPID/comm >>"$HOME/parents"; exec "$real"')
    (stack.directory / ".terraform.lock.hcl").unlink()
    stack.init()
    parents = stack.directory.with_name(f"{stack.directory.name}-home") / "parents"

    def starters(*words):
        parents.write_text("")
        stack.kl(*words)
        return {"terraform" if name == "terraform" else "kl" for name in parents.read_text().split()}

    assert starters("plan", "--out", "plan") == {"kl"}
    assert starters("apply", "plan") == {"terraform"}
    assert starters("drift") == starters("validate") == {"kl"}
    assert starters("show") == set()
    assert starters("validate", "--no-fast-start") == starters("drift", "--no-fast-start") == {"terraform"}
    stack.write("main.tf", ID.replace("2", "3") + 'resource "random_pet" "b" {}\n')
    assert starters("plan", "--target", "random_id.a") == starters("plan", "--changed") == {"kl"}


@pytest.mark.exhaustive
@every_binary
def test_the_aws_stack(make_stack, moto, binary):
    stack = with_aws_stack(make_stack(binary=binary), moto).init()
    assert_same_plan(stack)
    stack.tf("apply", "plan")
    edit(stack, "main.tf", "5432", "5433")
    assert actions(assert_same_plan(stack))["aws_security_group_rule.database_from_web"] == "delete-create"
    stack.tf("apply", "plan")
