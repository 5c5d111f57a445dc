"""Which hold blocks which, cell by cell. The tables here are written out by hand, as a check on the source."""

import pytest

from kl.core.api.slices import Scope, Slice
from kl.server.model.holds import (
    Hold,
    Term,
    blockers,
    blocks,
    inherited_reservation,
    write_blockers,
)
from kl.server.model.quota import Reserved


def scope(writes="t.a", reads=None):
    return Scope(Slice("kl-slice-00000000", "", 0, []), reads=[reads] if reads else [], writes=[writes])


def hold(name, hold_id="x", address="t.a", **fields):
    """`name` is plan, apply, rm, soft_lock, waiter or reservation, with "scoped-" in front if it has a scope."""
    what = name.removeprefix("scoped-")
    operation = {"plan": "plan", "apply": "OperationTypeApply", "rm": "state-rm"}.get(what, "")
    fields.setdefault("scope", scope(address) if what != name else None)
    fields.setdefault("term", Term(created_at=0, renewed_at=1))
    return Hold(kind="run" if operation else what, id=hold_id, operation=operation, **fields)


WANTED = ["plan", "scoped-plan", "apply", "rm", "scoped-apply", "soft_lock", "scoped-soft_lock"]
# X: always waits. o: waits if the scopes overlap. .: never waits.
UNRELATED = """
    plan              X . X X X . .
    scoped-plan       . . . . . . .
    apply             X X X X X X X
    rm                X X X X X X X
    scoped-apply      X . X X o X o
    soft_lock         . . X X X X X
    scoped-soft_lock  . . X X o X o
    waiter            . . . . X . .
    reservation       . . . . . . .
"""
UNDER_ONE_SOFT_LOCK = """
    plan              X . X X X . .
    scoped-plan       . . . . . . .
    apply             X X X X X . .
    rm                X X X X X . .
    scoped-apply      X . X X o . .
    soft_lock         . . . . . . .
    scoped-soft_lock  . . . . . . .
"""


def cells(table):
    rows = map(str.split, table.strip().splitlines())
    return [(held, wanted, mark) for held, *marks in rows for wanted, mark in zip(WANTED, marks, strict=True)]


@pytest.mark.parametrize(("held", "wanted", "mark"), cells(UNRELATED))
def test_unrelated_holds(held, wanted, mark):
    assert blocks(hold(held, "one"), hold(wanted, "two")) == (mark != ".")
    assert blocks(hold(held, "one"), hold(wanted, "two", "t.b")) == (mark == "X")
    assert blocks(hold(held, "one", soft_lock_id="a"), hold(wanted, "two", soft_lock_id="b")) == (mark != ".")


@pytest.mark.parametrize(("held", "wanted", "mark"), cells(UNDER_ONE_SOFT_LOCK))
def test_holds_under_one_soft_lock(held, wanted, mark):
    def under(name, address):
        return hold(name, "pr-1", address) if "soft_lock" in name else hold(name, "x", address, soft_lock_id="pr-1")

    assert blocks(under(held, "t.a"), under(wanted, "t.a")) == (mark != ".")
    assert blocks(under(held, "t.a"), under(wanted, "t.b")) == (mark == "X")


def test_a_waiter_blocks_only_from_its_second_try():
    assert not blocks(hold("waiter", term=Term(created_at=5, renewed_at=5)), hold("scoped-apply"))


def test_scopes_may_share_what_both_only_read():
    held = hold("scoped-apply", scope=scope("t.a", reads="t.shared"))
    assert not blocks(held, hold("scoped-apply", scope=scope("t.b", reads="t.shared")))
    assert blocks(held, hold("scoped-apply", scope=scope("t.shared")))
    assert blocks(held, hold("scoped-apply", scope=scope("t.b", reads="t.a")))


def test_a_write_passes_its_own_lock_and_soft_lock_only():
    lock, soft_lock = hold("apply", soft_lock_id="pr-1"), hold("soft_lock", "pr-1")
    assert write_blockers([lock, soft_lock], lock, "pr-1") == []
    assert write_blockers([lock, soft_lock], None, "pr-1") == [lock]
    assert (
        write_blockers([lock, soft_lock], None, None) == blockers([lock, soft_lock], hold("apply")) == [soft_lock, lock]
    )


@pytest.mark.parametrize(
    ("actor", "soft_lock_id", "scoped", "growth"),
    [("ci", "pr-1", False, 5), ("ci", None, False, 2), ("ci", None, True, None), ("other", "pr-2", False, None)],
)
def test_which_reservation_an_apply_takes_over(actor, soft_lock_id, scoped, growth):
    held = [hold("reservation", actor="ci", reserved=Reserved(2)), hold("soft_lock", "pr-1", reserved=Reserved(5))]
    assert inherited_reservation(held, actor, soft_lock_id, scoped=scoped) == (growth and Reserved(growth))
