import pytest

from kl.errors import InvalidInputError
from kl.terraform.binaries.pins import TESTED, parse_pin, read_tool_versions, read_version_file, support_level
from kl.terraform.binaries.versions import Constraint, Release
from tests.support import tools


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [("~> 1.10", True), ("~> 1", True), ("~> 0", True), ("~> 1.0", True), ("~> 1.10.0", False), ("1.11", False)],
)
def test_constraints_follow_terraform_not_python(constraint, allowed):
    assert Constraint.parse(constraint, "x").allows(Release.read("1.11.4")) is allowed


@pytest.mark.parametrize(
    ("pin", "selected"),
    [
        ("1.9.8", ["1.9.8"]),
        ("v1.9.8", ["1.9.8"]),
        ("1.9", ["1.9.0", "1.9.8"]),
        ("1.9.x", ["1.9.0", "1.9.8"]),
        ("1.1", ["1.1.9"]),
        ("1", ["1.1.9", "1.9.0", "1.9.8", "1.10.0"]),
        ("~> 1.2", ["1.9.0", "1.9.8", "1.10.0"]),
        (">= 1.9, != 1.9.8, < 2", ["1.9.0", "1.10.0"]),
        ("latest:^1.9", ["1.9.0", "1.9.8"]),
        ("1.4.0-alpha20221207", ["1.4.0-alpha20221207"]),
    ],
)
def test_what_a_pin_selects(pin, selected):
    releases = ["1.1.9", "1.4.0-alpha20221207", "1.9.0", "1.9.8-rc1", "1.9.8", "1.10.0", "2.0.0"]
    assert [each for each in releases if parse_pin(pin, "x").selects(Release.read(each))] == selected


def test_a_prerelease_is_judged_by_its_numbers_and_sorts_before_its_release():
    assert Constraint.parse(">= 1.11.0", "x").allows(Release.read("1.11.0-beta1"))
    ordered = ["1.9.8", "1.11.0-dev", "1.11.0-alpha20250101", "1.11.0-beta1", "1.11.0-rc2", "1.11.0"]
    assert sorted(set(ordered), key=lambda each: Release.read(each).order) == ordered


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (">= 1.11.0-beta1", "prerelease label"),
        ("~= 1.9", "not a version"),
        ("^1.9", "not a version"),
        ("1.9.8,", "not a version"),
        ("latest:(", "regular expression"),
        ("latest-pre", "does not support 'latest-pre'"),
        ("ref:main", "does not support"),
        ("9" * 5000, "not a version"),
    ],
)
def test_a_bad_pin_is_refused_by_name(text, said):
    with pytest.raises(InvalidInputError, match=said):
        parse_pin(text, "x")


@pytest.mark.parametrize("text", ["v1.9.7\r\n", "# note\n\n 1.9.7 # why\n\n", '"1.9.7"', "1.9.7\n1.9.7\n\x1a"])
def test_a_version_file_as_people_save_it(text):
    assert read_version_file(text, "x").exact == Release((1, 9, 7))


def test_a_version_file_with_no_entry_or_two():
    assert read_version_file("# none yet\n", "x") is None
    with pytest.raises(InvalidInputError, match="more than one entry"):
        read_version_file("1.9.7\n1.9.8\n", "x")


def test_tool_versions_gives_a_familys_versions_in_order():
    text = "terraform-docs 0.19.0\n# terraform 1.0.0\nterraform\t1.9.8  1.5.7 # old\nopentofu 1.9.1\n"
    assert [pin.text for pin in read_tool_versions(text, "x", "terraform")] == ["1.9.8", "1.5.7"]
    assert [pin.text for pin in read_tool_versions(text, "x", "tofu")] == ["1.9.1"]


def test_supported_means_in_the_test_matrix():
    assert [f"{family}-{version}" for family in TESTED for version in TESTED[family]] == tools.MATRIX
    levels = [support_level("terraform", each) for each in ("1.9.8", "1.9.7", "1.5.0", "1.4.7", "0.14.11")]
    assert levels == ["supported", "best effort", "best effort", "unsupported", "unsupported"]
