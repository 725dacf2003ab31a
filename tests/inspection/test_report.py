"""The HTML report, in headless Chromium."""

import shutil

import hostile
import libraries
import pytest

import aotgrad

_QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --disable-gpu"


@pytest.fixture(scope="module")
def browser():
    libraries.require_tool("chromium")
    libraries.require_package("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET.split())


@pytest.fixture
def opened(browser, tmp_path):
    """The page may neither fail nor ask for anything."""
    page, trouble = browser.new_page(offline=True, viewport={"width": 1600, "height": 900}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))

    def open_page(html):
        (tmp_path / "report.html").write_text(html)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not trouble


def lit(page, pane, part="text:not(.type)"):
    return page.locator(f"#{pane} .lit:not(.earlier) {part}").all_text_contents()


def activation(x):
    return x.tanh()


def network(x, w):
    product = x @ w
    hidden = activation(product)
    return hidden.exp().sum()


@pytest.fixture(scope="module")
def explanation():
    return aotgrad.compile(network).explain(aotgrad.ones(64, 96), aotgrad.ones(96, 128, requires_grad=True))


def test_choosing_a_line_a_node_or_a_kernel_lights_the_others(opened, explanation):
    page = opened(explanation.html())
    page.locator(".line", has_text="product = x @ w").click()
    assert (lit(page, "forward"), lit(page, "backward")) == (["product = matmul"], ["product", "permute", "matmul"])
    assert all("matmul" in each for each in lit(page, "kernels", "summary"))
    assert "= matmul(" in page.locator(".kernel.lit pre:visible").first.text_content()

    page.locator(".line", has_text="hidden = activation").press("Enter")  # which only calls another line
    assert lit(page, "forward") == ["hidden = tanh"]

    page.locator("#forward .node", has_text="= tanh").click()
    assert lit(page, "source", "code") == ["return x.tanh()", "hidden = activation(product)"]
    assert page.locator("#forward .edge.lit").count() == 2

    page.locator(".kernel summary", has_text="tanh, exp, sum").click()
    assert lit(page, "forward") == ["hidden = tanh", "exp", "sum"]

    page.get_by_role("searchbox").fill("matmul")
    assert lit(page, "backward") == ["matmul"]
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0


def test_it_works_within_a_notebooks_page(opened, explanation):
    frame = opened(f"<!DOCTYPE html>{explanation._repr_html_()}").frame_locator("iframe")
    frame.locator(".line", has_text="product = x @ w").click()
    assert lit(frame, "forward") == ["product = matmul"]


def test_two_thousand_nodes_stay_apart_and_a_choice_scrolls_to_them(opened):
    def chain(x):
        for _ in range(1000):
            x = x.sin() * x
        return x.cos()

    page = opened(aotgrad.entry(x=aotgrad.Spec([8]))(chain).explain().html())
    places = page.locator("#forward .node").evaluate_all("nodes => nodes.map(each => each.getAttribute('transform'))")
    assert len(set(places)) == len(places) > 2000
    page.locator(".line", has_text="return x.cos()").click()
    box = page.locator("#forward .node.lit").bounding_box()
    assert (0 < box["y"] < 900 - box["height"], box["height"] > 20) == (True, True)
    page.locator(".line", has_text="x = x.sin() * x").click()
    assert page.locator("#forward output").text_content() == "2000 lit"
    page.locator("#forward").get_by_title("Previous").click()
    assert 0 < page.locator("#forward .node.lit").last.bounding_box()["y"] < 900


def test_names_and_source_stay_text(opened, monkeypatch):
    monkeypatch.setattr(hostile.function, "__name__", hostile.NAME)
    page = opened(aotgrad.compile(hostile.function).explain(aotgrad.ones(3)).html())
    assert page.title().startswith("</script><img")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator(".line.used").text_content().endswith("# </code><script>document.title = 'run'</script>")
    assert any(repr(hostile.NAME) in each for each in page.locator(".node title").all_text_contents())
