import pytest

from kl.errors import ConflictError
from kl.server.model.admission import Stamp, Succession, compare, require_successor

STORED = Stamp(5, "main")
SLICE = Stamp(9, "kl-slice-00000000")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("stored", "incoming", "outcome", "passes"),
    [
        (None, Stamp(0, ""), Succession.FIRST, "always"),
        (STORED, Stamp(6, "main"), Succession.NEWER, "always"),
        (STORED, Stamp(60, "main"), Succession.NEWER, "always"),
        (STORED, Stamp(5, "main"), Succession.SAME_SERIAL, "overwriting"),
        (STORED, Stamp(4, "main"), Succession.OLDER, "overwriting"),
        (STORED, Stamp(6, "other"), Succession.UNRELATED, "overwriting"),
        (STORED, Stamp(6, ""), Succession.UNRELATED, "overwriting"),
        (STORED, SLICE, Succession.SLICE, "never"),
        (None, SLICE, Succession.SLICE, "never"),
    ],
)
def test_what_may_follow_the_stored_state(stored, incoming, outcome, passes, overwrite):
    assert compare(stored, incoming) is outcome
    if passes == "always" or (passes == "overwriting" and overwrite):
        require_successor(stored, incoming, overwrite=overwrite)
    else:
        with pytest.raises(ConflictError):
            require_successor(stored, incoming, overwrite=overwrite)
