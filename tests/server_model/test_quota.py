import pytest

from kl.server.model.quota import Allowance, Level, judge


def status(level, delta, allowance=None):
    return judge("a/b/c", (Level(), level, Level()), delta, allowance).status


@pytest.mark.parametrize(
    ("level", "delta", "expected"),
    [
        (Level(0, 0, 3, 5), 3, "ok"),
        (Level(0, 0, 3, 5), 5, "soft_exceeded"),
        (Level(0, 0, 3, 5), 6, "hard_exceeded"),
        (Level(2, 3, None, 5), 1, "hard_exceeded"),
        (Level(0, 0, None, 0), 1, "hard_exceeded"),
        (Level(1000, 0, None, 50), -900, "ok"),
        (Level(9, 0, 3, 5), 0, "soft_exceeded"),
        (Level(9, 0, 3, 5), None, "hard_exceeded"),
        (Level(), 10**9, "ok"),
    ],
)
def test_verdicts(level, delta, expected):
    assert status(level, delta) == expected


@pytest.mark.parametrize(
    ("current", "delta", "allowance", "passes"),
    [
        (5, 2, Allowance(2), True),
        (5, 3, Allowance(2), False),
        (6, 2, Allowance(2, used=1), False),
        (5, 5, Allowance(0, may_peak=True), True),
        (10, 1, Allowance(0, used=5, may_peak=True), False),
        (20, 20, Allowance(0, may_peak=True), True),
        (20, 21, Allowance(0, may_peak=True), False),
    ],
)
def test_what_a_reservation_allows_above_a_limit_of_five(current, delta, allowance, passes):
    assert (status(Level(current, hard=5), delta, allowance) == "ok") == passes


def test_a_reservation_covers_neither_growth_of_earlier_plans_nor_more_than_its_peak():
    assert status(Level(5, 0, None, 5), 2, Allowance(2)) == "ok"
    assert status(Level(5, 0, None, 5, earlier=1), 2, Allowance(2)) == "hard_exceeded"
    swap = Allowance(0, may_peak=True, peak=2)
    assert [status(Level(5, 0, None, 5), delta, swap) for delta in (2, 3)] == ["ok", "hard_exceeded"]
