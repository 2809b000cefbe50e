"""The pages agree with the code and with each other."""

import re
from pathlib import Path

from tvm_rnn.frontend.operator_table import operator_page

ROOT = Path(__file__).parents[2]


def test_the_operator_table_is_current():
    assert (ROOT / "docs/operators.md").read_text() == operator_page(), "run `make docs`"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text() for page in pages)
