import pytest

from kl.errors import UsageError
from kl.terraform.arguments import parse


def test_flags_take_one_dash_or_two_and_either_way_of_giving_a_value():
    one = parse("plan", ["-var", "a=b c", "-var-file=x", "-target", "t.n", "-out=p", "-lock-timeout", "1m"], {})
    two = parse("plan", ["--var=a=b c", "--var-file", "x", "--target=t.n", "--out", "p", "--lock-timeout=60s"], {})
    assert one == two
    assert (one.variables, one.targets, one.out, one.lock_timeout) == (["-var=a=b c", "-var-file=x"], ["t.n"], "p", 60)


def test_each_flag_goes_to_the_step_that_takes_it():
    found = parse("apply", ["-replace=t.n", "-refresh=false", "-parallelism=2", "-new", "value", "-backup=-"], {})
    assert found.plan == ["-replace=t.n", "-refresh=false"]
    assert (found.both, found.apply, found.unknown) == (["-parallelism=2"], ["-backup=-"], ["-new", "value"])


def test_the_environments_flags_come_first_and_lose():
    environ = {"TF_CLI_ARGS": "-input=false -var 'a=1 1'", "TF_CLI_ARGS_apply": "-auto-approve -target=t.n"}
    found = parse("apply", ["-auto-approve=false", "-var=a=2"], environ | {"TF_CLI_ARGS_plan": "-destroy"})
    assert (found.input, found.auto_approve, found.destroy) == (False, False, False)
    assert (found.variables, found.targets) == (["-var=a=1 1", "-var=a=2"], ["t.n"])


def test_destroy_cannot_be_switched_off():
    assert parse("destroy", ["-destroy=false"], {}).destroy
    with pytest.raises(UsageError, match="takes no -destroy"):
        parse("destroy", ["-destroy"], {})


@pytest.mark.parametrize(
    ("command", "words", "environ", "message"),
    [
        ("apply", ["-out=p"], {}, "`kl apply` has no -out"),
        ("plan", ["-target"], {}, "-target needs a value"),
        ("plan", ["-target="], {}, "-target needs a value"),
        ("plan", ["-lock=perhaps"], {}, "true or false"),
        ("plan", ["-lock-timeout=5"], {}, "not a duration"),
        ("plan", ["-destroy", "-refresh-only"], {}, "cannot both"),
        ("plan", [], {"TF_CLI_ARGS": "-var 'a"}, "unclosed quote"),
        ("plan", [], {"TF_CLI_ARGS_plan": "-out"}, "In TF_CLI_ARGS_plan"),
    ],
)
def test_wrong_flags_are_named(command, words, environ, message):
    with pytest.raises(UsageError, match=message):
        parse(command, words, environ)


def test_a_stray_word_is_not_repeated():
    with pytest.raises(UsageError) as refusal:
        parse("plan", ["-var", "password=correct", "horse"], {})
    assert "horse" not in str(refusal.value.as_json())
