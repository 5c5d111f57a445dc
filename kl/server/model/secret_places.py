"""Where an object stores sensitive values, and what would keep them out of the state."""

from collections.abc import Iterator

from kl.core.state.sensitive import Reason, Secrets, Values, hidden_paths, holds_something, path_text, value_at

# Most write-only arguments are found by their `_wo` twin, which states record as null. These are named otherwise.
_REPLACEMENTS = {
    ("random_password", "result"): "ephemeral.random_password",
    ("tls_private_key", "private_key_pem"): "ephemeral.tls_private_key",
}


def places(values: Values, secrets: Secrets) -> Iterator[tuple[str, Reason, str | None]]:
    """Each masked path that holds something, why it is masked, and a write-only argument for it if one is known."""
    for path, reason in hidden_paths(values, secrets).items():
        if not holds_something(value_at(values.tree, path)):
            continue
        text, parent = path_text(path), value_at(values.tree, path[:-1])
        has_twin = bool(path) and isinstance(parent, dict) and f"{path[-1]}_wo" in parent
        yield text, reason, f"{text}_wo" if has_twin else _REPLACEMENTS.get((values.type, text))
