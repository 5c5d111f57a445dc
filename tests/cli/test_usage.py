"""Spellings, help and odd paths, for every command."""

import os
import time

import pytest
import typer

from kl.cli import commands, main
from kl.cli.commands import COMMANDS
from kl.cli.terminal import meter, output
from kl.terraform.binaries import toolchain
from tests.support import tools
from tests.support.remote import Remote, block, document


def command_named(name):
    command = typer.main.get_command(main.build_app([name]))
    for word in name.split():
        command = command.commands[word]
    return command


def parsed(name, *words):
    return command_named(name).make_context(f"kl {name}", list(words)).params


@pytest.mark.parametrize(
    ("name", "words", "key", "value"),
    [
        ("state list", "-json", "as_json", True),
        ("state list", "--json -json=false", "as_json", False),
        ("state list", "-scope acme", "prefix", "acme"),
        ("token create", "ci --role read --prefix=acme", "scope", "acme"),
        ("state rm", "a.b -auto-approve", "yes", True),
        ("login", "-sso=false", "sso", False),
        ("login", "--no-sso=false", "sso", True),
        ("drift", "-j2", "jobs", 2),
        ("drift", "-var a=1 --var-file f -var=a=-json", "variables", ["-var=a=1", "-var-file=f", "-var=a=-json"]),
        ("exec", "-iac-version 1.9 state list -id=1 -- x", "words", ("state", "list", "-id=1", "--", "x")),
    ],
)
def test_flags_are_spelt_as_for_terraform_too(name, words, key, value):
    assert parsed(name, *words.split())[key] == value


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("unlock", "kl state unlock --help"),
        ("server start --port x", "kl serve --help"),
        ("rollback", "`kl state rollback`"),
        ("token delete", "create, list, revoke"),
        ("apply .", "--chdir=. apply"),
        ("apply --dry-run", "`kl plan`"),
        ("plan -chnaged", "Did you mean --changed?"),
        ("version -jsno", "--json"),
        ("quota set --scope acme", "Use --tenant or --env or --state"),
        ("state list --tenant acme", "Use --prefix"),
        ("state list a.b[0]", "kl exec -- state list 'a.b[0]'"),
        ("init -stat a", "--state"),
    ],
)
def test_a_mistake_names_the_right_spelling(user, server, words, said):
    user.set(KL_API_URL=server.url, KL_TOKEN=server.token)
    assert said in user.kl(*words.split(), expect=64).stderr


def test_state_list_with_an_address_names_the_command_for_resources(user, server):
    user.set(KL_API_URL=server.url, KL_TOKEN=server.token)
    assert "`kl exec -- state list module.db`" in user.kl("state", "list", "module.db").stderr


def test_the_binarys_state_flag_is_not_taken_in_silence(user, server, tenant):
    user.backend(address=f"{server.url}/v1/states/{tenant}/prod/app")
    assert "Use --state NAME" in user.kl("plan", "-state", f"{tenant}/dev/app", expect=64).stderr


def test_help_lists_each_command_once_and_its_examples_parse(user):
    listed = [name for section in commands.SECTIONS.values() for name in section]
    assert sorted(listed) == sorted({name.split()[0] for name in COMMANDS})
    assert set(commands.ALIASES.values()) <= {*COMMANDS, *commands.GROUPS}
    for name, examples in commands.EXAMPLES.items():
        shown = user.kl(*name.split(), "--help").stdout
        for example in examples:
            assert example in shown
            assert user.kl(*example.split()[1:], "--help").stdout.startswith("Usage:")


def path_parameters():
    for name in COMMANDS:
        for each in command_named(name).params:
            if any(kind in (each.metavar or "") for kind in ("FILE", "DIR", "PLAN", "X.tf")):
                yield name, [each.opts[-1]] if each.param_type_name == "option" else []


def test_no_odd_path_ends_in_a_traceback(user, server, tenant):
    Remote(server, f"{tenant}/prod/app").post(document(1, block("r")))
    user.set(KL_API_URL=server.url, KL_TOKEN=server.token, KL_STATE=f"{tenant}/prod/app")
    user.set(KL_IAC_BIN=tools.binary(tools.TERRAFORM))
    os.symlink("loop", "loop")
    user.write("file", "")
    for name, flag in [*path_parameters(), ("version", ["--chdir"])]:
        for path in ("loop", "loop/below", "file/below", "x" * 5000) if name != "serve" else ():
            done = user.kl(*name.split(), *flag, path, expect=None)
            assert done.returncode, (name, flag, path)


def test_a_removed_working_directory_is_named(user):
    user.directory.rmdir()
    assert "working directory has been removed" in user.kl("plan", expect=1).stderr


def test_a_log_gets_progress_now_and_then(capfd, monkeypatch):
    monkeypatch.setattr(meter, "LOG_SECONDS", 0.01)
    output.console.cache_clear()
    said = ""
    with meter.meter("Checking") as progress:
        progress("states", 2, 1000)
        while "Checking: 2 of 1,000 states (" not in said:
            time.sleep(0.01)
            said += capfd.readouterr().err
    assert said.startswith("Checking...\n")


@pytest.mark.parametrize(
    ("present", "said"), [({"pip"}, "-m pip install 'py-rattler"), (set(), "uv pip install --python")]
)
def test_the_hint_for_a_missing_binary_needs_no_checkout(user, monkeypatch, present, said):
    monkeypatch.setattr(toolchain, "find_spec", present.__contains__)
    for words in (["iac", "which"], ["iac", "install", "tofu", "latest"]):
        assert said in user.kl(*words, expect=1).stderr
