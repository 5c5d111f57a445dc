"""A stored state may hold anything inside an object. Every view answers or refuses by name."""

import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from kl.core.addresses import Address
from kl.core.state import edits as state_edits
from kl.core.state.diff import compare
from kl.core.state.model import State
from kl.core.state.query import Query
from kl.core.state.sensitive import Secrets, Values
from kl.errors import KlError
from kl.server.model.impact import impact
from kl.server.model.secret_places import places
from tests.support.documents import document, mark, output, thing

CLEAN = document(thing("t.a", mark("v"), v="planted-1"), thing("t.b[0]", needs=["t.a"]), outputs={"o": output("x")})
WORDS = st.sampled_from(["value", "type", "string", "sensitive", "id", "v", "t.a", "", "module.m", "\n"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
OBJECT = ["attributes", "attributes_flat", "sensitive_attributes", "dependencies", "index_key", "deposed", "provider"]
A, B = Address.parse("t.a"), Address.parse("t.b")


def search(state):
    query, secrets = Query(conditions=["*"], show=["*"], provider="*"), Secrets.of(state)
    found = [shown for block in state.blocks for *_, shown in query.matches(block, lambda: secrets)]
    return found, [list(places(Values.of_instance(*pair), secrets)) for pair in state.objects()]


VIEWS = [
    lambda state: compare(State.parse(CLEAN), state, full=True),
    lambda state: [change.concerns(B) for change in compare(state, State.empty(), full=True)],
    lambda state: impact(state, A),
    lambda state: state_edits.move(state, A, B._replace(key=1)).following(1, "x").count(b"t"),
    lambda state: state_edits.tracked_twice(state, state_edits.restore(state, State.parse(CLEAN), [B])),
    search,
]


@settings(max_examples=200)
@given(st.sampled_from([*OBJECT, "output", "module", "instances"]), JSON)
def test_odd_values_give_no_traceback_and_no_leak(place, value):
    data = json.loads(CLEAN)
    block = data["resources"][1]
    if place == "output":
        data["outputs"]["o"] = value
    else:
        (block["instances"][0] if place in OBJECT else block)[place] = value
    for view in VIEWS:
        with suppress(KlError):
            assert "planted" not in str(view(State.parse(json.dumps(data).encode())))
