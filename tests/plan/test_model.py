import codecs
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kl.errors import InvalidInputError
from kl.plan.json_reader import read_plan
from kl.plan.model import Counts
from kl.plan.renames import find_renames
from tests.support.plans import EXPECTED, as_markdown, entry, plan_json, plan_of, recorded

GOOD = [name for name, case in EXPECTED.items() if not case.get("refuse")]
SAMPLE = recorded("gone-recreated.terraform-1.15.5.json")
PRETTY = json.dumps(json.loads(SAMPLE), indent=2).encode()
SECRET = "Hunter2Secret"


def edited(data, **members):
    document = json.loads(data) | members
    return json.dumps({key: value for key, value in document.items() if value is not ...}).encode()


def refusal(data, **options):
    with pytest.raises(InvalidInputError) as caught:
        read_plan(data, "plan.json", **options)
    assert "plan.json" in caught.value.message
    assert caught.value.hint
    return caught.value.message


@pytest.mark.parametrize("name", GOOD)
def test_the_count_is_what_the_apply_left(name):
    case, data, warnings = EXPECTED[name], recorded(name), []
    assert read_plan(data, name, warnings.append).projected(case["before"]) == case["after"]
    assert warnings == []
    assert read_plan(data, name, unedited=True).exact == case["after"]
    assert sum(read_plan(data, name, unedited=True).exact_by_type.values()) == case["after"]
    stripped = read_plan(edited(data, prior_state=...), name)
    assert stripped.projected() is None
    assert (stripped.estimate == case["delta"]) != case.get("blind", False)
    assert stripped.projected(case["before"]) == max(0, case["before"] + stripped.estimate)


def test_changes_are_seen_where_terraform_sees_them():
    for name in GOOD:
        data = recorded(name)
        if "applyable" in (document := json.loads(data)):
            plan = read_plan(edited(data, applyable=...), name)
            refresh_only = plan.drift and not plan.changes
            assert plan.has_changes == document["applyable"] or refresh_only, name


def test_an_ephemeral_resource_is_no_change():
    assert not plan_of(entry("ephemeral.random_password.p", "open")).has_changes


def test_forget_with_create_is_a_replacement():
    plan = plan_of(entry("a.b", "forget", "create"), entry("a.c", "create", "forget"))
    assert (plan.estimate, plan.counts) == (0, Counts(replace=2))


def test_deferred_changes_warn_and_are_not_counted():
    warnings = []
    data = plan_json(deferred_changes=[{"resource_change": entry("a.b", "create")}])
    assert read_plan(data, "p", warnings.append).estimate == 0
    assert "defers 1 change" in warnings[0]


@pytest.mark.parametrize("emptied", [None, {}, {"format_version": "1.0"}, {"values": {"root_module": {}}}])
def test_an_emptied_prior_state_does_not_read_as_an_empty_state(emptied):
    assert read_plan(edited(SAMPLE, prior_state=emptied), "p").projected(2) == 2


def test_a_prior_state_without_its_child_modules_is_not_trusted():
    name = "nested-modules.terraform-1.15.5.json"
    document = json.loads(recorded(name))
    del document["prior_state"]["values"]["root_module"]["child_modules"]
    assert read_plan(json.dumps(document).encode(), name).projected(EXPECTED[name]["before"]) == EXPECTED[name]["after"]


@pytest.mark.parametrize("name", sorted(set(EXPECTED) - set(GOOD)))
@pytest.mark.parametrize("unedited", [False, True])
def test_an_errored_plan_is_refused(name, unedited):
    assert "errored plan" in refusal(recorded(name), unedited=unedited)


def test_a_gap_in_a_terraform_1_5_plan_warns():
    warnings = []
    read_plan(edited(recorded("errored-precondition.terraform-1.5.7.json"), checks=...), "p", warnings.append)
    assert "leaves out terraform_data.b" in warnings[0]


def test_a_failed_check_block_is_no_error_without_the_errored_mark():
    assert read_plan(edited(recorded("check-block.terraform-1.15.5.json"), errored=...), "p").exact == 2


ENCODED = {
    "utf-8 mark": codecs.BOM_UTF8 + SAMPLE,
    "utf-16": PRETTY.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": SAMPLE.decode().encode("utf-16-be"),
    "windows-1252": SAMPLE.replace(b"keep", b"k\xe9ep"),
    "gzip": gzip.compress(SAMPLE),
}
WRAPPED = {
    "setup-terraform": b"[command]/bin/terraform-bin show -json p\n%s\n::debug::stdout: %s%%0A\n::debug::exitcode: 0\n"
    b"::set-output name=stdout::%s%%0A\n" % ((SAMPLE.strip(),) * 3),
    "terragrunt": b"[stack/a] " + SAMPLE,
    "colours": b"\x1b[0m\x1b[1m" + SAMPLE.strip() + b"\x1b[0m",
    "json logs": b'{"level":"info","msg":"start"}\n' + PRETTY + b'\n{"level":"info"}',
    "stray braces": b'Running {"x" in ${dir}\n' + PRETTY + b"\ndone }",
    "all of it in utf-16": ("é\r\n" + SAMPLE.decode()).encode("utf-16"),
}


