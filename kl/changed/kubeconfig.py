"""The clusters that kubeconfig files lead to. Tokens and other contexts differ between people, so are left out."""

from collections.abc import Collection, Iterable
from typing import Any

import yaml

from kl.errors import InvalidInputError


def clusters_in(texts: Iterable[str], contexts: Collection[str] | None, clusters: Collection[str] | None) -> set[str]:
    """Each as its address and default namespace.

    The provider may choose one of `contexts`, in which an empty name stands for the current one, and may replace its
    cluster by one of `clusters`. None stands for any.
    """
    try:
        files = [yaml.load(text, yaml.BaseLoader) or {} for text in texts]
        current = {str(each.get("current-context")) for each in files} if "" in (contexts or ()) else set()
        chosen = _entries(files, "context", None if contexts is None else {*contexts, *current})
        names = None if clusters is None else {*clusters, *(each.get("cluster") for each in chosen)}
        found = {f"server {each.get('server')}" for each in _entries(files, "cluster", names)}
        return found | {f"namespace {each.get('namespace') or 'default'}" for each in chosen}
    except (yaml.YAMLError, AttributeError, TypeError, RecursionError):
        # The parser's message would quote a line, which may hold a secret.
        raise InvalidInputError("A kubeconfig file cannot be read.") from None


def _entries(files: list[Any], kind: str, names: Collection[str] | None) -> list[Any]:
    listed = [entry for file in files if isinstance(entries := file.get(f"{kind}s"), list) for entry in entries]
    return [entry.get(kind) or {} for entry in listed if names is None or entry.get("name") in names]
