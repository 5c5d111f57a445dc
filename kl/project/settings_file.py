"""Writing or editing a user's `.kl.toml`."""

from collections.abc import Mapping
from pathlib import Path

import tomli_w
import tomlkit

from kl.client.settings import parse_file


def with_values(text: str, path: Path, values: Mapping[str, Mapping[str, str]]) -> str:
    """The file with these keys set. Its comments and layout stay."""
    if not text:
        return tomli_w.dumps(values)
    parse_file(text, path)
    document = tomlkit.parse(text.rstrip("\x1a"))
    for table, entries in values.items():
        document.setdefault(table, tomlkit.table()).update(entries)
    return tomlkit.dumps(document)
