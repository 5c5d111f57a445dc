"""Recorded plans, and small ones made to order."""

import gzip
import json
from pathlib import Path

from kl.core.addresses import Address
from kl.plan.json_reader import read_plan
from kl.plan.markdown import markdown
from kl.plan.masking import MaskedPlan
from kl.plan.review_summary import summarize

PLANS = Path(__file__).parents[1] / "data" / "plans"
EXPECTED = json.loads((PLANS / "expected.json").read_text())


def recorded(name):
    data = (PLANS / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def entry(address, *actions, before=None, after=None, **extra):
    parsed = Address.parse(address)
    fields = {"address": address, "mode": parsed.mode, "type": parsed.type, "name": parsed.name, "index": parsed.key}
    change = {"actions": actions, "before": before, "after": after}
    return fields | {"module_address": parsed.module_path, "change": change} | extra


def plan_json(*entries, **members):
    return json.dumps({"format_version": "1.2", "errored": False, "resource_changes": entries} | members).encode()


def plan_of(*entries, **members):
    return read_plan(plan_json(*entries, **members), "plan.json")


def as_markdown(plan, quota, state_name, stacks=()):
    return markdown(summarize(plan, quota=quota, stacks=stacks), state_name)


def with_values(*entries, states=(), public_outputs=lambda _: None, **members):
    """The summary of a plan that was made with --show-values."""
    shown = plan_json(*entries, **members)
    return summarize(read_plan(shown, "plan.json"), masked=MaskedPlan(shown, states, public_outputs))
