"""The pages agree with the code and with each other."""

import re
from pathlib import Path

from scripts.operator_table import operator_page

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def test_the_operator_table_is_current():
    assert (ROOT / "docs/operators.md").read_text() == operator_page(), "run `make docs`"


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_one_place():
    for page in [*ROOT.glob("*.md"), ROOT / "autotune_db/README.md", *PAGES]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                assert anchors(target).count(anchor) == 1, f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text() for page in PAGES)
