import tomllib
from pathlib import Path

import pytest

from kl.client.settings import KEYS, parse_file
from kl.errors import InvalidInputError, UsageError
from kl.project.settings_file import with_values

CLEAN = '# für das Team\n[iac]\nversion = "1.9.8"\n\n[backend]\nstate = "prod/app"\n'


def test_flag_then_environment_then_nearest_file(user):
    outer = user.write("../.kl.toml", '[iac]\nbin = "tofu"\nversion = "1.1"')
    assert user.context().settings.version.value == "1.1"
    inner = user.write(".kl.toml", '[iac]\nversion = "1.2"')
    assert user.context().settings.version == ("1.2", str(inner))
    assert user.context().settings.bin == ("tofu", str(outer.resolve()))
    user.set(KL_IAC_VERSION="")
    assert user.context().settings.version.value == "1.2"
    user.set(KL_IAC_VERSION="1.3")
    assert user.context().settings.version == ("1.3", "KL_IAC_VERSION")
    assert user.context(iac_version="1.4").settings.version == ("1.4", "--iac-version")


def test_an_empty_flag_does_not_fall_back(user):
    with pytest.raises(UsageError, match="--state is empty"):
        _ = user.context(state="").settings


def test_paths_in_a_file_start_at_its_folder(user):
    user.write("../.kl.toml", '[iac]\nbin = "tools/tf"\n[backend]\nca_bundle = "~/ca.pem"')
    settings = user.context().settings
    assert settings.bin.value == str(user.directory.parent / "tools/tf")
    assert settings.ca_bundle.value == str(user.home / "ca.pem")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_editors_save_it(user, encoding, newline):
    user.write(".kl.toml", CLEAN.replace("\n", newline).encode(encoding))
    settings = user.context().settings
    assert (settings.version.value, settings.state.value) == ("1.9.8", "prod/app")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[iac]\nverison = "1"', "Did you mean `version` under [iac]?"),
        ('[iac]\nVersion = "1"', "Did you mean `version` under [iac]?"),
        ('version = "1"', "Did you mean `version` under [iac]?"),
        ('[iac]\nstate = "a"', "Did you mean `state` under [backend]?"),
        ('[backend]\nserver = "a"', "Did you mean `url` under [backend]?"),
        ('[backend]\nca-bundle = "a"', "Did you mean `ca_bundle`"),
        ('[backnd]\nurl = "a"', "Did you mean [backend]?"),
        ('[iac]\nzzz = "a"', "The keys are"),
        ('[iac]\nbin =\xa0"tofu"', "Line 2 holds the invisible character U+00A0"),
        ("```toml\n[iac]\n```", "Markdown fence"),
        ("[iac]\nversion = 1.10", "number 1.1"),
        ("[iac]\nversion = 1.9.8", "line 2"),
        ('[iac]\nbin = "C:\\tools\\terraform"', "'single' quotes"),
        ('[backend]\ntoken = "hunter2"', "meant to be committed"),
        ('[auth]\npassword = "hunter2"', "meant to be committed"),
    ],
)
def test_a_mistake_gets_its_remedy(user, text, said):
    user.write(".kl.toml", text)
    with pytest.raises(InvalidInputError) as caught:
        _ = user.context().settings
    shown = f"{caught.value.message} {caught.value.hint}"
    assert said in shown
    assert ".kl.toml" in shown
    assert "hunter2" not in shown


def test_the_example_shows_every_key():
    path = Path(__file__).parents[2] / ".kl.toml.example"
    tables = parse_file(path.read_text().replace("# ca_bundle", "ca_bundle"), path)
    assert {table: tuple(keys) for table, keys in tables.items()} == KEYS


@pytest.mark.parametrize(
    ("text", "comments"),
    [
        ("", 0),
        (CLEAN, 1),
        ("[backend] # ours\n  state='old' # why\n[iac]", 2),
        ('# top\n[iac]\nbin = "tofu"', 1),
        ('backend = { state = "old", ca_bundle = "ca.pem" }', 0),
    ],
)
def test_setting_values_keeps_the_rest(text, comments):
    values = {"url": "https://kl.example", "state": "a/b/c"}
    edited = with_values(text, Path("x"), {"backend": values})
    before = tomllib.loads(text)
    assert tomllib.loads(edited) == before | {"backend": before.get("backend", {}) | values}
    assert edited.count("#") == comments