@pytest.mark.parametrize("form", ENCODED | WRAPPED)
def test_a_plan_as_people_save_it_gives_the_clean_answer(form):
    warnings = []
    plan = read_plan((ENCODED | WRAPPED)[form], "p", warnings.append)
    assert (plan.exact, plan.estimate, plan.counts) == (2, 0, Counts(create=1))
    assert len(warnings) == (form in WRAPPED)


EVENT = b'{"@level":"info","@message":"Plan: 1 to add, 0 to change","type":"change_summary"}\n'
REFUSED = [
    ("is empty", b" \r\n"),
    ("event stream", EVENT),
    ("event stream", EVENT * 3),
    ("state document", recorded("delete.tofu-1.11.5.before.tfstate")),
    ("state document", json.dumps(json.loads(SAMPLE)["prior_state"]).encode()),
    ("state document", b'[command]terraform show -json\n{"format_version":"1.0"}'),
    ("state document", b'{"serial":1,"lineage":"x","meta":{},"encrypted_data":"AA=="}'),
    ("encrypted OpenTofu plan", b'{"meta":{},"encrypted_data":"AA==","encryption_version":"v0"}'),
    ("binary plan", b"PK\x03\x04\x14\x00"),
    ("printed for people", b"Terraform will perform the following actions:\n + resource"),
    ("holds 2 plans", SAMPLE + SAMPLE),
    ("cut off", SAMPLE + SAMPLE[:500]),
    ("cut off", SAMPLE[:500] + b"\n" + SAMPLE),
    ("cut off", SAMPLE[:9]),
    ("line 3, column", b'log\n{"format_version":"1.2",\n"errored":false,,}'),
    ("unknown plan format version (2.0)", edited(SAMPLE, format_version="2.0")),
    ("no `format_version`", edited(SAMPLE, format_version=...)),
    ("no `resource_changes`", edited(SAMPLE, resource_changes=...)),
    ("unknown action (teleport) for a.b", plan_json(entry("a.b", "teleport"))),
    ("unknown action (none)", plan_json(entry("a.b"))),
    ("unknown action (create, create)", plan_json(resource_drift=[entry("a.b", "create", "create")])),
    ("unknown resource mode (list)", plan_json(entry("a.b", "create", mode="list"))),
    ("malformed `resource_changes`", plan_json({"address": "a.b"})),
    ("malformed `errored`", edited(SAMPLE, errored="true")),
    ("not a plan", b"{}"),
    ("not a plan", b'{"format_version":"1.0","provider_schemas":{}}'),
    ("not plan JSON", b"[]"),
    ("nested too deeply", b'{"planned_values":' + b"[" * 100_000),
]


@pytest.mark.parametrize(("cause", "data"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_what_is_not_a_good_plan_is_refused_by_name(cause, data):
    assert cause in refusal(data)


@pytest.mark.parametrize("data", [SAMPLE.strip(), PRETTY], ids=["compact", "indented"])
def test_a_plan_cut_anywhere_is_refused(data):
    for length in range(10, len(data), 7):
        assert "cut off" in refusal(data[:length])
    for start in range(1, len(data), 7):
        refusal(data[start:])


def read_or_refuse(data):
    """Everything a user could see of this input."""
    shown = []
    try:
        plan = read_plan(data, "plan.json", shown.append)
    except InvalidInputError as error:
        return " ".join([*shown, error.message, error.hint])
    return " ".join([*shown, as_markdown(plan, None, "app"), repr(plan), repr(find_renames(plan))])


SECRET_PLAN = edited(
    recorded("errored-precondition.terraform-1.5.7.json"),
    variables={"password": {"value": SECRET}},
    checks=[{"address": {"kind": "check"}, "status": "fail", "instances": [{"problems": [{"message": SECRET}]}]}],
    output_changes={"o": {"actions": ["create"], "after": SECRET}},
    resource_drift=[entry("a.gone", "delete", before={"key": SECRET})],
    resource_changes=[
        entry("a.old[0]", "delete", before={"env": {SECRET: [SECRET]}}),
        entry("module.m.a.new", "create", after={"env": {SECRET: [SECRET]}}),
    ],
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("junk", [..., None, 7, "", "\ud800", [], {}, [SECRET], {SECRET: SECRET}], ids=ascii)
def test_no_wrong_member_crashes_or_shows_a_value(junk):
    for number in range(len(list(places(json.loads(SECRET_PLAN))))):
        document = json.loads(SECRET_PLAN)
        parent, key = list(places(document))[number]
        if junk is ...:
            del parent[key]
        else:
            parent[key] = junk
        assert SECRET not in read_or_refuse(json.dumps(document).encode())


@settings(max_examples=300)
@given(
    st.integers(0, len(SECRET_PLAN)), st.integers(0, 3), st.binary(max_size=4) | JUNK.map(json.dumps).map(str.encode)
)
def test_no_damage_crashes_or_shows_a_value(start, length, patch):
    assert SECRET not in read_or_refuse(SECRET_PLAN[:start] + patch + SECRET_PLAN[start + length :])
