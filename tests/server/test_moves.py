"""Moving objects between states, on both databases."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from kl.core.api import changes, quota, rules
from kl.core.api.moves import MOVE, Move
from kl.core.state.model import State
from kl.errors import (
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    LockedError,
    NotFoundError,
    PolicyError,
    QuotaExceededError,
    RuleError,
    UsageError,
)
from tests.support.access import call_as, token_with
from tests.support.documents import document, thing
from tests.support.remote import Remote, encrypted

INNER = 'module.m.provider["registry.terraform.io/hashicorp/aws"].west'


@pytest.fixture
def pair(remote):
    remote.post(
        document(
            thing("t.base"),
            thing("t.n[0]", needs=["t.base"]),
            thing("t.n[1]"),
            thing("t.n[1]", deposed="00aa"),
            thing('module.m["a"].t.x', needs=["t.base"], provider=INNER),
            thing('module.m["b"].t.x', provider=INNER),
            thing('module.m["b"].module.k.t.y', needs=["module.m.t.x", "t.base"]),
            thing("t.top", needs=["module.m.t.x", "t.base", "t.n"]),
        )
    )
    other = remote.sibling("other")
    other.post(document(thing("t.base", id="theirs"), thing("t.k[0]", provider=INNER), lineage="other"))
    return remote, other


def move(source, target, address, to_address=None, **fields):
    return source.api.call(MOVE, Move(source.name, address, target.name, to_address or address, **fields))


def objects(remote):
    return {block.address_of(each): each for block, each in State.parse(remote.get()).objects()}


@pytest.mark.parametrize(
    ("address", "to_address", "arrivals"),
    [
        ("t.n", "t.n", ["t.n[0]", "t.n[1]", "t.n[1] (deposed 00aa)"]),
        ("t.n[1]", "module.z.t.one", ["module.z.t.one", "module.z.t.one (deposed 00aa)"]),
        ("t.top", 't.all["a b"]', ['t.all["a b"]']),
        ("module.m", "module.z", ['module.z["a"].t.x', 'module.z["b"].t.x', 'module.z["b"].module.k.t.y']),
        ('module.m["b"]', "module.z", ["module.z.t.x", "module.z.module.k.t.y"]),
        ('module.m["b"].module.k', "module.k[3]", ["module.k[3].t.y"]),
    ],
)
def test_what_leaves_one_state_arrives_whole_in_the_other(pair, address, to_address, arrivals):
    source, target = pair
    before, theirs = objects(source), objects(target)
    moved = move(source, target, address, to_address).objects
    assert sorted(moved.values()) == sorted(arrivals)
    assert objects(source).keys() == before.keys() - moved.keys()
    after = objects(target)
    assert after.keys() == theirs.keys() | set(arrivals)
    assert all(after[new].get("attributes") == before[old].get("attributes") for old, new in moved.items())
    assert source.remaining().environment.current == 9
    assert (source.remaining().state.current, json.loads(target.get())["lineage"]) == (source.head().resources, "other")


def test_dependencies_and_providers_follow_a_module_and_none_crosses(pair):
    source, target = pair
    moved = move(source, target, "module.m", "module.z")
    assert (moved.needs, moved.needed_by) == (["t.base"], ["t.top"])
    after = objects(target)
    assert after['module.z["b"].module.k.t.y'].dependencies == ["module.z.t.x"]
    assert after['module.z["a"].t.x'].dependencies == [], "the target's t.base is another object"
    assert objects(source)["t.top"].dependencies == ["t.base", "t.n"]
    providers = {block.address: block.provider for block in State.parse(target.get()).blocks}
    assert providers['module.z["a"].t.x'] == INNER.replace("module.m", "module.z")


def forbid(source, path, **rule):
    source.api.call(rules.SET_RULES, rules.SetRules(path, **rule))


@pytest.mark.parametrize(
    ("prepare", "address", "to_address", "error"),
    [
        (None, "t.none", "t.none", NotFoundError),
        (None, "t.base", "t.base", ConflictError),
        (None, "t.n[0]", "t.k[1]", ConflictError),
        (None, "t.n", "t.z[0]", InvalidInputError),
        (None, "module.m", "module.z[0]", InvalidInputError),
        (None, "t.n", "u.n", InvalidInputError),
        (lambda source, _: source.lock(), "t.n", "t.n", LockedError),
        (lambda _, target: target.lock(), "t.n", "t.n", LockedError),
        (lambda _, target: target.soft_lock(), "t.n", "t.n", LockedError),
        (lambda _, target: target.post(encrypted(2, "other")), "t.n", "t.n", PolicyError),
        (lambda _, target: target.server.limit(target.name, hard=3), "t.n", "t.n", QuotaExceededError),
        (lambda source, _: forbid(source, source.name, protect=["t.n"]), "t.n", "t.n", RuleError),
        (lambda source, _: forbid(source, source.name.rpartition("/")[0], protect=["t.n"]), "t.n", "t.z", RuleError),
    ],
)
def test_a_refusal_changes_neither_state(pair, prepare, address, to_address, error):
    source, target = pair
    if prepare:
        prepare(source, target)
    before = source.get(), target.get(), source.remaining().environment
    for dry_run in (True, False):
        with pytest.raises(error):
            move(source, target, address, to_address, dry_run=dry_run)
    assert (source.get(), target.get(), source.remaining().environment) == before


def test_limits_and_rules_over_both_states_let_objects_move_between_them(pair, tenant):
    source, target = pair
    source.server.limit(f"{tenant}/prod", hard=1)
    source.api.call(quota.SET_LIMIT, quota.SetLimit(tenant, hard=1, type="t"))
    forbid(source, f"{tenant}/prod", protect=["t.n"], max_destroy=0)
    assert move(source, target, "t.n").quota.environment.planned_delta == 0
    with pytest.raises(RuleError, match=f"move to t.n.0. in {tenant}/dev/app"):
        move(target, source.sibling("app", "dev"), "t.n")
    assert move(target, source.sibling("app", "dev"), "t.n", override_rules="split").quota.broken_rules[0].overridden


def test_a_dry_run_a_stale_preview_and_a_repeat(pair):
    source, _ = pair
    new = source.sibling("new")
    preview = move(source, new, "t.n", dry_run=True)
    assert (preview.is_new_state, preview.versions, source.head().version, new.head().version) == (True, (1, 0), 1, 0)
    assert move(source, new, "t.top").versions == (2, 1)
    assert new.head().lineage not in ("", source.head().lineage)
    with pytest.raises(ConflictError, match="has moved on"):
        move(source, new, "t.n", expected_versions=preview.versions)
    repeat = move(source, new, "t.top", expected_versions=(1, 0))
    assert (repeat.objects, repeat.versions) == ({}, (2, 1))
    with pytest.raises(NotFoundError):
        move(source, new, "t.mistyped", "t.top")
    with pytest.raises(UsageError):
        move(source, source, "t.n", "t.z")
    (warning,) = source.api.call(changes.PREVIEW_ROLLBACK, changes.PreviewRollback(source.name, 1)).warnings
    assert f"Version 2 moved t.top to {new.name}." in warning


def test_the_caller_needs_the_apply_role_on_both(pair):
    source, target = pair
    for roles in (("apply", "plan"), ("plan", "apply")):
        token = token_with(source.server, f"{roles[0]}:{source.name}", f"{roles[1]}:{target.name}")
        with pytest.raises(ForbiddenError):
            call_as(source.server, token, MOVE, Move(source.name, "t.n", target.name, "t.n"))


def test_racing_moves_between_states_and_tenants_keep_every_object_once(any_server, tenant):
    remotes = [Remote(any_server, f"{tenant}{side}/prod/s{number}") for side in "ab" for number in range(2)]
    for number, each in enumerate(remotes):
        each.post(document(*(thing(f"t.o{number}_{n}") for n in range(4))))
    everything = sorted(address for each in remotes for address in objects(each))

    def shuffle(seed):
        chance, made = random.Random(seed), 0
        for _ in range(12):
            source, target = chance.sample(remotes, 2)
            try:
                made += bool(move(source, target, chance.choice(sorted(objects(source)) or everything)).objects)
            except (ConflictError, NotFoundError):
                continue
        return made

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(shuffle, range(4))) >= 4
    assert sorted(address for each in remotes for address in objects(each)) == everything
    assert sum(each.remaining().tenant.current for each in remotes[::2]) == len(everything)
