import base64
import json
from urllib.parse import quote

import pytest

from kl.core.state.sensitive import MASK, Secrets, Values, has_marks, hidden_paths, masked, path_text
from tests.support.documents import mark, output, state, thing

SECRET = 'pl<nted "secret"/9'


def hidden(*things, **top):
    """For the first object."""
    whole = state(*things, **top)
    values = Values.of_instance(*next(whole.objects()))
    return {path_text(path): why for path, why in hidden_paths(values, Secrets.of(whole)).items()}


def dynamic(value):
    return {"value": value, "type": "string" if isinstance(value, str) else ["object", {}]}


def test_marks_step_over_the_wrapper_and_input_marks_reach_output():
    value = dynamic({"list": ["a", "b"], "map": {"k/1": "c"}, "open": "d"})
    marks = mark("input", "list", 1), mark("input", "map", ["k/1"])
    found = hidden(thing("terraform_data.a", *marks, input=value, output=value))
    assert set(found) == {"input.list[1]", 'input.map["k/1"]', "output.list[1]", 'output.map["k/1"]'}


def test_an_ordinary_object_that_looks_like_the_wrapper_is_still_masked():
    assert hidden(thing("t.a", mark("setting", "value"), setting=dynamic("abc"))) == {"setting": "marked"}


@pytest.mark.parametrize("path", [mark("rules", 5), mark("rules", "gone"), [*mark("rules"), {"type": "new"}]])
def test_a_path_that_cannot_be_followed_masks_where_it_stopped(path):
    assert hidden(thing("t.a", path, rules=["a"], name="b")) == {"rules": "marked"}


def test_unreadable_marks_mask_the_whole_object():
    assert hidden(thing("t.a", "what", name="b")) == {"": "marked"}


@pytest.mark.parametrize(
    "copy",
    [
        SECRET,
        f"postgres://app:{quote(SECRET, safe='')}@db",
        json.dumps({"k": SECRET}).replace("<", "\\u003c"),
        *(base64.b64encode(f"{'#' * pad}{SECRET}\n".encode()).decode() for pad in range(3)),
        {SECRET: "as a key"},
    ],
)
@pytest.mark.parametrize("others", [0, 40])
def test_copies_are_found_in_other_objects(copy, others):
    many = [thing(f"t.n{n}", mark("v"), v=f"another <{n}> value") for n in range(others)]
    outputs = {"o": output(SECRET, sensitive=True)}
    assert hidden(thing("t.a", data=copy, name="web"), *many, outputs=outputs) == {"data": "copy"}


def test_short_secrets_do_not_mask_what_happens_to_hold_them():
    source = thing("t.b", mark("v"), v=["on", True, 5432])
    assert hidden(thing("t.a", a="on", b=True, c="sg-54321", d=5432), source) == {"d": "copy"}


def test_names_stand_in_for_missing_marks():
    block = thing("random_password.a", result="x", env={"DB_PASSWORD": "y"}, secret_arn="z", token="", length=8)
    assert hidden(block) == {"result": "likely", "env.DB_PASSWORD": "likely"}


def test_masking_hides_the_keys_and_size_of_a_collection():
    assert masked({"a": {"k": 1}, "b": [1, 2]}, {("a",), ("b", 0)}) == {"a": MASK, "b": [MASK, 2]}


def test_the_quick_test_for_marks():
    assert has_marks(state(thing("t.a", mark("id"))).blocks[0].raw)
    assert not has_marks(state(thing("t.a")).blocks[0].raw)


def test_a_path_that_a_later_version_marks_is_masked_in_the_earlier_one():
    later = Values.of_object("t", "t.a", {"pin": "new-value"}, [("pin",)])
    earlier = Values.of_object("t", "t.a", {"pin": "old-value"}, [])
    assert hidden_paths(earlier, Secrets([later])) == {("pin",): "marked"}
