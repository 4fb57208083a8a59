"""The Python blocks of each page run, in order and in one scope. Links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def blocks_of(page):
    return list(re.finditer(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks_of(page)])
def test_code_blocks(name, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    scope = {"__name__": "page"}
    for block in blocks_of(PAGES[name]):
        lines_before = block.string.count("\n", 0, block.start(1))
        exec(compile("\n" * lines_before + block[1], PAGES[name], "exec"), scope)
    assert scope["firesteel"].stats().replays > 0


def test_the_examples_for_contributors_are_the_source():
    def squeezed(text):
        return "".join(text.split())

    files = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("tests/cpp/*.h"), *ROOT.glob("python/**/*.py")]
    source = squeezed("".join(path.read_text() for path in files))
    blocks = re.findall(r"```(?:cpp|py)\n(.*?)```", PAGES["CONTRIBUTING.md"].read_text(), re.DOTALL)
    assert blocks and not [block for block in blocks if squeezed(block) not in source]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)
