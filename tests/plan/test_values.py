"""Old and new values: how they are compared, folded and cut, and that no secret is among them."""

import base64
import json
import random
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kl.core import plan_text
from kl.core.api.reviews import PlanSummary
from kl.core.state.model import State
from kl.plan.markdown import markdown
from kl.plan.review_summary import summarize, within_limits
from tests.support.plans import PLANS, entry, plan_of, recorded, with_values


def update(old, new, address="t.a", **members):
    found = entry(address, "update", before=old, after=new)
    found["change"] |= members
    return found


def lines_of(change):
    return [f"{sign} {' '.join(text.split())}" for sign, text in plan_text.value_lines(change)]


def rule(port, cidr):
    return {"port": port, "cidr": [cidr], "note": "", "groups": []}


NUMBERED = [f"line {number}" for number in range(40)]
COMPARISONS = {
    "scalar": ("t3.micro", "p4d", {}, ['- a = "t3.micro"', '+ a = "p4d"']),
    "false is a value": (None, False, {}, ["+ a = false"]),
    "blanks are not": ({"x": None, "y": 1}, {"x": [], "y": 2}, {}, ["- a.y = 1", "+ a.y = 2"]),
    "short list": (["x"], ["x", "y"], {}, ['- a = ["x"]', '+ a = ["x", "y"]']),
    "another type": ("x", {"k": 1}, {}, ['- a = "x"', '+ a = {"k": 1}']),
    "a rule joins a set": (
        [rule(443, "any")],
        [rule(22, "any"), rule(443, "any")],
        {},
        ["+ a[0]:", '+ cidr = ["any"]', "+ port = 22"],
    ),
    "a rule keeps its port in view": (
        [rule(443, "any"), rule(22, "office")],
        [rule(22, "any"), rule(443, "any")],
        {},
        ["~ a[0]:", '- cidr = ["office"]', '+ cidr = ["any"]', "  port = 22"],
    ),
    "order": ([{"k": 1}, {"k": 2}], [{"k": 2}, {"k": 1}], {}, ["+ a = (the same elements, in another order)"]),
    "policy": (
        '{"Effect":"Allow","Action":["get"]}',
        '{"Action": ["get", "*"], "Effect": "Allow"}',
        {},
        ["~ a:", "  {", '  "Action": [', '  "get"', '+ "*"', "  ]", '  "Effect": "Allow"', "  }"],
    ),
    "a port is no password": ("x", '"db://h:1","a@b"', {}, ['- a = "x"', r'+ a = "\"db://h:1\",\"a@b\""']),
    "layout": ('{"k":1}', '{ "k": 1 }', {}, ["+ a = (the same JSON, laid out differently)"]),
    "long text": (
        "\n".join(NUMBERED),
        "\n".join([*NUMBERED, "more"]),
        {},
        ["~ a:", "@ 36 unchanged lines", *(f"  {line}" for line in NUMBERED[-4:]), "+ more"],
    ),
    "the end of a long line": ("x" * 200 + "1", "x" * 200 + "2", {}, ["~ a:", "  " + "x" * 200, "- 1", "+ 2"]),
    "unknown": ("old", None, {"after_unknown": {"a": True}}, ["@ known after apply: a"]),
    "unknown inside": ({"k": "old"}, {}, {"after_unknown": {"a": {"k": True}}}, ["+ a.k = (known after apply)"]),
    "unknown in a list": (
        ["kept", "old"],
        ["kept", None],
        {"after_unknown": {"a": [False, True]}},
        ['- a = ["kept", (not shown)]', '+ a = ["kept", (known after apply)]'],
    ),
    "marked": ("ab", "cd", {"after_sensitive": {"a": True}}, ["- a = (sensitive)", "+ a = (sensitive)"]),
    "marked and the same": (
        {"k": "s", "n": 1},
        {"k": "s", "n": 2},
        {"after_sensitive": {"a": {"k": True}}},
        ["- a.n = 1", "+ a.n = 2"],
    ),
    "a secret in JSON changes": (
        '{"password":"one"}',
        '{"password":"two"}',
        {},
        ["~ a:", "  {", '- "password": (sensitive)', '+ "password": (sensitive, changed)', "  }"],
    ),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_what_a_reviewer_sees_of_one_attribute(name):
    old, new, members, expected = COMPARISONS[name]
    (change,) = with_values(update({"a": old, "id": "same"}, {"a": new, "id": "same"}, **members)).changes
    assert lines_of(change) == expected


def test_one_tag_on_many_objects_is_shown_once_and_an_odd_one_stands_out():
    def tagged(number, owner, size=1):
        tags = {"Name": f"n{number}", "Owner": owner}
        return {"tags": tags, "tags_all": tags, "size": size}

    entries = [update(tagged(n, "ann"), tagged(n, "bob", 1 + (n == 7)), f"t.a[{n}]") for n in range(20)]
    summary = with_values(*entries)
    ((odd,), alike) = plan_text.sections(summary.changes)[0].groups
    assert (odd.address, len(alike)) == ("t.a[7]", 19)
    assert lines_of(alike[0]) == ['- tags.Owner = "ann"', '+ tags.Owner = "bob"']
    text = markdown(summary, None)
    assert lines_of(odd) == ["- size = 1", "+ size = 2", "@ tags.Owner: as in t.a[0]"]
    assert text.count('"bob"') == 1
    assert all(f"`t.a[{number}]`" in text for number in range(20))


def test_a_repeated_value_is_shown_once_though_no_two_objects_are_alike():
    entries = [update({"tag": "ann", "size": 0}, {"tag": "bob", "size": n}, f"t.a[{n}]") for n in range(1, 21)]
    (section,) = plan_text.sections(with_values(*entries).changes)
    assert lines_of(section.changes[0]) == ["- size = 0", "+ size = 1", '- tag = "ann"', '+ tag = "bob"']
    assert lines_of(section.changes[-1]) == ["- size = 0", "+ size = 20", "@ tag: as in t.a[1]"]
    # The console lays out each page's changes again.
    assert plan_text.sections(section.changes) == [section]


def stored(address, attributes, needs=(), marks=()):
    type_, name = address.split(".")
    paths = [[{"type": "get_attr", "value": each}] for each in marks]
    instance = {"attributes": attributes, "dependencies": needs, "sensitive_attributes": paths}
    return {"mode": "managed", "type": type_, "name": name, "provider": "p", "instances": [instance]}


def state_of(*blocks):
    return State.parse(json.dumps({"version": 4, "serial": 1, "lineage": "l", "resources": blocks}).encode())


@pytest.mark.parametrize(
    ("needs", "references", "variable", "is_shown"),
    [
        (["t.secret"], [], "size", False),
        (["t.left_the_state"], [], "size", False),
        ([], ["var.api_token"], "api_token", False),
        ([], ["local.settings"], "api_token", False),
        ([], None, "api_token", False),
        (["t.open"], ["var.zone", "t.open.id"], "api_token", True),
        (["t.open"], ["local.settings"], "size", True),
        ([], None, "size", True),
    ],
)
def test_a_destroyed_object_that_may_hold_a_replaced_secret_shows_no_free_text(needs, references, variable, is_shown):
    old = {"name": "web", "port": 22, "cidr": ["0.0.0.0/0"], "script": "x earlier", "map": {"earlier": 1}}
    state = state_of(
        stored("t.secret", {"v": "replaced"}, marks=["v"]), stored("t.open", {}), stored("t.copy", old, needs)
    )
    blocks = [{"address": "t.open"}]
    if references is not None:
        blocks.append({"address": "t.copy", "expressions": {"script": {"references": references}}})
    (change,) = with_values(
        entry("t.copy", "delete", before=old),
        states=[state],
        variables={variable: {"value": "replaced too"}},
        configuration={"root_module": {"variables": {variable: {}}, "resources": blocks}},
    ).changes
    lines = lines_of(change)
    assert {'- name = "web"', "- port = 22", '- cidr = ["0.0.0.0/0"]'} <= set(lines)
    assert ("earlier" in str(lines), "- script = (not shown)" in lines) == (is_shown, not is_shown)


@pytest.mark.parametrize(
    "text", ["x by-name", "x by-prefix", "mysql://app:unmarked@db", "-----BEGIN RSA PRIVATE KEY-----\nAAAA"]
)
def test_a_secret_that_nothing_marks_is_known_by_its_name_outside_the_plan_or_by_its_form(text):
    state = state_of(stored("t.outside", {"password": "by-name", "sensitive_content": "by-prefix"}))
    (change,) = with_values(entry("t.a", "create", after={"a": text}), states=[state]).changes
    assert lines_of(change) == ["+ a = (sensitive)"]


def test_an_action_and_a_forgotten_object_are_called_what_they_are():
    forgotten = entry("t.kept", "forget", action_reason="delete_because_no_resource_config")
    text = markdown(summarize(plan_of(forgotten, action_invocations=[{"address": "action.t.reboot"}])), None)
    assert "#### Forget (1)\n\n- `t.kept`: it leaves the state, and the real object stays\n" in text
    assert "#### Invoke (1)\n\n- `action.t.reboot`\n" in text


def test_what_does_not_fit_is_counted_and_names_outlast_values():
    entries = [update({"a": "old"}, {"a": "\n".join(f"{n} {i}" for i in range(50))}, f"t.a[{n}]") for n in range(30)]
    summary = with_values(*entries, entry("t.gone", "delete", before={"id": "i-1"}))
    for limit in (200, 600, 3000, 8000):
        assert len(markdown(summary, "app", max_bytes=limit).encode()) <= limit
    text = markdown(summary, "app", max_bytes=8000)
    assert all(f"`{change.address}`" in text for change in summary.changes)
    assert f"_The values of {31 - text.count('```diff')} not shown" in text
    cut = within_limits(summary, value_bytes=2000).changes
    assert [bool(each.values) for each in cut[1:]] == [not each.unlisted_values for each in cut[1:]]
    assert 0 < sum(bool(each.values) for each in cut) < 10


PIECES = ["`", "```", "````", "~~~", "\n", "\r", "\n/merge", "\u2028", "\x1b[2J", "</details>", "<b>", "@me", " ", "\0"]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


@given(HOSTILE, HOSTILE)
def test_no_value_starts_a_line_or_closes_its_fence(first, second):
    values = {"text": first, "lines": f"{first}\n{second}\nend", "map": {first: second}, "json": json.dumps([first])}
    text = markdown(with_values(update({"lines": f"{first}\nx"}, values), update({}, {"k": 1}, "t.b")), None)
    kinds = [token.type for token in MarkdownIt().parse(text) if token.type not in ("inline", "paragraph_open")]
    assert (kinds.count("fence"), kinds.count("list_item_open"), kinds.count("html_block")) == (2, 2, 0)
    listing = text.partition("#### Update")[2].splitlines()[2:]
    assert all(line.startswith(("- `t.", "  ")) and line.isprintable() for line in listing)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "x", "a\nb", '{"k":[1]}', "[", "y" * 900]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["k", "token", ""]), inner),
    max_leaves=8,
)


