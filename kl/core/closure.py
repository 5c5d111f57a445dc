"""Which blocks of the root module a targeted run can reach.

Keeping too much is safe, because `-target` still narrows the run. Keeping too little is not, so every doubt keeps.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from kl.core.outline import Outline, Reference, is_resource, kind

TARGETED = "targeted"

StateEdges = Mapping[str, Sequence[str]]


def close(
    root: Outline,
    stored: StateEdges,
    targets: Iterable[str],
    *,
    destroy: bool = False,
    forces_order: Callable[[str], bool] = lambda _: False,
) -> dict[str, str]:
    """Every name to keep, with the reason.

    `stored` has the state's units and their `dependencies`. `forces_order` tells whether a unit passes
    `create_before_destroy` on to what it depends on.
    """
    closure = _Closure(root, stored)
    closure.kept = dict.fromkeys(targets, TARGETED)
    if destroy:
        closure.add_dependents()
    else:
        for target in list(closure.kept):
            for name in filter(forces_order, closure.stored_dependents[target]):
                closure.kept.setdefault(name, f"passes create_before_destroy on to {target}")
    closure.follow(list(closure.kept))
    closure.keep(dict.fromkeys(root.pinned, "always loaded"))
    closure.add_orphans()
    closure.add_outputs()
    return closure.kept


class _Closure:
    def __init__(self, root: Outline, stored: StateEdges) -> None:
        self.root, self.stored = root, stored
        self.kept: dict[str, str] = {}
        self.stored_dependents: defaultdict[str, list[str]] = defaultdict(list)
        for name, dependencies in stored.items():
            for dependency in dependencies:
                self.stored_dependents[dependency].append(name)

    def keep(self, reasons: dict[str, str]) -> None:
        new = {name: why for name, why in reasons.items() if name not in self.kept}
        self.kept |= new
        self.follow(new)

    def follow(self, names: Iterable[str]) -> None:
        pending = deque(names)
        while pending:
            name = pending.popleft()
            edges = [(other, "needed by") for other in self.root.linked(name)]
            edges += [(other, "a stored dependency of") for other in self.stored.get(name, ())]
            for other, why in edges:
                if other not in self.kept:
                    self.kept[other] = f"{why} {name}"
                    pending.append(other)

    def add_dependents(self) -> None:
        configured = defaultdict(list)
        for name in self.root.declared:
            if kind(name) not in ("output", "check"):
                for other in self.root.linked(name):
                    configured[other].append(name)
        pending = deque(self.kept)
        while pending:
            name = pending.popleft()
            # A pending move leaves the stored edges under the old name.
            renamed = [other for other in self.root.linked(name) if name in self.root.linked(other)]
            for other in (*self.stored_dependents[name], *configured[name], *renamed):
                if other not in self.kept:
                    self.kept[other] = f"depends on {name}"
                    pending.append(other)

    def add_orphans(self) -> None:
        while orphans := {
            orphan: f"gone from the configuration, and depends on {name}"
            for name in self.kept
            for orphan in self.stored_dependents[name]
            if orphan not in self.kept and orphan not in self.root.declared
        }:
            self.keep(orphans)

    def add_outputs(self) -> None:
        """The binary evaluates an output when it reads a resource and every resource it reads is in the run."""
        readers = [name for name in self.root.declared if kind(name) in ("output", "check")]
        reached = [name for name in readers if self._may_read_kept(name) and not self._reads_outside(name)]
        self.keep(dict.fromkeys(reached, "reads only what is in the slice"))

    def _may_read_kept(self, start: str) -> bool:
        seen, pending = {start}, [start]
        while pending:
            for name in self.root.linked(pending.pop()):
                if name in self.kept and (is_resource(name) or kind(name) == "module"):
                    return True
                if name not in seen and not is_resource(name):
                    seen.add(name)
                    pending.append(name)
        return False

    def _reads_outside(self, start: str) -> bool:
        return _surely_reads(self.root, Reference(start), ignoring=self.kept)


def _surely_reads(module: Outline, start: Reference, ignoring: Iterable[str] = ()) -> bool:
    """Whether a value certainly comes from a resource. One that only passes through a module call does not."""
    seen, pending = {start}, [start]
    while pending:
        name, output = pending.pop()
        if name in ignoring or name not in module.declared:
            continue
        if is_resource(name):
            return True
        if kind(name) == "module":
            child = module.child(name)
            inner = [f"output.{output}"] if output else child.declared
            if any(_surely_reads(child, Reference(each)) for each in inner):
                return True
        elif module.is_exact(name):
            new = [reference for reference in module.references(name) if reference not in seen]
            seen.update(new)
            pending += new
    return False
