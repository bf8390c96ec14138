import pytest

from benchmarks.browser import CHROMIUM, launch_chromium


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH, so the pages are not tested")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails its test if it logs an error that is not `expected`, or asks for another site."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, has_touch=True)
    context.set_default_timeout(120_000)
    page, errors = context.new_page(), []
    page.expected = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: "http://127.0.0.1:" in request.url or errors.append(request.url))
    yield page
    context.close()
    assert [message for message in errors if not any(text in message for text in page.expected)] == []
