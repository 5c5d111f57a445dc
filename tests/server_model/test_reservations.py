from kl.server.store.reservations import Live, counted


def test_reservations_add_up_only_where_all_can_be_applied():
    def live(number, total, group=None, soft_lock_id=None, is_soft_lock=False, types=None, state="a/b/c"):
        return Live(number, state, group, soft_lock_id, is_soft_lock, total, types, None)

    def amounts(*found, pattern="*"):
        return {each.number: amount for amount, each in counted(found, pattern)}

    small, soft_lock = live(1, 2), live(2, 5, None, "pr", True)
    assert amounts(small, soft_lock, live(3, 1, "scoped"), live(4, 0, "used up")) == {2: 5, 3: 1}
    assert amounts(soft_lock, live(3, 5, "scoped", "pr")) == {3: 5}
    assert amounts(soft_lock, live(3, 5, None, "pr", state="a/b/other")) == {2: 5, 3: 5}
    assert amounts(small, soft_lock, live(3, 0, types='{"vpc": [1, 1], "t": [-1, 0]}'), pattern="vp*") == {3: 1}
