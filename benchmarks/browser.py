"""Headless Chromium under Playwright, for the browser tests and the playground benchmarks."""

import contextlib
import shutil
import threading

lazy from playwright.sync_api import sync_playwright

lazy from regretless.playground.server import PlaygroundServer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def launch_chromium():
    """Yield a headless browser with background networking disabled."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_CHROMIUM_FLAGS)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def run_playground():
    """Yield a playground server that listens on a free port."""
    with PlaygroundServer(0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def wait_until_rendered(page):
    """Wait until the playground has rendered the result of the last change."""
    page.locator('#stage[aria-busy="false"]').wait_for(state="attached", timeout=300_000)
