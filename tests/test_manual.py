"""The manual keeps up with the product."""

import ast
import re

import pytest

from kl.cli.commands import COMMANDS
from kl.core.version import VERSION
from tests.support.reference import DOCS, render

ROOT = DOCS.parent
README = ROOT / "README.md"
PAGES = sorted(DOCS.glob("*.md"))
EVERY_PAGE = [*sorted(ROOT.glob("*.md")), *PAGES, *sorted(ROOT.glob("examples/*/README.md"))]


def without_code_blocks(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def strings_in_the_source():
    """The literal parts of every string, less the docstrings."""
    for path in (ROOT / "kl").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield node.value


def test_the_reference_is_current():
    assert (DOCS / "cli.md").read_text() == render(), "run `make reference`"


def test_every_command_is_explained_outside_the_reference():
    prose = " ".join(" ".join(page.read_text().split()) for page in [README, *PAGES] if page.name != "cli.md")
    assert [name for name in COMMANDS if not re.search(rf"\bkl {name}\b", prose)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in README.read_text()] == []


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", without_code_blocks(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target


def test_pages_that_the_source_names_exist():
    files = [ROOT / "compose.yaml", *(ROOT / "kl").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_settings_page_lists_exactly_the_variables_in_the_source():
    variable = re.compile(r"\bKL_[A-Z_]*[A-Z]\b")
    in_source = set(variable.findall("\0".join(strings_in_the_source())))
    assert set(variable.findall((DOCS / "settings.md").read_text())) == in_source


def test_the_changelog_starts_with_this_version():
    version = VERSION
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


def test_troubleshooting_quotes_real_messages():
    first_cells = re.findall(r"^\| (`.*?) \| ", (DOCS / "troubleshooting.md").read_text(), re.MULTILINE)
    messages = re.findall(r"`(.*?)`", " ".join(first_cells))
    pieces = [piece.strip() for message in messages for piece in message.split("...")]
    source = "\0".join(strings_in_the_source())
    assert len(messages) > 10
    assert [piece for piece in pieces if piece not in source] == []


@pytest.mark.parametrize("page", [DOCS / "architecture.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_paths_that_guide_a_contributor_exist(page):
    paths = re.findall(r"[` ]((?:kl|tests)/[\w/.]*)`", page.read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_no_page_installs_the_strangers_package():
    assert [page.name for page in EVERY_PAGE if re.search(r"pipx? install '?kl\b", page.read_text())] == []