@given(JSON_VALUES, JSON_VALUES, JSON_VALUES, JSON_VALUES)
def test_every_change_is_shown_and_the_server_takes_it(old, new, marks, unknown):
    members = {"before_sensitive": {"a": marks}, "after_unknown": {"a": unknown}}
    summary = within_limits(with_values(update({"a": old}, {"a": new}, **members)))
    (change,) = msgspec.json.decode(msgspec.json.encode(summary), type=PlanSummary).changes
    assert bool(change.values or change.unknown) == bool(change.attributes)


def test_every_recorded_plan_has_values():
    for path in sorted(PLANS.glob("*.t*-1.*")):
        document = json.loads(recorded(path.name))
        if "errored" not in path.name and not document.get("errored"):
            entries = document.pop("resource_changes", [])
            summary = with_values(*entries, **document)
            assert all(each.values or each.unknown for each in summary.changes if each.action == "create"), path


class Planter:
    """Builds a plan in which each secret is known by one route, and is copied, unmarked, into other objects."""

    def __init__(self, seed):
        self.chance, self.secrets = random.Random(seed), []
        self.entries, self.stored = [], []
        self.refreshed, self.variables, self.declared, self.calls, self.outputs = [], {}, {}, {}, {}

    def secret(self):
        self.secrets.append(f"planted{self.chance.getrandbits(40):x}" + self.chance.choice(["", ' <"&', "é/+", "\nz"]))
        return self.secrets[-1]

    def nested(self, value, mark):
        """The value somewhere inside another, with marks of the same shape."""
        for _ in range(self.chance.randrange(4)):
            if self.chance.random() < 0.5:
                value, mark = {"k": value, "open": "visible"}, {"k": mark}
            else:
                before = self.chance.randrange(3)
                value, mark = [*[{"other": 1}] * before, value], [*[False] * before, mark]
        return value, mark

    def copy(self, secret):
        padding = "x" * self.chance.choice([0, 1, 2, 195, 795])
        forms = [
            secret,
            f"{padding}{secret}\nmore",
            f"postgres://app:{quote(secret, safe='')}@db",
            json.dumps({"env": [secret]}, ensure_ascii=self.chance.random() < 0.5),
            json.dumps([{secret: 1}]),
            base64.b64encode(f"{padding}{secret}".encode()).decode(),
            {secret: 1},
            secret.upper(),
        ]
        return self.nested(self.chance.choice(forms), False)[0]

    def change(self, old, new, **members):
        self.entries.append(update({"a": old}, {"a": new}, f"t.r{len(self.entries)}", **members))

    def marked_on_one_side(self):
        value, mark = self.nested(self.secret(), True)
        other = json.loads(json.dumps(value).replace(json.dumps(self.secrets[-1]), json.dumps(self.secret())))
        sides, side = self.chance.choice([((value, other), "before_sensitive"), ((other, value), "after_sensitive")])
        self.change(*sides, **{side: {"a": mark}})

    def data_source(self):
        value, mark = self.nested(self.secret(), True)
        read = {"address": f"data.t.d{len(self.refreshed)}", "mode": "data", "type": "t"}
        self.refreshed.append(read | {"values": {"a": value}, "sensitive_values": {"a": mark}})

    def variable(self):
        name = f"v{len(self.secrets)}"
        self.variables[name] = {"value": self.nested(self.secret(), True)[0]}
        self.declared[name] = {"sensitive": True, "default": self.secret()}

    def module_argument(self):
        module = {"variables": {"v": {"sensitive": True}}}
        self.calls[f"m{len(self.calls)}"] = {"expressions": {"v": {"constant_value": self.secret()}}, "module": module}

    def output(self):
        sides = {"before": self.secret(), "after": self.secret()}
        self.outputs[f"o{len(self.outputs)}"] = {"actions": ["update"], "after_sensitive": True} | sides

    def part_of_a_secret(self):
        password = f"planted{self.chance.getrandbits(120):030x}"
        whole = [json.dumps({"user": "app", "password": password}), f"mysql://app:{password}@db", f"KEY\n{password}\n"]
        self.change(None, self.chance.choice(whole), after_sensitive={"a": True})
        self.secrets.append(password)

    def upstream(self):
        backend = self.chance.choice(["http", "s3"])
        config = {"value": {"address": "http://127.0.0.1/v1/states/acme/prod/db"}}
        outputs = {"value": {"conn": self.nested(self.secret(), True)[0]}}
        attributes = {"backend": backend, "config": config, "outputs": outputs}
        block = {"mode": "data", "type": "terraform_remote_state", "name": f"u{len(self.stored)}", "provider": "p"}
        self.stored.append(block | {"instances": [{"attributes": attributes}]})

    def plan(self):
        routes = [self.marked_on_one_side, self.data_source, self.variable, self.module_argument, self.output]
        for route in self.chance.choices([*routes, self.part_of_a_secret, self.upstream], k=4):
            route()
        for secret in list(self.secrets):
            self.change(*self.chance.sample([self.copy(secret), self.chance.choice([None, "plain", [1]])], 2))
            action, side = self.chance.choice([("create", "after"), ("delete", "before")])
            self.entries.append(entry(f"t.r{len(self.entries)}", action, **{side: {"a": self.copy(secret)}}))
        # These are known only by their place.
        self.change([{"v": self.secret()}], [{"n": 1}, {"v": None}], after_unknown={"a": [{}, {"v": True}]})
        self.change([{"v": self.secret()}], [{"n": 1}, {"v": "new"}], after_sensitive={"a": [{}, {"v": True}]})
        self.change(None, json.dumps([{"name": "DB_PASSWORD", "value": self.secret()}]))
        self.change("was open", "is open")
        return with_values(
            *self.entries,
            states=[state_of(*self.stored)],
            public_outputs=lambda _: self.chance.choice([None, ["vpc_id"]]),
            prior_state={"values": {"root_module": {"child_modules": [{"resources": self.refreshed}]}}},
            variables=self.variables,
            configuration={"root_module": {"variables": self.declared, "module_calls": self.calls}},
            output_changes=self.outputs,
        )


def test_no_planted_secret_is_shown():
    encoded = [base64.b64encode(b"planted"[skip:][:3]).decode() for skip in range(3)]
    for seed in range(150):
        summary = Planter(seed).plan()
        shown = msgspec.json.encode(summary).decode() + markdown(summary, None, max_bytes=10**6)
        assert "is open" in shown, seed
        assert not [form for form in ("plant", "anted", *encoded) if form in shown or form.upper() in shown], seed
