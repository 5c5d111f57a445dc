import pytest

from kl.errors import UsageError
from kl.terraform import cli_args
from kl.terraform.arguments import parse, parse_init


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
        ("plan", ["-lock=tRuE"], {}, "true or false"),
        ("plan", ["-out", "-no-color"], {}, "-out needs a value"),
        ("plan", ["-parallelism=many"], {}, "whole number"),
        ("plan", ["-refresh-only", "-refresh=false"], {}, "cannot both"),
        ("plan", ["-json", "-json-into=events"], {}, "cannot both"),
        ("plan", ["saved"], {}, "Too many"),
        ("apply", ["saved", "-auto-approve"], {}, "Too many"),
        ("apply", ["-auto-approve"], {"TF_CLI_ARGS_apply": "saved"}, "Too many"),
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


@pytest.mark.parametrize(
    ("words", "field", "value"),
    [
        ("-refresh", "refresh", True),
        ("-refresh=false -refresh=T", "refresh", True),
        ("-refresh=0", "refresh", False),
        ("-minimal-refresh", "refresh", False),
        ("-json=1", "input", False),
        ("-json --json=false", "json", False),
        ("-replace a.b --replace=c.d", "replace", ["a.b", "c.d"]),
        ("-lock-timeout=.5s", "lock_timeout", 0.5),
        ("-lock-timeout=-5s", "lock_timeout", 0),
        ("-lock-timeout=1d", "lock_timeout", 86400),
        ("-state=a -state=", "both", []),
        ("saved -no-color", "no_color", True),
        ("-- saved -compact-warnings", "plan_file", "saved"),
        ("-new-switch saved -no-color", "plan_file", "saved"),
        ("-new value saved", "unknown", ["-new", "value"]),
        ("-policies folder", "plan_file", None),
    ],
)
def test_values_are_typed(words, field, value):
    assert getattr(parse("apply", words.split(), {}), field) == value


def test_init_reads_the_same_way():
    environ = {"TF_CLI_ARGS_init": r'-backend-config "address=h\$t" -force-copy'}
    found = parse_init(["--backend-config=file", "-plugin-dir", "-reconfigure", "-cloud=false"], environ)
    assert found == (["address=h$t", "file"], False, True, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"""a "b\$ \"c" 'd\e' f\ g""", ["a", 'b$ "c', r"d\e", "f g"]),
        ("a\r\n\tb'c'\"d\" #e", ["a", "bcd", "#e"]),
        ("a b;c d", ["a", "b"]),
        ("'a;(`' \"|)\"", ["a;(`", "|)"]),
        *((text, None) for text in (r"a\nb", "a ''", "$(a)", "`a`", "a)", "2>b", "a\\", '"a')),
    ],
)
def test_variables_are_split_as_the_binary_splits_them(text, words):
    if words is None:
        with pytest.raises(UsageError, match="TF_CLI_ARGS has"):
            cli_args.split(text)
    else:
        assert cli_args.split(text) == cli_args.split(cli_args.join(words)) == words
