"""Headless Chromium, driven by Playwright. Run as a script, it says whether there is one."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # where `evolve watch` listens
]


def find(playwright):
    """The Chromium on PATH, or else Playwright's own."""
    names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = find(playwright)
        assert path, "There is no Chromium. Run `make browser`, or put one on PATH as `chromium`."
        sandbox = os.geteuid() != 0  # Chromium does not start in one as root
        browser = playwright.chromium.launch(
            executable_path=path, args=FLAGS, chromium_sandbox=sandbox
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, file, width=1440, height=900, **options):
    """The file's page. Leaving fails if it logged an error or a warning, or made a request."""
    address, faults = Path(file).absolute().as_uri(), []
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.set_default_timeout(120_000)
    page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "request",
        lambda request: request.url.split("#")[0] == address or faults.append(request.url),
    )
    try:
        page.goto(address)
        assert not faults, faults
        yield page
    finally:
        page.close()
    assert not faults, faults


if __name__ == "__main__":
    with sync_playwright() as driver:
        found = find(driver)
    sys.exit(found is None)
