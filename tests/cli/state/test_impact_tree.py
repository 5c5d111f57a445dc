from kl.cli.state.impact import _branches
from kl.core.api.changes import Dependent


def test_a_long_chain_stops_indenting_and_says_where_each_block_hangs():
    chain = [Dependent(f"t.b{depth}", 1, f"t.b{depth - 1}", depth) for depth in range(1, 2001)]
    lines = [line.plain for line in _branches([*chain, Dependent("t.sibling", 1, "t.b0", 1)])]
    assert lines[-2].endswith("t.b2000 (depth 2,000, via t.b1999)")
    assert max(map(len, lines)) < 80
