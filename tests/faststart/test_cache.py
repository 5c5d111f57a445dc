import os

import pytest

from kl.faststart.cache import Cache


def fail():
    raise AssertionError("it was made again")


def test_an_entry_is_made_once(tmp_path):
    assert Cache(tmp_path).get("a", lambda: b"first") == Cache(tmp_path).get("a", fail) == b"first"


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-1], lambda data: data + b"!", bytes.swapcase])
def test_a_damaged_entry_is_made_again(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.get("a", lambda: b"first")
    (entry,) = tmp_path.glob("[0-9a-f]*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("a", lambda: b"second") == cache.get("a", fail) == b"second"


def test_the_entries_used_longest_ago_go_first(tmp_path):
    cache, large = Cache(tmp_path, max_bytes=250_000), bytes(100_000)
    cache.get("a", lambda: large)
    cache.get("b", lambda: large)
    for entry in tmp_path.iterdir():
        os.utime(entry, (1, 1))
    cache.get("a", fail)
    cache.get("c", lambda: large)
    assert cache.get("a", fail) == cache.get("c", fail) == large
    assert cache.get("b", lambda: b"again") == b"again"


def test_a_folder_that_cannot_be_made_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert Cache(tmp_path / "file" / "cache").get("a", lambda: b"made") == b"made"
