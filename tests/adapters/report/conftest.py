import shutil
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="module")
def browser(needs):
    chromium = shutil.which("chromium")
    needs(chromium and find_spec("playwright"), "Chromium and Playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML from a file with no network. The test fails if the page logs an error or asks for anything."""
    faults, contexts = [], []

    def open_page(html, scripts=True):
        (file := tmp_path / "report.html").write_text(html, "utf-8")
        viewport = {"width": 1100, "height": 900}
        contexts.append(browser.new_context(offline=True, java_script_enabled=scripts, viewport=viewport))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        page.on("request", lambda asked: None if asked.url == file.as_uri() else faults.append(asked.url))
        page.goto(file.as_uri())
        if scripts:
            page.wait_for_selector("#viewer[aria-busy=false]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
