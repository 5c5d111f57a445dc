"""An option of a run means the same however it is given, for kl and for the stand-ins."""

import pytest

from kl.cli.run import flags
from kl.client.run_options import OPTIONS, RunOptions
from kl.errors import UsageError

SAMPLES = {"DURATION": "90s", "auto|show": "show", "SIZE": "7"}


def chosen(user, *words, stand_in=False):
    line = flags.read("plan", words, {}, stand_in=stand_in)
    return user.context().settings.run_options(line.run_flags)


@pytest.mark.parametrize("stand_in", [False, True])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_spelling_gives_one_value(user, name, stand_in):
    option, default = OPTIONS[name], getattr(RunOptions(), name)
    text = SAMPLES.get(option.metavar, "text") if option.metavar else str(not default).lower()
    flag = f"no-{option.flag}" if text == "false" else option.flag
    apart = [text] if option.metavar else []
    spellings = [[f"{dashes}{flag}", *apart] for dashes in ("-", "--")] + [[f"-{option.flag}={text}"]]
    values = [getattr(chosen(user, *words, stand_in=stand_in), name) for words in spellings]
    if option.variable:
        user.set(**{option.variable: text})
        values.append(getattr(chosen(user, stand_in=stand_in), name))
        user.set(**{option.variable: None})
    if option.in_file:
        table, key = ("run", name) if option.in_file is True else option.in_file
        user.write(".kl.toml", f"[{table}]\n{key} = {repr(text) if option.metavar else text}")
        values.append(getattr(chosen(user, stand_in=stand_in), name))
    assert set(values) == {values[0]} != {default}


@pytest.mark.parametrize("stand_in", [False, True])
@pytest.mark.parametrize(
    ("words", "changed"),
    [
        ("", True),
        ("-changed=false", False),
        ("--no-changed", False),
        ("-no-changed=0", True),
        ("-changed -no-changed", False),
    ],
)
def test_a_flag_wins_over_a_setting(user, words, changed, stand_in):
    user.set(KL_CHANGED="yes")
    assert chosen(user, *words.split(), stand_in=stand_in).changed == changed


def test_a_wrong_setting_names_its_source(user):
    user.write(".kl.toml", '[run]\nlease = "0s"')
    with pytest.raises(UsageError, match=r"\.kl\.toml, \[run\] lease must be from"):
        chosen(user)
    user.set(KL_LEASE="1m", KL_PLAN_READER="fast")
    assert "KL_PLAN_READER is 'fast'" in user.kl("config", expect=64).stderr


def test_config_shows_every_setting(user):
    user.write(".kl.toml", '[check]\ncommand = ["conftest", "test", "-"]\n[run]\nlease = "1m"')
    user.set(KL_PLAN_READER="show")
    shown = user.kl("config", "-json").json
    assert shown["plan_reader"] == {"value": "show", "source": "KL_PLAN_READER"}
    assert (shown["check"]["value"], shown["lease"]["value"]) == ("conftest test -", "1m")
