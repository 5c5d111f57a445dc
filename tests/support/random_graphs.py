"""Seeded random configurations, each with a random edit and random targets."""

import random
from dataclasses import dataclass, field, replace

from tests.support.hcl_text import call, local, moved, output, r
from tests.support.scenarios import UNIT, Scenario, lifecycle, stack


@dataclass
class Node:
    """`rank` orders the graph: a node reads only lower ranks, before the edit and after it."""

    rank: int
    kind: str
    name: str
    count: int | None = None
    revision: int = 0
    replaces: bool = False
    creates_first: bool = False
    reads: list[int] = field(default_factory=list)
    waits_for: list[int] = field(default_factory=list)

    @property
    def address(self):
        return {"resource": "@", "module": "module.", "local": "local."}[self.kind] + self.name

    @property
    def value(self):
        member = {"resource": ".id", "module": ".x" if self.rank % 3 else ".echo", "local": ""}[self.kind]
        return self.address + ("" if self.count is None else "[*]") + member


def random_scenario(seed):
    rng = random.Random(seed)
    before = {rank: _node(rng, rank) for rank in range(12) if rank == 6 or rng.random() < 0.85}
    after = {rank: _edited(rng, node) for rank, node in before.items() if rank == 6 or rng.random() < 0.85}
    after |= {rank: _node(rng, rank) for rank in range(12) if rank not in before}
    blocks = [node for node in (before | after).values() if node.kind != "local"]
    targets = [_target(rng, node) for node in rng.sample(blocks, rng.choice([1, 2, 3]))]
    moves = ""
    if rng.random() < 0.3:
        old = rng.choice([node for node in blocks if node.rank in after])
        new = after[old.rank] = replace(old, name="renamed")
        moves, targets = moved(old.address, new.address), [*targets, old.address, new.address]
    shown = [rng.sample(range(12), rng.choice([1, 1, 2])) for _ in range(4)]
    args = ["-destroy"] * (rng.random() < 0.25) + [f"-target={target}" for target in dict.fromkeys(targets)]
    return Scenario(
        stack(_text(before, shown), m=UNIT), _text(after, shown) + moves, " ".join(args), "Apply complete", None
    )


def _target(rng, node):
    if rng.random() < 0.6:
        return node.address
    return node.address + "[0]" * (node.count is not None) + ".@x" * (node.kind == "module")


def _node(rng, rank):
    kind = "resource" if rank == 6 else rng.choice(["resource"] * 4 + ["module", "local"])
    count = rng.choice([None, None, None, 0, 1, 2]) if kind != "local" else None
    node = Node(rank, kind, f"n{rank}", count, replaces=rng.random() < 0.4, creates_first=rng.random() < 0.15)
    return _wired(rng, node)


def _wired(rng, node):
    def some(*sizes):
        return rng.sample(range(node.rank), min(node.rank, rng.choice(sizes)))

    return replace(node, reads=some(0, 1, 1, 2), waits_for=some(0, 0, 0, 1))


def _edited(rng, node):
    node = _wired(rng, node) if rng.random() < 0.3 else node
    count = rng.choice([0, 1, 2]) if node.count is not None and rng.random() < 0.5 else node.count
    return replace(node, count=count, revision=int(rng.random() < 0.6))


def _text(nodes, shown):
    def values(ranks):
        return [nodes[rank].value for rank in ranks if rank in nodes]

    text = "".join(output(f"o{number}", f"[{', '.join(values(ranks))}]") for number, ranks in enumerate(shown))
    for node in nodes.values():
        value = f"[{', '.join([str(node.revision), *values(node.reads)])}]"
        arguments = {} if node.count is None else {"count": node.count}
        if waits := [nodes[rank].address for rank in node.waits_for if rank in nodes and nodes[rank].kind != "local"]:
            arguments["depends_on"] = f"[{', '.join(waits)}]"
        if node.kind == "local":
            text += local(**{node.name: value})
        elif node.kind == "module":
            text += call(node.name, v=value, **arguments)
        else:
            rules = {"create_before_destroy": "true"} if node.creates_first else {}
            if node.replaces and waits and waits[0].startswith("@") and nodes[node.waits_for[0]].count is None:
                rules["replace_triggered_by"] = arguments.pop("depends_on")
            arguments["triggers_replace" if node.replaces else "input"] = value
            text += r(node.name, None, lifecycle(**rules), **arguments)
    return text
