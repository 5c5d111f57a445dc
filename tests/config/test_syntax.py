import itertools
from pathlib import Path

import pytest

from kl.changed.ordering import in_dependency_order
from kl.config.files import ConfigFile, Edit
from kl.config.parser import parse_expression, parse_template
from kl.config.syntax import ConfigSyntaxError

SAME = [
    ("a = 1\nb = 2", "b=2 # two\n\n/* one */ a = 1"),
    ("a = [1, 2]", "a = [\n  1, // one\n  2,\n]"),
    ("a = { b = 1, c = 2 }", 'a = {\n  "b" : 1\n  c = 2\n}'),
    ('a = "${b}c"', 'a = "${ b /* } */ }\\u0063"'),
    ('x y {\n  a = 1\n}\nx "z" {}', '\ufeffx "y" { a = 1 }\r\nx z {\r\n}'),
    ("a = f(b, c)", "a = core::f(\n  b,\n  c,\n)"),
    ("a = <<A\n x\nA\n", "a = <<OTHER\n x\n\u00a0OTHER\n"),
]
# No two of these mean the same.
DIFFERENT = [
    *('"a"', '" a"', '"a "', '"a  b"', '"a b"', '"a#b"', '"a#c"', '"a/*b*/"', '"a//b"', '""', "a", "1", '"1"', "1.5"),
    *('"${a} ${b}"', '"${a}${b}"', '"${a~} ${b}"', '"${a} ${~b}"', '"$${a}"', '"${a}"', '"%%{a}"', '"${"a"} "'),
    *('"%{if a}b%{endif}"', '"%{if a}b%{endif~}"', '"%{for a in b}c%{endfor}"', '"%{for a, d in b}c%{endfor}"'),
    *("<<A\n a\nA\n", "<<-A\n a\nA\n", "<<A\na\nA\n", "<<A\na\n\nA\n", "<<A\n# a\nA\n", "<<A\n${a}A\nA\n", "<<A\nA\n"),
    *("a - b", "a-b", "a + b", "a + b * c", "(a + b) * c", "a * b + c", "-a", "!a", "a ? b : c", "a ? c : b"),
    *("a ? b : c.d", "(a ? b : c).d", "a.b", "a[b]", 'a["b"]', "a[*].b", "a.*.b", "a[0]", "a.0", "f(a)", "f(a...)"),
    *("{ a = b }", "{ (a) = b }", "[a, b]", "[b, a]", "[[a], b]", "null", '"null"', "true", "provider::p::f(a)"),
    *("[for a in b : a]", "[for a in b : a if c]", "{for a in b : a => c}", "{for a in b : a => c...}"),
    *("{\n a = b\n (c) = d\n}", "{\n a = b(c)\n}", "{\n a = 1\n -1 = 2\n}", "{\n a = b\n [c][0] = d\n}"),
]


def parse_body(text):
    return ConfigFile("a.tf", text.encode()).checked().body


@pytest.mark.parametrize(("first", "second"), SAME)
def test_layout_makes_no_difference(first, second):
    assert parse_body(first).digest() == parse_body(second).digest()


def test_code_that_differs_in_meaning_has_another_hash():
    hashes = {text: parse_expression(text, "").digest() for text in DIFFERENT}
    assert [(a, b) for a, b in itertools.combinations(DIFFERENT, 2) if hashes[a] == hashes[b]] == []


def test_the_order_of_nested_blocks_counts():
    assert parse_body("x { a = 1 }\nx { a = 2 }") != parse_body("x { a = 2 }\nx { a = 1 }")


@pytest.mark.parametrize(
    "text",
    ['a = "secret', "a = <<A\nsecret\n", "a = [1 2]", "a =", "x {", 'a = "${secret"', "a = 1 }", "a = " + "[" * 5000],
    ids=lambda text: text[:20],
)
def test_broken_code_is_refused_without_being_quoted(text):
    with pytest.raises(ConfigSyntaxError) as caught:
        parse_body(text)
    assert "secret" not in str(caught.value)


def test_a_template_file_shows_its_calls():
    template = parse_template('"$5" $${not()} %{ for x in y ~}\n${ file("a") }%{ endfor }', "")
    assert [node.text for node in template.walk() if node.kind == "call"] == ["file"]


def test_every_configuration_in_this_project_is_read():
    root = Path(__file__).parents[2]
    paths = [*(root / "examples").rglob("*.tf"), *(root / "tests" / "data").rglob("*.tf")]
    assert len(paths) > 10
    assert all(parse_body(path.read_text()).children for path in paths)


def test_units_come_after_what_they_read_and_cycles_stay_together():
    reads = {"a": "bd", "b": "c", "c": "be", "d": "cd", "e": "", "f": "ga", "g": "h", "h": "fg"}
    assert ["".join(sorted(group)) for group in in_dependency_order("af", reads.get)] == ["e", "bc", "d", "a", "fgh"]


FILE = b"""# backend "s3" {} caf\xe9
terraform {
  required_version = ">= 1.5" # \xc3\xa9
  backend /* ours */ "http" {
    address = "http://h/${var.x}"
  }
}
resource terraform_data "a" { input = 1e3 }
"""


@pytest.mark.parametrize("source", [FILE, b"\xef\xbb\xbf" + FILE, FILE.replace(b"\n", b"\r\n")])
def test_an_edit_by_a_range_leaves_every_other_byte(source):
    file = ConfigFile("main.tf", source).checked()
    settings, resource = file.body.blocks()
    assert settings.string("required_version") == ">= 1.5"
    (backend,) = settings.blocks("backend")
    assert (backend.labels, file.line_of(backend), backend.string("address")) == (("http",), 4, None)
    assert file.text_of(resource) == 'resource terraform_data "a" { input = 1e3 }'
    value = resource.argument("input")
    assert file.edited([Edit(value.start, value.end, "2")]) == source.replace(b"1e3", b"2")


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[('""', ""), ('("a")', "a"), ('"${"a"}"', "a"), (r'"a\n\"\u00e9$${b}"', 'a\n"é${b}')],
        *[("<<-E\n  a\n   b\n  E", "a\n b\n"), ('"$$${a}"', "$${a}"), ('"a" == "b"', None), ("1", None), ("a", None)],
    ],
)
def test_only_plain_strings_have_a_value(written, value):
    assert parse_body(f"x = {written}\n").string("x") == value


@pytest.mark.parametrize("source", [b'a "b" {\n x = \n', b'{ "a": 1 }', "a {}".encode("utf-16")])
def test_a_broken_file_is_named(source):
    with pytest.raises(ConfigSyntaxError, match=r"a\.tf cannot be parsed near line"):
        ConfigFile("a.tf", source).checked()


def test_the_other_blocks_of_a_broken_file_are_read():
    file = ConfigFile("a.tf", b'a {}\nb {\n  x = [1 2]\n}\nc {}\nd {\n  x = "\n}\ne {}')
    assert ([block.text for block in file.body.blocks()], "line 3" in file.error.message) == (["a", "c", "e"], True)


@pytest.mark.parametrize("last_line", ["X", "  X\t", "X\u00a0", "\u3000X", "X\u0085", "X\r", "X\f"])
@pytest.mark.parametrize("text", ["x", "a X", "${1}X", "XX", "X y", "%{ if true }X%{ endif }", "${\nX\n}"])
def test_a_heredoc_ends_where_terraform_ends_it(text, last_line):
    source = f"a {{\n  v = <<X\n{text}\n{last_line}\n}}\nb {{\n  v = <<-X\n  y\n  X\n}}\n"
    assert [block.text for block in parse_body(source).blocks()] == ["a", "b"]
