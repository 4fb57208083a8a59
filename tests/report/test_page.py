"""The HTML page, in Chromium."""

import shutil

import firesteel
import pytest
import torch
from playwright.sync_api import sync_playwright
from torch import nn

HOSTILE = (
    """</pre></td><script>document.title = 'run'</script><img src=x onerror=alert(1)> \\N &lt;"""
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))

    def show(text):
        (tmp_path / "page.html").write_text(text, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert len(requests) == 1 and not errors


def step(x):
    y = (x * 2).tanh()
    print(end="")
    return y if y.sum() > 0 else -y


def warm(function, *arguments):
    compiled = firesteel.compile(function)
    for _ in range(3):
        compiled(*arguments).sum().backward()
    return firesteel.explain(compiled)


def test_lines_are_coloured_and_linked(show):
    page = show(warm(step, torch.ones(3, requires_grad=True)).to_html())
    rows = [
        page.locator(".source tr", has_text=text)
        for text in ("tanh()", "print(", "return y", "def step")
    ]
    assert [row.get_attribute("class") for row in rows] == ["compiled", "residual", "branch", ""]
    colours = {row.evaluate("row => getComputedStyle(row).backgroundColor") for row in rows}
    assert len(colours) == 4
    assert "µs" in rows[0].inner_text()
    page.locator(".breaks a").first.click()
    assert "print(" in page.locator("tr:target").inner_text()
    assert page.locator(".trace .node").count() == 4
    assert page.locator("details.graph .node.fused", has_text="mul tanh").is_visible()


def test_text_from_the_program_stays_text(show, tmp_path):
    file = tmp_path / '<b>"&amp;\\N.py'
    file.write_text(f"def f(x, key):\n    print(end='')\n    return x * 2  # {HOSTILE}\n")
    scope = {}
    exec(compile(file.read_text(), str(file), "exec"), scope)
    scope["f"].__qualname__ = HOSTILE
    page = show(warm(scope["f"], torch.ones(3, requires_grad=True), HOSTILE[:70]).to_html())
    assert page.locator("script, img, svg b, summary b b").count() == 0
    assert page.locator("h1").inner_text() == HOSTILE
    assert HOSTILE in page.locator(".source").text_content()
    assert f"{file.name}:2" in page.locator(".trace").text_content()
    assert "<script>" in page.locator(".guards").first.text_content()


def test_in_a_notebook(show):
    frame = show(warm(step, torch.ones(3, requires_grad=True))._repr_html_()).frame_locator(
        "iframe"
    )
    frame.locator(".breaks a").first.click()
    assert "print(" in frame.locator("tr:target").inner_text()


def test_48_layers_stay_usable(show):
    layers = nn.Sequential(*[nn.TransformerEncoderLayer(16, 2, 32, 0.0) for _ in range(48)])
    report = warm(layers, torch.randn(4, 2, 16))
    text = report.to_html()
    page = show(text)
    assert len(text) < 8e6 and page.evaluate("document.body.scrollHeight") < 4000
    assert page.evaluate("document.body.scrollWidth <= innerWidth")
    steps = [step for graph in report.graphs for step in graph.steps if step.ops]
    assert page.locator("details.graph .node:not(.end)").count() == len(steps) > 1000
    last = page.locator("details.graph").first.locator(".part").last
    assert not last.locator("svg").is_visible()
    last.locator("summary").click()
    assert last.locator("svg").is_visible()
