import codecs

import pytest

from kl.config import hcl

FILE = b"""# backend "s3" {}
terraform {
  required_version = ">= 1.5" # why
  backend /* ours */ "http" {
    address = "http://h/${var.x}"
  }
}
resource terraform_data "a" { input = 1e3 }
"""


@pytest.mark.parametrize("source", [FILE, codecs.BOM_UTF8 + FILE, FILE.replace(b"\n", b"\r\n")])
def test_blocks_have_labels_and_ranges_of_the_original_bytes(source):
    settings, resource = hcl.parse(source, "main.tf").blocks()
    assert settings.string("required_version") == ">= 1.5"
    (backend,) = settings.blocks("backend")
    assert (backend.labels, backend.line, backend.string("address")) == (("http",), 4, None)
    assert (resource.type, resource.labels) == ("resource", ("terraform_data", "a"))
    assert source[resource.start : resource.end] == b'resource terraform_data "a" { input = 1e3 }'
    assert resource.attributes()["input"].expression == "1e3"


@pytest.mark.parametrize(
    ("written", "value"),
    [('""', ""), ('("a")', "a"), (r'"a\n\"\u00e9$${b}"', 'a\n"é${b}'), ('"a" == "b"', None), ("1", None), ("a", None)],
)
def test_only_literal_strings_have_a_value(written, value):
    assert hcl.parse(f"x = {written}\n".encode(), "a.tf").string("x") == value


@pytest.mark.parametrize("source", [b'a "b" {\n x = \n', b'{ "a": 1 }', "a {}".encode("utf-16")])
def test_a_broken_file_is_named(source):
    with pytest.raises(hcl.HclSyntaxError, match=r"a\.tf cannot be parsed near line"):
        hcl.parse(source, "a.tf")


@pytest.mark.parametrize("last_line", ["X", "  X\t", "X\u00a0", "\u3000X", "X\u0085", "X\r", "X\f"])
@pytest.mark.parametrize("text", ["x", "a X", "${1}X", "XX", "X y", "%{ if true }X%{ endif }"])
def test_a_heredoc_ends_where_the_binary_ends_it_or_the_file_is_refused(text, last_line):
    source = f"a {{\n  v = <<X\n{text}\n{last_line}\n}}\nb {{\n  v = <<-X\n  y\n  X\n}}\n".encode()
    try:
        types = [block.type for block in hcl.parse(source, "a.tf").blocks()]
    except hcl.HclSyntaxError:
        assert text != "x"
    else:
        assert types == ["a", "b"]


def test_an_empty_file_has_no_blocks():
    assert hcl.parse(b"", "a.tf").blocks() == []
