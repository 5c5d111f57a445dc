"""The manual keeps up with the product."""

import re

import pytest

from kl.cli.commands import COMMANDS
from tests.support.reference import DOCS, render

README = DOCS.parent / "README.md"
PAGES = sorted(DOCS.glob("*.md"))


def test_the_reference_is_current():
    assert (DOCS / "cli.md").read_text() == render(), "run `make reference`"


def test_every_command_is_explained_outside_the_reference():
    prose = " ".join(" ".join(page.read_text().split()) for page in [README, *PAGES] if page.name != "cli.md")
    assert [name for name in COMMANDS if not re.search(rf"\bkl {name}\b", prose)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in README.read_text()] == []


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target
