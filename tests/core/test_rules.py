"""Patterns, and which rules a set of removals breaks."""

import json
from datetime import UTC, datetime

import pytest

from kl.core.api.rules import Removal, Rule
from kl.core.patterns import patterns_for_address, require_address_pattern, require_type_pattern
from kl.core.rules import broken_rules, describe
from kl.errors import InvalidInputError
from kl.plan.details import details_of
from kl.server.model.removals import removals
from tests.support.plans import entry, plan_of

DEEP = 'module.db["eu.1"].module.main.aws_db_instance.this[0]'


def rule(kind="protect", path="acme", **fields):
    return Rule(path, kind, "ann", datetime(2026, 1, 1, tzinfo=UTC), **fields)


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("aws_db_instance", True),
        ("aws_db_*", True),
        ("*", True),
        ("module.db", True),
        ('module.db["eu.1"]', True),
        ('module.db["eu*"].*', True),
        ("module.db.module.main.aws_db_instance.this", True),
        ("*.aws_db_instance.this", True),
        (DEEP, True),
        ("aws_db", False),
        ("module.d", False),
        ("module.main", False),
        ('module.db["eux1"]', False),
        ("aws_db_instance.this", False),
        (DEEP.replace("[0]", "[1]"), False),
        ("*e" * 60 + "*x", False),
    ],
)
def test_what_a_pattern_matches(pattern, matches):
    require_address_pattern(pattern)
    assert patterns_for_address(("other", pattern), DEEP) == ((pattern,) if matches else ())


@pytest.mark.parametrize("pattern", ["", " aws_vpc", "aws_vpc,aws_db", "aws_vpc.a[eu]", "aws_.*$", "aws_vpc.", "a\nb"])
def test_a_pattern_that_could_match_nothing_is_refused(pattern):
    for require in (require_address_pattern, require_type_pattern):
        with pytest.raises(InvalidInputError):
            require(pattern)


@pytest.mark.parametrize(
    ("removal", "breaks"),
    [
        (Removal("t.db", "destroy"), True),
        (Removal("t.db[0]", "replace"), True),
        (Removal("t.db", "forget"), True),
        (Removal("t.web", "destroy"), False),
        (Removal("t.db", "move", "t.web"), True),
        (Removal("t.db", "move", "t.db[0]"), False),
        (Removal("t.web", "move", "t.db"), False),
        (Removal("t.db", "move", "t.guarded_as_high"), False),
        (Removal("t.db", "move", "t.guarded_lower"), True),
        (Removal("t.db", "replace", "t.web"), True),
        (Removal("t.web", "replace", "t.db"), True),
    ],
)
def test_protection(removal, breaks):
    rules = [rule(pattern="t.db"), rule(pattern="t.guarded_as_high"), rule(path="acme/prod", pattern="t.guarded_lower")]
    assert [each.rule for each in broken_rules(rules, [removal])] == (rules[:1] if breaks else [])


@pytest.mark.parametrize(
    ("actions", "extra", "count"),
    [
        ("destroy replace", {}, None),
        ("destroy replace remove", {}, 3),
        ("destroy forget forget move", {}, None),
        ("destroy", {"destroyed_before": 2}, 3),
        ("move", {"destroyed_before": 9}, None),
        ("destroy", {"unlisted": 5}, 6),
    ],
)
def test_a_cap_of_two(actions, extra, count):
    found = broken_rules([rule("max_destroy", limit=2)], [Removal("t.a", each) for each in actions.split()], **extra)
    assert [each.count for each in found] == ([count] if count else [])


def test_a_finding_names_the_rule_its_author_and_the_addresses_as_text():
    (broken,) = broken_rules([rule(pattern="t")], [Removal(f't.a["\x1b{n}"]', "destroy") for n in range(12)])
    assert describe(broken).startswith('--protect t, set on acme by ann: t.a["\\x1b0"] (destroy), ')
    assert describe(broken).endswith(", 2 more")


def test_a_plans_details():
    plan = plan_of(
        entry("t.new", "create"),
        entry("t.gone", "delete"),
        entry("t.swapped", "create", "delete"),
        entry("u.forgotten", "forget"),
        entry("v.retyped", "no-op", previous_address="t.retyped"),
    )
    details = details_of(plan, whole_state=False)
    assert (details.type_changes, details.leaving_types) == ({"t": -1, "u": -1, "v": 1}, {"t": 1, "u": 1})
    assert details.removals == [
        Removal("t.gone", "destroy"),
        Removal("t.swapped", "replace"),
        Removal("u.forgotten", "forget"),
        Removal("t.retyped", "move", "v.retyped"),
    ]


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ({"t.a": ["1"]}, {"t.a": ["1", "2"]}, []),
        ({"t.a": ["1"]}, {}, [("t.a", "remove", None)]),
        ({"t.a": ["1"]}, {"t.a": ["2"]}, [("t.a", "replace", None)]),
        ({"t.a": ["1"]}, {"t.b": ["1"]}, [("t.a", "move", "t.b")]),
        ({"t.a": [None]}, {"t.b": [None]}, [("t.a", "remove", None)]),
        ({"t.a": ["1"], "t.b": ["1"]}, {"t.b": ["1"]}, [("t.a", "remove", None)]),
    ],
)
def test_what_a_write_removes(before, after, found):
    def rows(ids):
        blocks = {key: {"instances": [{"attributes": {"id": each}} for each in listed]} for key, listed in ids.items()}
        return [(key, json.dumps(block).encode()) for key, block in blocks.items()]

    assert removals(rows(before), rows(after)) == [Removal(*each) for each in found]
