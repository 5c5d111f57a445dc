"""The short form. `python -m tests.support.changed_rounds` is the long one."""

import pytest

from tests.support import tools
from tests.support.changed_rounds import Rounds


@pytest.mark.parametrize(("binary", "seed"), [(tools.TERRAFORM, 2), (tools.TOFU, 3)])
def test_changed_does_what_the_plain_binary_does_after_random_edits_and_other_writers(tmp_path, server, binary, seed):
    rounds = Rounds(tmp_path / "stack", server, binary, seed)
    for _ in range(5):
        faults = rounds.play()
        assert not faults, faults[0]
    # Planning everything would pass too, and prove nothing.
    assert rounds.seen["unchecked: planned some blocks"] >= 2, rounds.seen
