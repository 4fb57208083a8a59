import runpy
from pathlib import Path

import pytest

WRITER = runpy.run_path(str(Path(__file__).parents[2] / "scripts/write_docs.py"))
PAGES = WRITER["pages"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_is_current(page):
    assert page.read_text() == WRITER["text_from"](PAGES[page]), "run `make docs`"


def test_no_generated_page_is_missed():
    assert {page.name for page in PAGES} >= {"architecture.md", "ops.md", "reasons.md"}
