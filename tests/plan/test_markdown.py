import re
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kl.core.addresses import key_suffix
from kl.core.api.quota import Dimension, QuotaReply, TypeDimension
from kl.core.api.reviews import AffectedStack
from kl.core.api.rules import BrokenRule, Removal, Rule
from kl.plan.json_reader import read_plan
from tests.support.plans import as_markdown, entry, plan_of, recorded

OVER = QuotaReply("a/b/c", Dimension(4, 0, 2, 6, 3, 5, -3, -1, False, True, True), Dimension(4, 0, 2, 6))


def test_the_dangerous_changes_come_first():
    imported = entry("t.imported", "no-op")
    imported["change"]["importing"] = {"id": "secret-id"}
    plan = plan_of(
        entry("t.same", "no-op"),
        entry("t.new", "create", after={"key": "secret-value"}),
        imported,
        entry("t.moved", "no-op", previous_address="t.was"),
        entry("t.forgotten", "forget"),
        entry("t.swapped", "create", "delete"),
        entry("u.old", "delete"),
    )
    text = as_markdown(plan, OVER, "a/b/c")
    assert re.findall(r"#### (\w+)", text) == ["Destroy", "Replace", "Forget", "Import", "Move", "Create"]
    assert "1 to destroy, 1 to replace, 1 to create, 1 to import, 1 to move, 1 to forget." in text
    assert "- `t.was` to `t.moved`\n" in text
    assert "- `t.swapped` (create then destroy)\n" in text
    assert "Hard quota exceeded: the state comes to 6 (4 now, +2 planned), 1 over its hard limit of 5." in text
    assert "secret" not in text
    assert "t.same" not in text


def test_a_plan_with_nothing_to_do_says_so():
    text = as_markdown(read_plan(recorded("no-op.tofu-1.11.5.json"), "p"), None, None)
    assert text == "### Plan\n\n**No changes.**\n\nQuota was not checked.\n"


def test_a_huge_plan_fits_a_comment_and_counts_what_is_left_out():
    actions = [("delete",), ("create",), ("update",), ("delete", "create")]
    entries = [entry(f't.{"_".join(a)}["{"😀" * 20}{n}"]', *a, after={}) for a in actions for n in range(2000)]
    text = as_markdown(plan_of(*entries), OVER, "app")
    assert 60_000 < len(text.encode()) <= 65_536
    parts = re.split(r"\n#### |\n<details>", text)[1:]
    shown = [part.count("\n- ") + part.count("moved {") for part in parts]
    omitted = [int(re.search(r"([\d,]+) more not shown", part)[1].replace(",", "")) for part in parts]
    assert [a + b for a, b in zip(shown, omitted, strict=True)] == [2000] * 5
    assert shown[0] > 10 * max(shown[1:])
    assert min(shown) > 0


PIECES = ["`", "```", "\n", "\r", "<b>", "</details>", "[a](b)", "![", "*", "_", "|", "@me", "#1", "\\", "&lt;", " "]


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_an_address_stays_text(key):
    old, new = (f"t.{name}{key_suffix(key)}" for name in ("old", "new"))
    raw = entry("t.raw", "update") | {"address": f"t.raw{key}x"}
    tokens = MarkdownIt().parse(as_markdown(plan_of(entry(old, "delete"), entry(new, "create"), raw), None, None))
    items = [token.children for token in tokens if token.type == "inline" and token.level > 1]
    assert [[child.type for child in item] for item in items] == [["code_inline"]] * 3
    assert [item[0].content for item in items[:2]] == [old, new]
    assert [token.content for token in tokens if token.type == "fence"] == [
        f"moved {{\n  from = {old}\n  to   = {new}\n}}\n"
    ]


def test_a_reviewer_learns_what_changes_and_why_but_no_value():
    old = {"id": "i-1", "size": 1, "zone": "a", "env": {"Hunter2": "Hunter2"}, "tags": None}
    new = {"size": 2, "zone": "b", "env": {}, "tags": {}}
    replaced = entry("t.db", "delete", "create", before=old, after=new, action_reason="replace_because_cannot_update")
    replaced["change"] |= {"replace_paths": [["zone"], ["env", "Hunter2"]], "after_unknown": {"id": True}}
    plan = plan_of(
        replaced,
        entry("t.bad", "delete", "create", before=old, after=old, action_reason="replace_because_tainted"),
        entry("t.web", "update", before=old, after=old | {"size": 2, "tags": {}}),
        entry("t.fw", "no-op"),
        resource_drift=[
            entry("t.fw", "update", before={"ingress": []}, after={"ingress": [{"port": 22}]}),
            entry("t.web", "update", before={"tags": None}, after={"tags": {}}),
        ],
        output_changes={"url": {"actions": ["delete"]}},
    )
    rule = Rule("acme", "protect", "@root", datetime.now(UTC), pattern="t.d*")
    quota = QuotaReply("a/b/c", Dimension(4, 0, 0, 4), Dimension(9, 0, 0, 9, hard_limit=10))
    quota.broken_rules = [BrokenRule(rule, 1, [Removal("t.db", "replace")])]
    stacks = [AffectedStack("a/b/app", removed=["url"]), AffectedStack("a/b/web", through="a/b/app")]
    assert as_markdown(plan, quota, "a/b/c", stacks) == REVIEWED


REVIEWED = """\
### Plan for `a/b/c`

**2 to replace, 1 to update, 1 output to change, 1 object changed outside.**

Quota OK: the state goes from 4 to 4 (+0).

| Level | Now | Change | After | Hard limit |
| --- | --: | --: | --: | --: |
| environment | 9 | +0 | 9 | 10 |

#### Broken rules (1)

- **Refused:** `--protect t.d*`, set on `acme` by `@root`
  - `t.db` (replace)

#### Replace (2)

- `t.db` (destroy then create): forced by `env`, `zone`; also changes `size`
- `t.bad` (destroy then create): it is tainted

#### Affected stacks (2)

- `a/b/app` reads `url`, which this plan removes
- `a/b/web` reads `a/b/app`

#### Update (1)

- `t.web`: changes `size`

#### Outputs (1)

- `url` (removed)

#### Changed outside (1)

- `t.fw` (changed): `ingress`; an apply only records this
"""


def test_with_no_limit_there_is_no_table_and_a_type_pattern_stays_text():
    assert "|" not in as_markdown(plan_of(), QuotaReply("a/b/c", Dimension(), Dimension()), None)
    over = TypeDimension(5, 0, 1, 6, hard_limit=5, hard_exceeded=True, level="state", type="*_db_*")
    html = MarkdownIt().render(
        as_markdown(plan_of(), QuotaReply("a/b/c", Dimension(), Dimension(), types=[over]), None)
    )
    assert "the count of *_db_* in the state" in html
