"""Variables reach every step of the binary, however they were given. test_same_as_the_binary.py has the breadth."""

import os
import pty
import select
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import tools
from tests.support.processes import KL, run, wait_for
from tests.support.runs import WAIT, FakeProject, at_gate, encryption, read_until

TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


def shell(stack, words, **options):
    return run(["bash", "-c", f"{KL} {words}"], cwd=stack.directory, env=stack.env, **options)


def test_a_second_plan_has_the_piped_and_the_typed_values_of_the_first(make_stack):
    stack = make_stack(f"""
variable "replicas" {{ default = 1 }}
variable "label" {{}}
resource "terraform_data" "net" {{
  provisioner "local-exec" {{ command = "{WAIT}" }}
}}
resource "terraform_data" "db" {{
  count = var.replicas
  input = [terraform_data.net.id, var.label]
}}""")
    words = "apply -auto-approve --lock-timeout=2m --target=terraform_data.db -var-file=<(echo replicas = 3)"
    with (
        at_gate(stack, "--target=terraform_data.net", "-var=label=first"),
        stack.spawn("bash", "-c", f"{KL} {words}") as second,
    ):
        second.stdin.write("typed\n")
        second.stdin.flush()
        read_until(second, "Waiting up to")
        stack.write("go", "")
        output = second.communicate()[0]
    assert (second.returncode, "Planning again" in output, stack.count()) == (0, True, 4), output
    assert "typed" in str(stack.stored())


def test_secrets_are_asked_for_once_unseen_and_programs_can_use_the_terminal(make_stack):
    stack = make_stack("""
variable "code" {
  type        = string
  ephemeral   = true
  description = "From your phone."
}
resource "terraform_data" "a" {
  provisioner "local-exec" { command = "printf 'MFA? ' > /dev/tty; read mfa < /dev/tty; echo ${var.code} $mfa > used" }
}""")
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-Sc", TAKE_TERMINAL, KL, "apply", "-auto-approve"]
    screen = bytearray()

    def shows(text):
        with suppress(OSError):
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 9999))
        return text in screen

    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        with subprocess.Popen(command, cwd=stack.directory, env=stack.env, stdin=stdin) as process:
            for question, answer in [(b"Enter a value: ", b"hunter2\n"), (b"MFA? ", b"654321\n")]:
                wait_for(lambda text=question: shows(text), question)
                keys.write(answer)
            wait_for(lambda: shows(b"Apply complete"), "the apply")
        assert (process.returncode, (stack.directory / "used").read_text()) == (0, "hunter2 654321\n")
    assert (screen.count(b"Enter a value"), b"From your phone." in screen, b"hunter2" in screen) == (1, True, False)


@pytest.mark.parametrize("binary", ["tofu-1.9.1", tools.TOFU])
def test_a_passphrase_may_be_piped_or_typed(make_stack, binary):
    stack, phrase = make_stack(binary=binary), "a passphrase for tests only"
    block = encryption("state", "plan", passphrase="var.phrase")
    variables = 'variable "phrase" { sensitive = true }\nvariable "name" {}\n'
    stack.write("main.tf", f'{variables}terraform {{\nencryption {{{block}}}\n}}\noutput "o" {{ value = var.name }}\n')
    stack.init(f"-var=phrase={phrase}")
    piped = f"""-var-file=<(echo 'phrase = "{phrase}"')"""
    shell(stack, f"plan -out=saved {piped}", input="typed\n")
    shell(stack, f"quota check --tf-plan saved {piped}")
    applied = shell(stack, "apply saved", input=phrase + "\n")
    assert ('o = "typed"' in applied.stdout, "var.name" in applied.stdout) == (True, False)
    assert "encrypted_data" in stack.stored()


@pytest.mark.every_release
def test_a_key_that_an_automatic_file_would_replace_is_refused_before_the_apply(make_stack):
    stack, flag = make_stack(binary="tofu-1.9.1"), "-var=phrase=the passphrase of the flag"
    block = encryption("state", passphrase="var.phrase")
    stack.write(
        "main.tf", f'variable "phrase" {{}}\nterraform {{\nencryption {{{block}}}\n}}\noutput "o" {{ value = 1 }}\n'
    )
    stack.write("terraform.tfvars", 'phrase = "the passphrase of the file"')
    stack.init(flag)
    assert "var.phrase makes the encryption key" in stack.kl("apply", "-auto-approve", flag, expect=1).stderr


def test_a_const_variable_reaches_show_and_drift_reads_a_pipe_once_for_all_stacks(make_stack):
    stacks = [make_stack(name=name) for name in ("one", "two")]
    piped = """-var-file=<(echo 'flavour = "blue"')"""
    for stack in stacks:
        stack.write("blue/main.tf", 'resource "terraform_data" "x" {}')
        variable = 'variable "flavour" {\n  type = string\n  const = true\n}\n'
        stack.write("main.tf", variable + 'module "m" { source = "./${var.flavour}" }')
        stack.init("-var=flavour=blue")
    shell(stacks[0], f"apply -auto-approve --plan-reader=show {piped}")
    checked = shell(stacks[0], f"drift --json {piped} . {stacks[1].directory}", expect=2).json
    assert [report["status"] for report in checked["stacks"]] == ["clean", "not_applied"]


def test_a_release_that_takes_no_variables_with_a_saved_plan_drops_none_in_silence(make_stack):
    config = 'variable "image" {}\nresource "terraform_data" "a" { input = var.image }'
    stack = make_stack(config, binary="terraform-1.9.8")
    stack.kl("plan", "-var=image=old", "-out=saved")
    assert "another value than the saved plan" in stack.kl("apply", "-var=image=new", "saved", expect=1).stderr
    assert stack.stored() is None
    assert "-var and -var-file change nothing" in stack.kl("apply", "-var=image=old", "saved").stderr


def test_a_secret_from_the_environment_stays_out_of_the_arguments(tmp_path):
    project = FakeProject(tmp_path)
    project.kl("apply", "-auto-approve", "-var=open=1", env={"TF_CLI_ARGS": "-var=password=hunter2"})
    calls = project.calls()
    assert "-var=open=1" in calls["plan"]
    assert (list(calls), "hunter2" in str(calls)) == (["plan", "show", "apply"], False)
