from pathlib import Path

import pytest

from kl.client.settings import ListSetting
from kl.drift.ignoring import Ignored
from kl.errors import InvalidInputError
from kl.plan.findings import Finding, OutsideChange

GROUP = 'module.web["a:b"].aws_autoscaling_group.main'
ALL = ("desired_capacity", "tags", "tags_all")


@pytest.mark.parametrize(
    ("entry", "action", "counted", "ignored"),
    [
        ("aws_autoscaling_group", "changed", [], [ALL]),
        ('module.web["a:b"]', "deleted", [], [ALL]),
        ("module.web:*", "changed", [], [ALL]),
        ("*aws_autoscaling_group.*:desired_capacity", "changed", [ALL[1:]], [ALL[:1]]),
        ("aws_autoscaling_group:tags", "changed", [ALL[:1]], [ALL[1:]]),
        ("aws_autoscaling_group:*", "deleted", [ALL], []),
        ("aws_autoscaling_group:min_size", "changed", [ALL], []),
        ("aws_instance", "changed", [ALL], []),
    ],
)
def test_what_an_entry_ignores(entry, action, counted, ignored):
    parts = Ignored(ListSetting([entry], Path(".kl.toml"))).split([OutsideChange(Finding(GROUP, action, ALL), True)])
    assert [[each.finding.attributes for each in part] for part in parts] == [counted, ignored]


@pytest.mark.parametrize("entry", [":tags", "aws_instance.web:", "aws_instance:tags.Name", "aws instance"])
def test_an_entry_that_can_match_nothing_is_refused(entry):
    with pytest.raises(InvalidInputError, match=r"\[drift\] ignore"):
        Ignored(ListSetting([entry], Path(".kl.toml")))
