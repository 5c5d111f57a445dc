"""Seeded damage to valid files: kl's parser accepts exactly what Terraform's does, and nothing crashes."""

import json
import random
import re
import subprocess
from contextlib import suppress

import pytest

from kl.config.declarations import declarations_in
from kl.config.files import ConfigFile
from kl.errors import InvalidInputError
from tests.config.test_spellings import JSON, NATIVE
from tests.config.test_syntax import DIFFERENT
from tests.support import tools
from tests.support.processes import clean_env

PIECES = [
    *rb'{ } [ ] ( ) " , = : ? . * ... ${ %{ ~} $${ \ # /* */ <<A => :: - ! 1 1. .0 .* [*] for if \u00 %{else}'.split(),
    *(b"", b"", b"\n", b"\r\n", b"\r", b" ", b"\nA\n", b"\xc3\xa9", b"\xff", b"\xc2\xa0", b"\f", b"\0"),
]


def damaged(samples, count):
    chance = random.Random(1)
    for _ in range(count):
        source = chance.choice(samples).encode()
        at = chance.randrange(len(source))
        yield source[:at] + chance.choice(PIECES) + source[at + chance.randrange(3) :]


@pytest.mark.slow
@pytest.mark.parametrize("binary", tools.LATEST)
def test_the_same_files_are_refused_as_by_fmt(tmp_path, binary):
    sources = list(damaged([f"b {{\n  x = {each}\n}}\n" for each in DIFFERENT] + [NATIVE] * 10, 1000))
    for number, source in enumerate(sources):
        (tmp_path / f"{number}.tf").write_bytes(source)
    words = [tools.binary(binary), "fmt", "-write=false", "-list=false", "-no-color"]
    done = subprocess.run(words, cwd=tmp_path, env=clean_env(tmp_path), capture_output=True, check=False)
    refused = set(map(int, re.findall(rb"on (\d+)\.tf line", done.stderr)))
    assert 300 < len(refused) < 900
    assert [each for n, each in enumerate(sources) if bool(ConfigFile("a.tf", each).error) != (n in refused)] == []


@pytest.mark.parametrize(("name", "sample"), [("a.tf", NATIVE), ("a.tf.json", json.dumps(JSON))], ids=["tf", "json"])
def test_a_damaged_file_gives_declarations_or_a_message(name, sample):
    references = 0
    for source in damaged([sample], 500):
        with suppress(InvalidInputError):
            references += sum(len(each.references()) for each in declarations_in(ConfigFile(name, source).checked()))
    assert references > 500


@pytest.mark.parametrize("opening", ["[", "(", "{a=", '"${', "-", "a?b:", "f(", "<<A\n${", "[for a in "])
def test_deep_nesting_is_refused(opening):
    assert "nested too deeply" in ConfigFile("a.tf", f"x = {opening * 5000}\nA\n".encode()).error.message


def test_deep_json_is_refused_and_a_long_chain_is_read():
    assert ConfigFile("a.tf.json", b'{"locals": {"a":' + b"[" * 100_000).error
    (declaration,) = declarations_in(ConfigFile("a.tf", b"locals { x = a" + b".b" * 100_000 + b" }").checked())
    assert [each.name for each in declaration.references()] == ["a.b"]
    assert declaration.code.digest() != declaration.code.children[0].digest()
