import pytest

from kl.stacks.remainder import is_rest_of
from tests.support.plans import entry, plan_of

A, OLD, NEW = "aws_instance.a", {"size": "s"}, {"size": "m", "id": None}
TAINTED = {"action_reason": "replace_because_tainted"}


def with_unknown_id(change):
    change["change"]["after_unknown"] = {"id": True}
    return change


CREATE = with_unknown_id(entry(A, "create", after=NEW))
UPDATE = entry(A, "update", before=OLD, after=NEW)
DELETE = entry(A, "delete", before={"id": "i-1", "uptime": 1})
REPLACE = entry(A, "create", "delete", before=OLD, after=NEW)


@pytest.mark.parametrize(
    ("agreed", "left", "is_rest"),
    [
        (CREATE, entry(A, "create", after=NEW | {"id": "known now"}), True),
        (CREATE, entry(A, "create", after=NEW | {"size": "xl"}), False),
        (CREATE, entry(A, "create", after=NEW | {"public": True}), False),
        (CREATE, entry("aws_instance.b", "create", after=NEW), False),
        (CREATE, entry(A, "delete", "create", before=NEW, after=NEW, **TAINTED), True),
        (CREATE, entry(A, "delete", "create", before=OLD, after=NEW), False),
        (CREATE, entry(A, "delete", before=NEW), False),
        (UPDATE, UPDATE, True),
        (UPDATE, REPLACE, False),
        (UPDATE, entry(A, "update", before={"size": "set by a later apply"}, after=NEW), False),
        (DELETE, entry(A, "delete", before={"id": "i-1", "uptime": 2}), True),
        (DELETE, entry(A, "delete", before={"id": "built again by a later apply", "uptime": 1}), False),
        (REPLACE, entry(A, "create", "delete", before={"size": "set by a later apply"}, after=NEW), False),
        (REPLACE, entry(A, "create", after=NEW), True),
        (REPLACE, entry(A, "delete", before=OLD, deposed="0a1b"), True),
        (REPLACE, entry(A, "delete", before=OLD), False),
        (entry(A, "no-op", before=OLD, after=OLD), UPDATE, False),
    ],
)
def test_only_what_is_left_of_the_agreed_plan_needs_no_new_yes(agreed, left, is_rest):
    assert is_rest_of(plan_of(left), plan_of(agreed)) is is_rest
